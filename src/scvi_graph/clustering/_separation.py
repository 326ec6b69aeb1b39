"""How distinct the two branches of each merge are. At 1 or more they deserve to be clusters of their own."""

import numpy as np

from scvi_graph._arrays import group_means, indicator
from scvi_graph.clustering._evidence import Evidence, Groups
from scvi_graph.clustering._merging import Merges

_SIZE_POWER = 0.15
_FAR = 1.28  # squared distance, in the units of the graph's space
_FEW_LINKS = 0.15  # for each cell of the smaller branch
_CONTRAST = 7.0  # times the squared distance between neighbours
_CAUTION = 100
_MARKER_POWER = 0.3
_MARKERS = 1.65
_MARKERS_OF_STRONGEST = 0.0125
_DEPTH_PENALTY, _LARGEST_DEPTH_GAP = 1.5, 1.5


def judge(merges: Merges, leaves: np.ndarray, latent: np.ndarray, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Give each merge's separation, and its priority to be undone. Both are at least those of any merge below it.

    The priority is high for a late merge of large branches with markers. The separation is the weakest of three tests:

    1. The branches' means are far apart in the embedding. Small branches need a little more distance, and ones
       that the graph hardly links need none.
    2. That distance is well beyond the distance between neighbours, which it is not within one population.
    3. Some genes are on in one branch and off in the other; the more so, the more the branches differ in depth.

    None depends on the embedding's scale, nor, once the counts are enough, on the number of cells.
    """
    groups = Groups(leaves, evidence)
    sums = indicator(leaves, len(groups.sizes)) @ np.column_stack([latent, _log_depths(evidence)]).astype(float)
    distances, depth_gaps, sizes, links, markers = np.empty((5, len(merges)))
    for step, (kept, absorbed) in enumerate(merges):
        gap = sums[kept] / groups.sizes[kept] - sums[absorbed] / groups.sizes[absorbed]
        distances[step], depth_gaps[step] = gap[:-1] @ gap[:-1], abs(gap[-1])
        sizes[step], links[step] = groups.reduced_sizes(kept, np.array([absorbed]))[0], groups.links[kept, absorbed]
        markers[step] = groups.compare(kept, np.array([absorbed]), _CAUTION)[1][0]
        groups.join(kept, absorbed)
        sums[kept] += sums[absorbed]

    contrasts = distances / _neighbor_distance(latent, evidence.neighbors, latent.var(axis=0).sum())
    length = np.square(evidence.points).sum(axis=1).mean()
    unit = _neighbor_distance(evidence.points, evidence.neighbors, length) / max(length, 1e-12)
    # Shallow counts, small panels and subtypes of one lineage have weak markers throughout.
    enough = min(_MARKERS, _MARKERS_OF_STRONGEST * markers.max(initial=0)) + 1e-30
    isolation = 2 * _FEW_LINKS / (links / sizes + _FEW_LINKS)
    markers *= np.exp(-_DEPTH_PENALTY * np.minimum(depth_gaps, _LARGEST_DEPTH_GAP))
    size_factors = (sizes / len(leaves)) ** _SIZE_POWER
    tests = (
        np.maximum(contrasts * unit * size_factors / _FAR, isolation),
        contrasts / _CONTRAST,
        markers / enough,
    )
    priorities = size_factors * markers**_MARKER_POWER / np.arange(len(merges), 0, -1)
    return _carried_up(np.sqrt(np.min(tests, axis=0)), merges), _carried_up(priorities, merges)


def _carried_up(scores: np.ndarray, merges: Merges) -> np.ndarray:
    highest = np.zeros(len(merges) + 1)
    for step, (kept, absorbed) in enumerate(merges):
        scores[step] = highest[kept] = max(scores[step], highest[kept], highest[absorbed])
    return scores


def _log_depths(evidence: Evidence) -> np.ndarray:
    """Give each cell's log depth, less the mean of its batch."""
    depths, batches = np.log(evidence.totals)[:, None], evidence.batches
    return depths - group_means(depths, batches, batches.max() + 1)[batches]


def _neighbor_distance(points: np.ndarray, neighbors: np.ndarray, scale: float) -> float:
    """Give the mean squared distance between neighbours, kept above zero where the cells are identical."""
    distances = [np.square(points - points[column]).sum(axis=1).mean() for column in neighbors.T[1:]]
    return max(float(np.mean(distances or [0])), 1e-3 * scale, 1e-12)
