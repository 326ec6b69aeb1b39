"""The leaves that the cluster head starts from, their hierarchy, and the targets of self-training."""

from dataclasses import dataclass

import numpy as np

from scvi_graph.clustering._evidence import with_evidence
from scvi_graph.clustering._growth import vote
from scvi_graph.clustering._hierarchy import SUBTYPE, Hierarchy
from scvi_graph.clustering._starts import first_labels
from scvi_graph.clustering._tree import ClusteringData, build_tree
from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, consecutive, group_means, group_rows
from scvi_graph.utils.kmeans import halves, nearest

_USUAL_LEAVES = 120
_N_VOTERS = 10


@dataclass(frozen=True)
class Partition:
    """Each cell's leaf, the leaves' hierarchy, and each leaf's cluster in self-training."""

    leaves: np.ndarray
    hierarchy: Hierarchy
    leaf_targets: np.ndarray


def most_leaves(n_groups: int, n_clusters: int | None) -> int:
    """Give a bound on the leaves of any partition."""
    return max(n_groups, _USUAL_LEAVES, 2 * (n_clusters or 0))


def partition(latent: np.ndarray, data: ClusteringData, method: str, n_clusters: int | None, seed: int) -> Partition:
    """Partition cells by the tree, or by the papers' methods on the embedding `latent`."""
    groups, rng = smoothed_groups(data), np.random.default_rng(seed)
    if method != "merge":
        # The papers give no rule for the number of clusters.
        n_clusters = n_clusters or build_tree(data, groups, None)[1].n_clusters()
        groups = first_labels(method, latent, data.neighbors, min(n_clusters, len(latent)), rng)
    leaves, hierarchy = build_tree(data, groups, n_clusters)
    if method == "merge":
        # Several centres let a cluster take any shape, and `predict(n_clusters=...)` cut more finely.
        leaves, hierarchy = halve_leaves(data.points, leaves, hierarchy, _USUAL_LEAVES, FEWEST_CELLS_AVERAGED)
    leaves, hierarchy = exactly(data.points, leaves, hierarchy, n_clusters)
    return Partition(leaves, with_evidence(hierarchy, data, leaves, rng), hierarchy.cut(SUBTYPE))


def smoothed_groups(data: ClusteringData) -> np.ndarray:
    """Let each cell's neighbours vote on its group, which mends wrong turns near the root of the tree."""
    groups, is_alive = data.groups.copy(), np.ones(data.groups.max() + 1, dtype=bool)
    centres, voters = group_means(data.points, groups, len(is_alive)), data.neighbors[:, :_N_VOTERS]
    voted = vote(groups[voters])
    while True:
        sizes = np.where(is_alive, np.bincount(voted, minlength=len(is_alive)), len(voted) + FEWEST_CELLS_AVERAGED)
        if sizes.min() >= FEWEST_CELLS_AVERAGED:
            return consecutive(voted)
        is_alive[sizes.argmin()] = False  # One at a time, so that two small neighbours can join.
        if not is_alive.any():
            return np.zeros_like(groups)
        # The cells of a group that has become too small vote for the nearest other.
        is_lost = ~is_alive[groups]
        groups[is_lost] = np.flatnonzero(is_alive)[nearest(data.points[is_lost], centres[is_alive])]
        swayed = np.flatnonzero(is_lost[voters].any(axis=1))
        voted[swayed] = vote(groups[voters[swayed]])


def exactly(
    points: np.ndarray, leaves: np.ndarray, hierarchy: Hierarchy, n_clusters: int | None
) -> tuple[np.ndarray, Hierarchy]:
    """Add types until there are `n_clusters`, or raise a `ValueError` if the cells cannot form so many."""
    if n_clusters is None:
        return leaves, hierarchy
    leaves, hierarchy = halve_leaves(points, leaves, hierarchy, n_clusters, 1)
    if len(hierarchy.sizes) < n_clusters:
        raise ValueError(f"The cells are too alike to form {n_clusters} clusters. Ask for fewer with `n_clusters=`.")
    return leaves, hierarchy.with_types(hierarchy.ranked()[: n_clusters - 1])


def halve_leaves(
    points: np.ndarray, leaves: np.ndarray, hierarchy: Hierarchy, n_leaves: int, fewest_cells: int
) -> tuple[np.ndarray, Hierarchy]:
    """Halve the leaf whose cells spread most, until there are `n_leaves` or none can be halved."""
    members = [rows for _, rows in group_rows(leaves)]

    def spread(rows: np.ndarray) -> float:
        return float(points[rows].var(axis=0).sum()) * len(rows) if len(rows) >= 2 * fewest_cells else 0

    spreads = list(map(spread, members))
    while len(members) < n_leaves and max(spreads) > 1e-9:
        leaf = int(np.argmax(spreads))
        is_second = halves(points[members[leaf]])
        parts = [members[leaf][~is_second], members[leaf][is_second]]
        if min(map(len, parts)) < fewest_cells:
            spreads[leaf] = 0
            continue
        members[leaf : leaf + 1], spreads[leaf : leaf + 1] = parts, map(spread, parts)
        hierarchy = hierarchy.halved(leaf, np.array(list(map(len, parts))))
    leaves = np.empty_like(leaves)
    leaves[np.concatenate(members)] = np.repeat(np.arange(len(members)), hierarchy.sizes)
    return leaves, hierarchy
