"""Join clusters that some batches have to themselves with their counterparts in the other batches."""

import numpy as np

from scvi_graph.clustering._matching import Profiles, match_groups
from scvi_graph.preprocessing import Sample
from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, consecutive, cross_table, indicator
from scvi_graph.utils.sparse_rows import group_moments

_N_GENES = 2000
_PRESENT = 0.2  # of the cells that an even spread would give a batch
_PSEUDOCOUNT, _USUAL_DEPTH = 0.15, 3000


def pseudocount(depth: float) -> float:
    """Give the mean expression, in cells normalised to `depth`, below which a gene counts as silent."""
    return _PSEUDOCOUNT * max(depth / _USUAL_DEPTH, 1)


def link_batches(sample: Sample, clusters: np.ndarray) -> np.ndarray:
    """Give each cell's kind. Batches whose cells overlap in a cluster share it; other links need a match."""
    genes = np.argsort(-(group_moments(sample.logged, clusters)[0] / np.bincount(clusters)[:, None]).max(axis=0))
    expression = sample.logged[:, np.sort(genes[:_N_GENES])].expm1()
    found, pairs, sizes = np.unique(
        np.column_stack([sample.batches, clusters]), axis=0, return_inverse=True, return_counts=True
    )
    batches, kinds = found.T.copy()
    members = indicator(pairs, len(found))
    sums, squares = members @ expression, members @ expression.power(2)

    def profiles(is_on_side: np.ndarray, chosen: np.ndarray) -> Profiles:
        side = indicator(kinds, clusters.max() + 1, is_on_side[batches])[chosen]
        n_cells = (side @ sizes).astype(np.float32)
        means, mean_squares = ((side @ part).toarray() / n_cells[:, None] for part in (sums, squares))
        return Profiles.of(means, np.maximum(mean_squares - means**2, 0), n_cells, pseudocount(sample.depth))

    # Each kind parts the batches into those that have it and the rest. Every such parting is tried once.
    tried = set()
    while True:
        table = cross_table(kinds[pairs], sample.batches)
        even = np.outer(table.sum(axis=1), table.sum(axis=0) / len(sample))
        partings = (table > _PRESENT * even)[np.argsort(-table.sum(axis=1), kind="stable")]
        side = next((row for row in partings if row.any() and not row.all() and row.tobytes() not in tried), None)
        if side is None:
            return consecutive(kinds[pairs])
        tried.add(side.tobytes())
        here, there = table[:, side].sum(axis=1), table[:, ~side].sum(axis=1)
        lacks_here = here < _PRESENT * even[:, side].sum(axis=1)
        lacks_there = there < _PRESENT * even[:, ~side].sum(axis=1)
        ours, theirs = np.flatnonzero(here >= FEWEST_CELLS_AVERAGED), np.flatnonzero(there >= FEWEST_CELLS_AVERAGED)
        if not (lacks_there[ours].any() and lacks_here[theirs].any()):
            continue
        shared = [kind for kind in np.intersect1d(ours, theirs) if not (lacks_here[kind] or lacks_there[kind])]
        known = list(zip(np.searchsorted(ours, shared), np.searchsorted(theirs, shared), strict=True))
        still_open = np.flatnonzero(lacks_there[ours]), np.flatnonzero(lacks_here[theirs])
        standing = np.arange(len(table))
        for own, other in match_groups(profiles(side, ours), profiles(~side, theirs), known, *still_open):
            standing[standing == standing[ours[own]]] = standing[theirs[other]]
        kinds = standing[kinds]
