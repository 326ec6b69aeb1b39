"""Whether clusters come back when other samples of the cells are partitioned."""

import numpy as np

from scvi_graph.clustering._groups import ClusteringData
from scvi_graph.clustering._partition import partition
from scvi_graph.utils.arrays import cross_table

_N_SAMPLES = 5
_N_TREES = 3
_SAMPLED_SHARE = 0.8


def stability(
    latent: np.ndarray,
    data: ClusteringData,
    method: str,
    labels: np.ndarray,
    n_clusters: int,
    rng: np.random.Generator,
    is_chosen: bool = False,
) -> np.ndarray:
    """Give each cluster's mean Jaccard overlap with its best match (Hennig, 2007); NaN if it was never sampled.

    If the number of clusters `is_chosen`, it is chosen anew in each sample.
    """
    sums, n_seen = np.zeros(n_clusters), np.zeros(n_clusters)
    for _ in range(_N_SAMPLES if len(labels) else 0):
        rows = np.sort(rng.choice(len(labels), int(np.ceil(_SAMPLED_SHARE * len(labels))), replace=False))
        sampled = ClusteringData(data.counts[rows], data.points[rows], data.batches[rows])
        sizes = np.bincount(labels[rows], minlength=n_clusters)
        wanted = None if is_chosen else int(np.count_nonzero(sizes))
        leaves, hierarchy = partition(latent[rows], sampled, method, wanted, rng, _N_TREES)
        shared = cross_table(labels[rows], hierarchy.cut()[leaves], n_clusters)
        sums += (shared / np.maximum(sizes[:, None] + shared.sum(axis=0) - shared, 1)).max(axis=1)
        n_seen += sizes > 0
    return np.divide(sums, n_seen, out=np.full(n_clusters, np.nan), where=n_seen > 0)
