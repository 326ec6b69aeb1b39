"""Merge leaves into a tree, and take the consensus of several such trees."""

from collections.abc import Callable, Sequence

import numpy as np

from scvi_graph._arrays import indicator
from scvi_graph.clustering._evidence import Evidence, Groups

#: Pairs of groups in the order of their joining. The first of a pair stands for both from then on.
Merges = list[tuple[int, int]]

_CAUTION = 20
_LINK_POWER = 0.8
_LEAST_DISTANCE, _LEAST_MARKERS, _LEAST_LINKS = 0.01, 0.3, 0.01


def merge(leaves: np.ndarray, evidence: Evidence) -> Merges:
    """Join first the groups that are small, alike in their counts, without on/off genes, and well linked."""
    groups = Groups(leaves, evidence)

    def costs(group: int, others: np.ndarray) -> np.ndarray:
        sizes = groups.reduced_sizes(group, others)
        distances, markers = groups.compare(group, others, _CAUTION)
        links = groups.links[group, others] / sizes + _LEAST_LINKS
        return sizes * (distances + _LEAST_DISTANCE) * (markers + _LEAST_MARKERS) / links**_LINK_POWER

    return _agglomerate(len(groups.sizes), costs, groups.join)


def consensus(partitions: Sequence[np.ndarray], evidence: Evidence) -> Merges:
    """Merge the first partition's leaves by how early, on average, the trees of all partitions join their cells."""
    leaves = partitions[0]
    sizes = np.bincount(leaves).astype(float)
    averaging = indicator(leaves, len(sizes), 1 / sizes[leaves])
    lateness = np.zeros((len(sizes), len(sizes)))
    for other in partitions:
        overlap = (averaging @ indicator(other, other.max() + 1).T).toarray()
        lateness -= overlap @ np.log(_groups_left(merge(other, evidence))) @ overlap.T

    def join(kept: int, absorbed: int) -> None:
        pair = [kept, absorbed]
        lateness[kept] = lateness[:, kept] = sizes[pair] @ lateness[pair] / sizes[pair].sum()
        sizes[kept] += sizes[absorbed]

    return _agglomerate(len(sizes), lambda group, others: lateness[group, others], join)


def _agglomerate(
    n_groups: int, costs: Callable[[int, np.ndarray], np.ndarray], join: Callable[[int, int], None]
) -> Merges:
    table = np.full((n_groups, n_groups), np.inf)
    for group in range(1, n_groups):
        table[group, :group] = table[:group, group] = costs(group, np.arange(group))
    alive, merges = np.arange(n_groups), []
    while len(alive) > 1:
        kept, absorbed = divmod(int(table.argmin()), n_groups)
        merges.append((kept, absorbed))
        join(kept, absorbed)
        alive = alive[alive != absorbed]
        others = alive[alive != kept]
        table[absorbed] = table[:, absorbed] = np.inf
        table[kept, others] = table[others, kept] = costs(kept, others)
    return merges


def _groups_left(merges: Merges) -> np.ndarray:
    """Give for each two leaves the number of groups at the finest level that has them together."""
    n_leaves = len(merges) + 1
    table = np.full((n_leaves, n_leaves), n_leaves)
    members = [[leaf] for leaf in range(n_leaves)]
    for n_done, (kept, absorbed) in enumerate(merges, 1):
        table[np.ix_(members[kept], members[absorbed])] = n_leaves - n_done
        members[kept] += members[absorbed]
    return np.minimum(table, table.T)
