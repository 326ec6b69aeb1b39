"""The Wilcoxon rank-sum test on sparse counts, for all groups and many genes at once."""

from collections.abc import Iterator

import numpy as np

from scvi_graph.preprocessing import Counts
from scvi_graph.tl._expression import per_10k

__all__ = ["count_cells", "rank_sum_scores"]

_VALUE_BITS = 31  # A positive float32 sorts like its bits, and its sign bit is clear.
_BLOCK_ENTRIES = 8_000_000
_MAX_PASSES = 16  # Each block reads the matrix again, so blocks grow with the data.
_BLOCK_TABLE_SIZE = 8_000_000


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
    for genes in _gene_blocks(n_detected, max(1, _BLOCK_TABLE_SIZE // sizes.size)):
        excess, ties = _centered_rank_sums(counts, genes, groups, strata, sizes)
        rank_variance = (n_cells**3 - n_cells - ties) / (12 * np.maximum(n_cells * (n_cells - 1), 1))
        spread = np.sqrt((rank_variance * weights**2) @ pairs)
        scores[:, genes] = (np.einsum("gsk,s->gk", excess, weights) / np.where(spread > 0, spread, np.inf)).T
    return scores


def _gene_blocks(n_detected: np.ndarray, max_genes: int) -> Iterator[np.ndarray]:
    genes = np.flatnonzero(n_detected)
    blocks = np.cumsum(n_detected[genes]) // max(_BLOCK_ENTRIES, n_detected.sum() // _MAX_PASSES)
    for block in np.split(genes, np.flatnonzero(np.diff(blocks)) + 1):
        yield from (block[start : start + max_genes] for start in range(0, len(block), max_genes))


def _centered_rank_sums(
    counts: Counts, genes: np.ndarray, groups: np.ndarray, strata: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return rank sums less their expectation (genes x strata x groups), and sum(t^3 - t) over ties.

    Only the non-zero entries are sorted, each packed into one integer as (segment, value, group). A
    segment is one gene in one stratum. Its zeros form a single tie below everything else.
    """
    n_strata, n_groups = sizes.shape
    group_bits = int(n_groups).bit_length()
    pieces = []
    for rows, chunk in counts.chunks():
        chunk = chunk[:, genes]
        lengths = np.diff(chunk.indptr)
        values = per_10k(chunk, counts.totals[rows])
        group = np.repeat(groups[rows], lengths)
        segment = chunk.indices.astype(np.int64) * n_strata + np.repeat(strata[rows], lengths)
        packed = (segment << _VALUE_BITS | values.view(np.int32)) << group_bits | group
        pieces.append(packed[(values > 0) & (group >= 0)])
    entries = np.concatenate(pieces)
    del pieces
    entries.sort()

    n_segments = len(genes) * n_strata
    segment_starts = np.searchsorted(entries, np.arange(n_segments + 1) << (_VALUE_BITS + group_bits))
    n_nonzero = np.diff(segment_starts)
    n_zero = np.tile(sizes.sum(axis=1), len(genes)) - n_nonzero

    tie_starts = np.flatnonzero(np.diff(entries >> group_bits, prepend=-1))
    tie_sizes = np.diff(tie_starts, append=len(entries))
    tie_segments = entries[tie_starts] >> (_VALUE_BITS + group_bits)
    ties = n_zero**3 - n_zero + np.bincount(tie_segments, tie_sizes.astype(float) ** 3 - tie_sizes, n_segments)

    above_zeros = tie_starts - segment_starts[tie_segments] + (tie_sizes + n_zero[tie_segments]) / 2
    places = np.repeat(tie_segments * n_groups, tie_sizes) + (entries & (2**group_bits - 1))
    sums = np.bincount(places, np.repeat(above_zeros, tie_sizes), n_segments * n_groups).reshape(-1, *sizes.shape)
    # The zeros' shared rank lies half the number of non-zero cells below the mean rank.
    return sums - sizes * n_nonzero.reshape(-1, n_strata, 1) / 2, ties.reshape(-1, n_strata)
