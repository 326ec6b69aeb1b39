"""Checks of the clusters: which lie close, and whether they follow something technical."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, cross_table

_FROM_ONE_BATCH, _AMONG_OTHERS, _BATCH_DISTANCE = 0.9, 0.6, 0.7
_DEPTH_AUROC = 0.9


def nearest_clusters(centres: np.ndarray, leaf_clusters: np.ndarray) -> np.ndarray:
    """Give for each cluster the other one that has the closest centre to any of its own."""
    distances = np.where(leaf_clusters[:, None] == leaf_clusters, np.inf, cdist(centres, centres))
    closest = pd.Series(distances.min(axis=1)).groupby(leaf_clusters).idxmin().to_numpy()
    return leaf_clusters[distances.argmin(axis=1)[closest]]


def batch_makeup(labels: np.ndarray, n_clusters: int, batches: pd.Series | None) -> tuple[pd.DataFrame, np.ndarray]:
    """Give each cluster's share from each batch, and whether its batches set it apart from the other cells."""
    if batches is None:
        return pd.DataFrame(index=range(n_clusters)), np.zeros(n_clusters, dtype=bool)
    codes, names = pd.factorize(batches.astype(str), sort=True)
    counts = cross_table(labels, codes, n_clusters)
    others = counts.sum(axis=0) - counts
    shares, other_shares = (table / np.maximum(table.sum(axis=1, keepdims=True), 1) for table in (counts, others))
    of_one_batch = ((shares >= _FROM_ONE_BATCH) & (other_shares <= _AMONG_OTHERS)).any(axis=1)
    of_other_batches = np.abs(shares - other_shares).sum(axis=1) / 2 >= _BATCH_DISTANCE
    are_enough = np.minimum(counts.sum(axis=1), others.sum(axis=1)) >= FEWEST_CELLS_AVERAGED
    return pd.DataFrame(shares, columns=names), (of_one_batch | of_other_batches) & are_enough


def follows_depth(labels: np.ndarray, neighbors: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Tell for each cluster whether depth separates it from its nearest cluster, by the area under the ROC curve."""
    depths = [np.sort(totals[labels == cluster]) for cluster in range(len(neighbors))]
    flags = np.zeros(len(depths), dtype=bool)
    for cluster, neighbor in enumerate(neighbors):
        own, other = depths[cluster], depths[neighbor]
        if min(len(own), len(other)) >= FEWEST_CELLS_AVERAGED:
            auroc = np.mean([np.searchsorted(other, own, side).mean() for side in ("left", "right")]) / len(other)
            flags[cluster] = max(auroc, 1 - auroc) >= _DEPTH_AUROC
    return flags
