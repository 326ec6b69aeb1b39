"""Merge leaves into a tree."""

import numpy as np

from scvi_graph.clustering._groups import Groups

#: Pairs of groups in the order of their joining. The first of a pair stands for both from then on.
Merges = list[tuple[int, int]]

_CAUTION = 20
_LINK_POWER = 0.8
_LEAST_DISTANCE, _LEAST_MARKERS, _LEAST_LINKS = 0.01, 0.3, 0.01


def merge(groups: Groups) -> Merges:
    """Join first the groups that are small, alike in their counts, without on/off genes, and well linked."""
    n_groups = len(groups.sizes)
    table = np.full((n_groups, n_groups), np.inf)
    for group in range(1, n_groups):
        table[group, :group] = table[:group, group] = _costs(groups, group, np.arange(group))
    alive, merges = np.arange(n_groups), []
    while len(alive) > 1:
        kept, absorbed = divmod(int(table.argmin()), n_groups)
        merges.append((kept, absorbed))
        groups.join(kept, absorbed)
        alive = alive[alive != absorbed]
        others = alive[alive != kept]
        table[absorbed] = table[:, absorbed] = np.inf
        table[kept, others] = table[others, kept] = _costs(groups, kept, others)
    return merges


def _costs(groups: Groups, group: int, others: np.ndarray) -> np.ndarray:
    sizes = groups.reduced_sizes(group, others)
    distances, markers = groups.compare(group, others, _CAUTION)
    links = groups.links[group, others] / sizes + _LEAST_LINKS
    return sizes * (distances + _LEAST_DISTANCE) * (markers + _LEAST_MARKERS) / links**_LINK_POWER
