"""The Wilcoxon rank-sum test on sparse counts, for all groups and many genes at once.

It is three times as fast as scanpy's on 50,000 cells, needs no normalised copy, and takes strata.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from scvi_graph.preprocessing import Counts
from scvi_graph.tl._expression import per_10k

_VALUE_BITS = 31  # A positive float32 sorts like its bits, and its sign bit is clear.
_PASS_ENTRIES = 64_000_000  # Sorted at once: 512 MB.
_MAX_PASSES = 8  # Each pass reads the matrix again, so passes grow with the data.
_BLOCK_ENTRIES = 100_000  # Ranked at once: small enough for the processor's cache.
_MAX_TABLE_SIZE = 8_000_000  # Genes x strata x groups in a pass, which must fit beside the value's bits.


def count_cells(groups: np.ndarray, n_groups: int, strata: np.ndarray) -> np.ndarray:
    """Return the number of cells, strata x groups. Cells of group -1 are left out."""
    sizes = np.zeros((int(strata.max()) + 1, n_groups))
    np.add.at(sizes, (strata[groups >= 0], groups[groups >= 0]), 1)
    return sizes


def rank_sum_scores(
    counts: Counts, groups: np.ndarray, n_groups: int, n_detected: np.ndarray, strata: np.ndarray | None = None
) -> np.ndarray:
    """Return tie-corrected z-scores of each group against the other groups, groups x genes.

    Cells of group -1 are left out. `n_detected` is each gene's number of non-zero cells; a gene given
    zero is skipped and scores 0. With `strata`, cells are ranked within their stratum, and the strata
    are combined with van Elteren's weights.
    """
    strata = np.zeros(len(groups), dtype=np.int64) if strata is None else strata.astype(np.int64)
    sizes = count_cells(groups, n_groups, strata)
    n_cells = sizes.sum(axis=1)
    weights = 1 / (n_cells + 1)
    pairs = sizes * (n_cells[:, None] - sizes)
    scores = np.zeros((n_groups, counts.shape[1]))
    segment_shift = _VALUE_BITS + _group_bits(n_groups)
    pass_size = max(_PASS_ENTRIES, int(n_detected.sum()) // _MAX_PASSES)
    for genes in _split(np.flatnonzero(n_detected), n_detected, pass_size, max(1, _MAX_TABLE_SIZE // sizes.size)):
        entries = _sorted_entries(counts, genes, groups, strata, n_groups, int(n_detected[genes].sum()))
        for block in _split(np.arange(len(genes)), n_detected[genes], _BLOCK_ENTRIES, len(genes)):
            bounds = np.array([block[0], block[-1] + 1]) * len(sizes) << segment_shift
            first, last = np.searchsorted(entries, bounds)
            excess, ties = _centered_rank_sums(entries[first:last] - bounds[0], len(block), sizes)
            rank_variance = (n_cells**3 - n_cells - ties) / (12 * np.maximum(n_cells * (n_cells - 1), 1))
            spread = np.sqrt((rank_variance * weights**2) @ pairs)
            scores[:, genes[block]] = (weights @ excess / np.where(spread > 0, spread, np.inf)).T
    return scores


def _group_bits(n_groups: int) -> int:
    return int(n_groups).bit_length()


def _split(genes: np.ndarray, n_entries: np.ndarray, max_entries: int, max_genes: int) -> Iterator[np.ndarray]:
    parts = np.cumsum(n_entries[genes]) // max_entries
    for part in np.split(genes, np.flatnonzero(np.diff(parts)) + 1):
        yield from (part[start : start + max_genes] for start in range(0, len(part), max_genes))


def _sorted_entries(
    counts: Counts, genes: np.ndarray, groups: np.ndarray, strata: np.ndarray, n_groups: int, capacity: int
) -> np.ndarray:
    """Sort the non-zero entries, each packed into one integer as (segment, value, group).

    A segment is one gene in one stratum, so a single sort ranks them all.
    """
    group_bits = _group_bits(n_groups)
    cell_bits = strata << (_VALUE_BITS + group_bits) | groups  # Negative for cells that are left out.
    gene_step = (int(strata.max()) + 1) << (_VALUE_BITS + group_bits)

    def pack(rows: slice, chunk: sparse.csr_array) -> np.ndarray:
        chunk = chunk[:, genes]
        values = per_10k(chunk, counts.totals[rows])
        packed = np.repeat(cell_bits[rows], np.diff(chunk.indptr))
        wanted = (values > 0) & (packed >= 0)
        packed += chunk.indices * np.int64(gene_step)
        packed += values.view(np.int32) * np.int64(1 << group_bits)
        return packed if wanted.all() else packed[wanted]

    entries, end = np.empty(capacity, dtype=np.int64), 0
    for packed in counts.map(pack, "Ranking cells"):
        entries[end : end + len(packed)] = packed
        end += len(packed)
    entries[:end].sort()
    return entries[:end]


def _centered_rank_sums(entries: np.ndarray, n_genes: int, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rank sums less their expectation (genes x strata x groups), and sum(t^3 - t) over ties.

    A segment's zeros are not among the entries: they form a single tie below everything else.
    """
    n_strata, n_groups = sizes.shape
    group_bits = _group_bits(n_groups)
    n_segments = n_genes * n_strata
    segment_starts = np.searchsorted(entries, np.arange(n_segments + 1) << (_VALUE_BITS + group_bits))
    n_nonzero = np.diff(segment_starts)
    n_zero = np.tile(sizes.sum(axis=1), n_genes) - n_nonzero

    tie_starts = np.flatnonzero(np.diff(entries >> group_bits, prepend=-1))
    tie_sizes = np.diff(tie_starts, append=len(entries))
    tie_segments = entries[tie_starts] >> (_VALUE_BITS + group_bits)
    ties = n_zero**3 - n_zero + np.bincount(tie_segments, tie_sizes.astype(float) ** 3 - tie_sizes, n_segments)

    above_zeros = tie_starts - segment_starts[tie_segments] + (tie_sizes + n_zero[tie_segments]) / 2
    places = np.repeat(tie_segments * n_groups, tie_sizes) + (entries & (2**group_bits - 1))
    sums = np.bincount(places, np.repeat(above_zeros, tie_sizes), n_segments * n_groups).reshape(-1, *sizes.shape)
    # The zeros' shared rank lies half the number of non-zero cells below the mean rank.
    return sums - sizes * n_nonzero.reshape(-1, n_strata, 1) / 2, ties.reshape(-1, n_strata)
