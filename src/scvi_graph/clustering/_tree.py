"""Arrange groups of cells in a tree, and decide which of its splits part classes, types and subtypes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from scvi_graph.clustering._communities import links_between, shared_neighbor_graph
from scvi_graph.clustering._hierarchy import CLASS, LEAF, SUBTYPE, TYPE, Hierarchy, branches
from scvi_graph.clustering._markers import Expression, count_markers
from scvi_graph.clustering._merging import confounding, merge
from scvi_graph.utils.arrays import cross_table, group_means, indicator, unit_rows
from scvi_graph.utils.neighbors import adjacency_of, nearest_neighbors

_N_NEIGHBORS = 16
_LEAST_LINKS, _LEAST_SHARED = 0.05, 0.01  # for each cell of the smaller side
_FEWEST_MARKERS, _MARKERS_WITHIN, _FAINTEST_TREE = 0.05, 0.25, 0.3
# These place the level "type" where published annotations tend to lie. They were fitted on the development sets.
_ISOLATION, _RARE_CONTRAST, _SHARE_POWER, _USUAL_POWER = 60.0, 200.0, 0.75, 1.25
_RAREST = 0.003  # A smaller share earns nothing more, or in a large sample any clump of ten cells would be a type.
_MARKERS_AT_CLEAR_GAP = 0.5
_CLASS_SPREAD = 0.27  # of the widest split's
_PRIORITY_POWER = 0.25


@dataclass(frozen=True)
class ClusteringData:
    """What the data themselves say about the cells that are clustered."""

    #: Cells x modelled genes, then any proteins.
    counts: sparse.csr_array
    n_genes: int
    totals: np.ndarray
    depth: float
    #: In the space of the graph.
    points: np.ndarray
    batches: np.ndarray
    #: For each cell, as `grow_tree` found them.
    groups: np.ndarray
    kinds: np.ndarray
    is_clear: np.ndarray
    continuous: np.ndarray

    @cached_property
    def neighbors(self) -> np.ndarray:
        """Cells x neighbours, among these cells alone."""
        return nearest_neighbors(self.points, _N_NEIGHBORS)[1]

    def expression(self, leaves: np.ndarray) -> Expression:
        """Sum the counts by leaf."""
        return Expression.of(self.counts, self.totals, self.depth, self.continuous, leaves)


def arrange(points: np.ndarray, neighbors: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join first the groups that lie close and are well linked.

    Gives the groups renumbered along the tree, and for each group but the last the step at which it joined the next.
    """
    sizes, graph = np.bincount(groups).astype(float), adjacency_of(neighbors)
    sums, links = indicator(groups, len(sizes)) @ unit_rows(points), links_between(graph + graph.T, groups).toarray()

    def costs(group: int, others: np.ndarray) -> np.ndarray:
        distances = np.square(sums[group] / sizes[group] - sums[others] / sizes[others, None]).sum(axis=1)
        return distances / (links[group, others] * (1 / sizes[group] + 1 / sizes[others]) + _LEAST_LINKS)

    runs: dict[int, tuple[list[int], list[int]]] = {group: ([group], []) for group in range(len(sizes))}
    for step, (kept, absorbed, _) in enumerate(merge(len(sizes), costs, [sizes, sums, links, links.T])):
        (first, first_steps), (second, second_steps) = runs[kept], runs.pop(absorbed)
        runs[kept] = first + second, [*first_steps, step, *second_steps]
    order, steps = runs.popitem()[1]
    return np.argsort(order)[groups], np.array(steps, dtype=np.int64)


def build_tree(data: ClusteringData, groups: np.ndarray, n_types: int | None) -> tuple[np.ndarray, Hierarchy]:
    """Give each cell's leaf and the leaves' hierarchy, with one leaf for each group.

    A split parts subtypes if genes mark it. It parts types in one of three ways: some gene switches cleanly
    and the graph hardly links the sides; one side is rare and far more genes mark this split than any within them;
    or the groups on both sides were found at clear gaps.
    """
    leaves, steps = arrange(data.points, data.neighbors, groups)
    splits, sizes = branches(steps), np.bincount(leaves)
    expression = data.expression(leaves)
    shared = links_between(shared_neighbor_graph(data.neighbors), leaves).toarray()
    centres = group_means(unit_rows(data.points), leaves, len(sizes))
    tables = cross_table(leaves, data.batches), cross_table(leaves, data.kinds)
    n_clear = np.bincount(leaves, data.is_clear)

    markers, best, links, shares, distances, confounded, is_clear = np.zeros((7, len(steps)))
    for split, (left, right) in enumerate(splits):
        smaller = 1 / (1 / sizes[left].sum() + 1 / sizes[right].sum())
        scores = expression.marker_scores(left, right)
        markers[split], best[split] = count_markers(scores), np.abs(scores).max()
        links[split], shares[split] = shared[left, right].sum() / smaller + _LEAST_SHARED, smaller / len(leaves)
        first, second = (np.average(centres[side], axis=0, weights=sizes[side]) for side in (left, right))
        distances[split] = np.square(first - second).sum()
        batches, kinds = (
            np.stack([table[left].sum(axis=0), table[right].sum(axis=0)], dtype=float) for table in tables
        )
        confounded[split] = confounding(batches, kinds, 0, np.array([1]))[0]
        is_clear[split] = all(2 * n_clear[side].sum() > sizes[side].sum() for side in (left, right))

    def strongest_within(values: np.ndarray, including_own: bool = True) -> np.ndarray:
        inner = [values[np.r_[left.start : left.stop - 1, right.start : right.stop - 1]] for left, right in splits]
        return np.maximum([part.max(initial=0) for part in inner], values * including_own)

    # Where the usual split has few markers, as in shallow counts or a small panel, all cells overlap more.
    usual = np.maximum(np.exp(shares @ np.log(markers + 0.1) / max(shares.sum(), 1e-9)), _FAINTEST_TREE)
    contrast = markers / (strongest_within(markers, False) + _MARKERS_WITHIN)
    isolation = _ISOLATION * np.sqrt(contrast * best / links) * shares**_SHARE_POWER / usual**_USUAL_POWER
    rarity = contrast / np.maximum(shares, _RAREST) ** _SHARE_POWER / _RARE_CONTRAST
    clarity = is_clear * markers / _MARKERS_AT_CLEAR_GAP
    marked = markers / _FEWEST_MARKERS * (1 - confounded) ** 2
    apart = np.minimum(np.max([isolation, rarity, clarity], axis=0) * (1 - confounded) ** 2, marked)
    separations = strongest_within(apart)
    levels = np.select([separations >= 1, strongest_within(marked) >= 1], [TYPE, SUBTYPE], LEAF)
    # With a number given, large types come before a handful of odd cells.
    priorities = separations if n_types is None else strongest_within(apart * shares**_PRIORITY_POWER)
    order = np.lexsort([-steps, -priorities])
    # A number of clusters is as separate as its weakest cut. The small term keeps ties in order.
    separations[order] = np.minimum.accumulate(separations[order]) + 1e-9 * np.arange(len(order), 0, -1)
    if n_types is not None:
        levels[levels == TYPE] = SUBTYPE
        levels[order[: n_types - 1]] = TYPE
    spreads = strongest_within(distances * np.sqrt(shares) * (apart >= 1))
    levels[(levels == TYPE) & (spreads > _CLASS_SPREAD * spreads.max(initial=0))] = CLASS
    return leaves, Hierarchy.without_evidence(separations, levels, sizes)
