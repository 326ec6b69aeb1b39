"""Whether clusters come back as branches when other samples of the cells are clustered."""

import numpy as np

from scvi_graph.clustering._communities import communities, shared_neighbor_graph
from scvi_graph.clustering._hierarchy import branches
from scvi_graph.clustering._tree import arrange
from scvi_graph.utils.arrays import cross_table, group_rows, sample_of
from scvi_graph.utils.neighbors import nearest_neighbors

_N_SAMPLES = 5
_SAMPLED_SHARE = 0.8
_MOST_CELLS, _FEWEST_PER_CLUSTER = 6000, 40
_N_NEIGHBORS, _RESOLUTION = 10, 3.0


def stability(points: np.ndarray, labels: np.ndarray, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Give each cluster's mean Jaccard overlap with its best branch (after Hennig, 2007), or NaN if it has no cells."""
    members = [rows for _, rows in group_rows(labels)]
    if not members:
        return np.full(n_clusters, np.nan)
    share = min(_MOST_CELLS / len(labels), 1)
    wanted = [np.ceil(_SAMPLED_SHARE * max(share * len(rows), min(len(rows), _FEWEST_PER_CLUSTER))) for rows in members]
    overlaps = []
    for _ in range(_N_SAMPLES):
        rows = np.concatenate([sample_of(own, int(size), rng) for own, size in zip(members, wanted, strict=True)])
        neighbors = nearest_neighbors(points[rows], _N_NEIGHBORS)[1]
        groups, steps = arrange(
            points[rows], neighbors, communities(shared_neighbor_graph(neighbors), _RESOLUTION, rng)
        )
        table = cross_table(labels[rows], groups, n_clusters)
        sides = [slice(None), *(side for split in branches(steps) for side in split)]
        shared = np.column_stack([table[:, side].sum(axis=1) for side in sides])
        overlaps.append((shared / (shared[:, :1] + shared.sum(axis=0) - shared)).max(axis=1))
    return np.where(np.bincount(labels, minlength=n_clusters), np.mean(overlaps, axis=0), np.nan)
