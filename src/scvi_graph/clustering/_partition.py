"""From an embedding to leaves and their hierarchy."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import combinations

import numpy as np

from scvi_graph.clustering._groups import ClusteringData, Groups
from scvi_graph.clustering._hierarchy import Hierarchy
from scvi_graph.clustering._merging import merge
from scvi_graph.clustering._separation import MergeScorer
from scvi_graph.clustering._starts import first_labels
from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, cross_table
from scvi_graph.utils.kmeans import kmeans

#: Each cell's leaf, and the leaves' hierarchy.
Tree = tuple[np.ndarray, Hierarchy]

MAX_LEAVES, _USUAL_LEAVES = 224, 120
_N_TREES = 16
_CHEAP_LEAVES = 160  # Beyond, trees are fewer: their cost grows with the square of their leaves.
_CELLS_PER_LEAF = 12
_LEAST_SPREAD = 0.01  # A few cells all have the same neighbours, and so the same mean.


def partition(
    latent: np.ndarray,
    data: ClusteringData,
    method: str,
    n_clusters: int | None,
    rng: np.random.Generator,
    n_trees: int = _N_TREES,
) -> Tree:
    """Give each cell's leaf, and the leaves' hierarchy. Only identical cells give fewer clusters than asked."""
    if method == "merge":
        return _merged(latent, data, n_trees, n_clusters, rng)
    if n_clusters is None:
        # The papers give no rule, and their embeddings do not draw neighbours together as the rule here expects.
        n_clusters = _merged(data.smoothed, data, n_trees, None, rng)[1].n_clusters
    leaves = first_labels(method, latent, data.neighbors, n_clusters, rng)
    return _tree(leaves, MergeScorer(latent, data), n_clusters)


def most_typical(labellings: Sequence[np.ndarray]) -> int:
    """Give the position of the labelling that disagrees with the others on the fewest pairs of cells."""
    pairs_within = [np.square(np.bincount(labels)).sum() for labels in labellings]
    disagreements = np.zeros(len(labellings))
    for first, second in combinations(range(len(labellings)), 2):
        pairs_shared = np.square(cross_table(labellings[first], labellings[second])).sum()
        disagreements[[first, second]] += pairs_within[first] + pairs_within[second] - 2 * pairs_shared
    return int(disagreements.argmin())


def _merged(
    latent: np.ndarray, data: ClusteringData, n_trees: int, n_clusters: int | None, rng: np.random.Generator
) -> Tree:
    """Grow trees from different leaves, and keep the one whose clusters are most like the others'."""
    scorer = MergeScorer(latent, data)
    # The graph's view steadies the leaves where the embedding depends on the seed.
    views = np.hstack([_unit_variance(latent), _unit_variance(data.smoothed)])
    n_leaves = max(min(MAX_LEAVES, max(_USUAL_LEAVES, int(np.sqrt(len(latent))))), 2 * (n_clusters or 1))
    n_trees = int(np.clip(n_trees * (_CHEAP_LEAVES / n_leaves) ** 2, 1, n_trees))
    trees = [_tree(_leaves(views, n_leaves, n_clusters or 1, rng), scorer, n_clusters) for _ in range(n_trees)]
    return trees[most_typical([hierarchy.cut()[leaves] for leaves, hierarchy in trees])]


def _unit_variance(points: np.ndarray) -> np.ndarray:
    return points / max(float(np.sqrt(points.var(axis=0).sum())), _LEAST_SPREAD)


def _leaves(points: np.ndarray, n_leaves: int, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Over-cluster. Leaves hold ten cells or more, unless the clusters asked for cannot."""
    leaves = kmeans(points, max(min(n_leaves, len(points) // _CELLS_PER_LEAF), 1), rng, FEWEST_CELLS_AVERAGED)
    return leaves if leaves.max() + 1 >= n_clusters else kmeans(points, min(n_clusters, len(points)), rng)


def _tree(leaves: np.ndarray, scorer: MergeScorer, n_clusters: int | None) -> Tree:
    """Merge the leaves, decide the order in which the tree is cut, and renumber the leaves along it."""
    groups = Groups(leaves, scorer.data)
    merges = merge(deepcopy(groups))
    scores, priorities = scorer(merges, leaves, groups)
    # To choose the number, all merges that separate are undone ahead of the others.
    ahead = np.where(scores >= 1, scores, 0) * (n_clusters is None)
    cuts = np.lexsort([-np.arange(len(merges)), -priorities, -ahead])
    heights = np.empty(len(merges))
    # A level is as separate as its weakest cut. The small term keeps ties in order.
    heights[cuts] = np.minimum.accumulate(scores[cuts]) + 1e-9 * np.arange(len(merges))[::-1]

    runs: dict[int, tuple[list[int], list[float]]] = {leaf: ([leaf], []) for leaf in range(len(merges) + 1)}
    for (kept, absorbed), height in zip(merges, heights, strict=True):
        (first, first_heights), (second, second_heights) = runs[kept], runs.pop(absorbed)
        runs[kept] = first + second, [*first_heights, height, *second_heights]
    order, boundaries = runs.popitem()[1]
    leaves = np.argsort(order)[leaves]
    n_clusters = 1 + int(np.count_nonzero(ahead)) if n_clusters is None else min(n_clusters, len(order))
    return leaves, Hierarchy(np.array(boundaries, dtype=float), np.bincount(leaves), n_clusters)
