"""How distinct the two branches of each merge are. At 1 or more they deserve to be clusters of their own."""

import numpy as np

from scvi_graph.clustering._groups import ClusteringData, Groups
from scvi_graph.clustering._merging import Merges
from scvi_graph.utils.arrays import group_means, group_rows, indicator

_SIZE_POWER = 0.15
_FAR = 1.35  # squared distance, in the units of the graph's space
_FEW_LINKS, _MANY_LINKS = 1.5, 4.0  # for each cell of the smaller branch
_CONTRAST = 7.0  # times the squared distance between neighbours
_CLEARANCE = 7.0  # standard deviations
_CAUTION = 100
_MARKERS = 1.65
_MARKERS_OF_STRONGEST = 0.0125
_DEPTH_PENALTY, _LARGEST_DEPTH_GAP = 2.0, 1.5
_USUAL_DIVERGENCE = 0.15  # of the tree's largest
_DIVERGENCE_POWER = 0.2
_HANDFUL = 0.002  # of the cells
_PRIORITY_SIZE_POWER, _PRIORITY_MARKER_POWER = 0.25, 0.3


class MergeScorer:
    """Scores the merges of any tree over the same cells.

    A merge's separation is the weakest of three tests:

    1. The branches' means are far apart in the embedding. Small or similar branches need a little more distance.
    2. That distance is well beyond the distance between neighbours, which it is not within one population. The more
       the graph links the branches, the further beyond it must be.
    3. Some genes are on in one branch and off in the other. More are needed if the branches differ in depth, or
       hardly diverge in their other genes.

    Branches whose cells do not overlap in the graph's space, and that it hardly links, need only the genes, whatever
    their depths. This keeps small types apart, which the embedding gives little room.

    No test depends on the embedding's scale, nor, once the counts are enough, on the number of cells.
    """

    def __init__(self, latent: np.ndarray, data: ClusteringData):
        self.data = data
        self._places = np.column_stack([latent, _log_depths(data)]).astype(float)
        self._step = _neighbor_distance(latent, data.neighbors, latent.var(axis=0).sum())
        length = np.square(data.points).sum(axis=1).mean()
        self._unit = _neighbor_distance(data.points, data.neighbors, length) / max(length, 1e-12)

    def __call__(self, merges: Merges, leaves: np.ndarray, groups: Groups) -> tuple[np.ndarray, np.ndarray]:
        """Join the leaves' `groups`, and give each merge's separation and its priority to be undone.

        Both are at least those of any merge below it. The priority is high for a late merge of large, divergent
        branches with markers.
        """
        sums = indicator(leaves, len(groups.sizes)) @ self._places
        moments = np.stack([moments_of(self.data.points[rows]) for _, rows in group_rows(leaves)])
        distances, depth_gaps, sizes, links, divergences, markers, clearances = np.empty((7, len(merges)))
        for step, (kept, absorbed) in enumerate(merges):
            gap = sums[kept] / groups.sizes[kept] - sums[absorbed] / groups.sizes[absorbed]
            distances[step], depth_gaps[step] = gap[:-1] @ gap[:-1], abs(gap[-1])
            other = np.array([absorbed])
            sizes[step], links[step] = groups.reduced_sizes(kept, other)[0], groups.links[kept, absorbed]
            divergences[step], markers[step] = np.ravel(groups.compare(kept, other, _CAUTION))
            clearances[step] = clearance(moments[kept], moments[absorbed])
            groups.join(kept, absorbed)
            sums[kept] += sums[absorbed]
            moments[kept] += moments[absorbed]

        contrasts, shares = distances / self._step, sizes / len(leaves)
        # A handful of odd cells must not set the standard for all merges, and needs more clearance to be a cluster.
        weights = np.minimum(shares / _HANDFUL, 1)
        # Shallow counts, small panels and subtypes of one lineage have weak markers throughout.
        enough = min(_MARKERS, _MARKERS_OF_STRONGEST * (weights * markers).max(initial=0)) + 1e-30
        divergences /= _USUAL_DIVERGENCE * (weights * divergences).max(initial=0) + 1e-30
        marked = markers * np.sqrt(divergences) / enough
        discounts = np.exp(-_DEPTH_PENALTY * np.minimum(depth_gaps, _LARGEST_DEPTH_GAP))
        prominence = shares**_SIZE_POWER * divergences**_DIVERGENCE_POWER
        least_contrasts = _CONTRAST * np.maximum(links / sizes / _MANY_LINKS, 1)
        apart = contrasts * np.minimum(self._unit * prominence / _FAR, 1 / least_contrasts)
        isolated = np.minimum(weights * (clearances / _CLEARANCE) ** 2, _FEW_LINKS * sizes / np.maximum(links, 1))
        separations = np.sqrt(np.maximum(np.minimum(apart, marked * discounts), np.minimum(isolated, marked)))
        priorities = shares**_PRIORITY_SIZE_POWER * (markers * discounts * divergences) ** _PRIORITY_MARKER_POWER
        return _carried_up(separations, merges), _carried_up(priorities / np.arange(len(merges), 0, -1), merges)


def moments_of(points: np.ndarray) -> np.ndarray:
    """Give the points' sums of products, with their sums and number in the last row. Those of two groups add up."""
    extended = np.column_stack([points, np.ones(len(points))])
    return extended.T @ extended


def clearance(first: np.ndarray, second: np.ndarray) -> float:
    """Give the distance between two groups' means, in their standard deviations along that line, from their moments."""
    moments = np.stack([first / first[-1, -1], second / second[-1, -1]])
    means = moments[:, -1, :-1]
    gap = means[0] - means[1]
    variance = np.mean(moments[:, :-1, :-1] @ gap @ gap - np.square(means @ gap))
    return float(gap @ gap / np.sqrt(max(variance, 1e-12)))


def _carried_up(scores: np.ndarray, merges: Merges) -> np.ndarray:
    highest = np.zeros(len(merges) + 1)
    for step, (kept, absorbed) in enumerate(merges):
        scores[step] = highest[kept] = max(scores[step], highest[kept], highest[absorbed])
    return scores


def _log_depths(data: ClusteringData) -> np.ndarray:
    """Give each cell's log depth, less the mean of its batch."""
    depths, batches = np.log(data.totals)[:, None], data.batches
    return depths - group_means(depths, batches, batches.max() + 1)[batches]


def _neighbor_distance(points: np.ndarray, neighbors: np.ndarray, scale: float) -> float:
    """Give the mean squared distance between neighbours, kept above zero where the cells are identical."""
    distances = [np.square(points - points[column]).sum(axis=1).mean() for column in neighbors.T[1:]]
    return max(float(np.mean(distances or [0])), 1e-3 * scale, 1e-12)
