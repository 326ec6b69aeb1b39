"""From an embedding to leaves and their hierarchy."""

import numpy as np

from scvi_graph._arrays import FEWEST_CELLS_AVERAGED
from scvi_graph._kmeans import kmeans
from scvi_graph._settings import Settings
from scvi_graph.clustering._evidence import Evidence
from scvi_graph.clustering._hierarchy import Hierarchy
from scvi_graph.clustering._merging import Merges, consensus, merge
from scvi_graph.clustering._separation import judge
from scvi_graph.clustering._starts import first_labels

_USUAL_LEAVES = 120
_CELLS_PER_LEAF = 12


def partition(
    latent: np.ndarray, evidence: Evidence, settings: Settings, n_clusters: int | None, rng: np.random.Generator
) -> tuple[np.ndarray, Hierarchy]:
    """Give each cell's leaf, and the leaves' hierarchy. Only identical cells give fewer clusters than asked."""
    if settings.partition == "merge":
        return _merged(latent, evidence, settings, n_clusters, rng)
    if n_clusters is None:
        # The papers give no rule, and their embeddings do not draw neighbours together as the rule here expects.
        smoothed = evidence.points[evidence.neighbors].mean(axis=1)
        n_clusters = _merged(smoothed, evidence, settings, None, rng)[1].n_clusters
    leaves = first_labels(settings.partition, latent, evidence.neighbors, n_clusters, rng)
    return _ordered(leaves, merge(leaves, evidence), latent, evidence, n_clusters)


def _merged(
    latent: np.ndarray, evidence: Evidence, settings: Settings, n_clusters: int | None, rng: np.random.Generator
) -> tuple[np.ndarray, Hierarchy]:
    partitions = [_leaves(latent, settings, n_clusters or 1, rng)]
    # A tree's cost grows with the square of its leaves.
    n_trees = min(settings.n_trees, settings.n_trees * settings.n_leaves**2 // (partitions[0].max() + 1) ** 2)
    partitions += [_leaves(latent, settings, n_clusters or 1, rng) for _ in range(n_trees - 1)]
    return _ordered(partitions[0], consensus(partitions, evidence), latent, evidence, n_clusters)


def _leaves(latent: np.ndarray, settings: Settings, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Over-cluster. Leaves hold ten cells or more, unless the clusters asked for cannot."""
    n_cells = len(latent)
    wanted = max(min(settings.n_leaves, max(_USUAL_LEAVES, int(np.sqrt(n_cells)))), 2 * n_clusters)
    leaves = kmeans(latent, max(min(wanted, n_cells // _CELLS_PER_LEAF), 1), rng, FEWEST_CELLS_AVERAGED)
    return leaves if leaves.max() + 1 >= n_clusters else kmeans(latent, min(n_clusters, n_cells), rng)


def _ordered(
    leaves: np.ndarray, merges: Merges, latent: np.ndarray, evidence: Evidence, n_clusters: int | None
) -> tuple[np.ndarray, Hierarchy]:
    """Decide the order in which the tree is cut, and renumber the leaves along it."""
    scores, priorities = judge(merges, leaves, latent, evidence)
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
