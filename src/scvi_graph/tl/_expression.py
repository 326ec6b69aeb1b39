"""Normalised expression, computed from raw counts without touching them."""

from collections.abc import Callable, Sequence

import numpy as np
from anndata import AnnData
from scipy import sparse

from scvi_graph.data import get_counts
from scvi_graph.preprocessing import Counts
from scvi_graph.tl._annotations import get_gene_positions

__all__ = ["get_log_expression", "log_normalize", "per_10k", "sum_by_group"]

_STATISTICS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "raw": lambda raw, _: raw,
    "detected": lambda raw, _: raw > 0,
    "normalized": lambda _, normalized: normalized,
    "log": lambda _, normalized: np.log1p(normalized),
    "log_squared": lambda _, normalized: np.square(np.log1p(normalized)),
}


def per_10k(counts: sparse.csr_array, totals: np.ndarray) -> np.ndarray:
    """Return the stored entries as counts per 10,000; `totals` are the cells' sums over all genes."""
    # Dividing first keeps equal shares, such as 1/100 and 3/300, exactly tied.
    shares = counts.data / np.repeat(np.where(totals > 0, totals, 1).astype(np.float32), np.diff(counts.indptr))
    return shares * np.float32(1e4)


def log_normalize(counts: sparse.csr_array, totals: np.ndarray) -> sparse.csr_array:
    """Return `log1p` of counts per 10,000."""
    values = np.log1p(per_10k(counts, totals))
    return sparse.csr_array((values, counts.indices.copy(), counts.indptr.copy()), shape=counts.shape)


def get_log_expression(adata: AnnData, genes: Sequence[str], layer: str | None) -> sparse.csr_array:
    """Return the log-normalised expression of named genes, cells x genes."""
    counts = get_counts(adata, layer)
    return log_normalize(counts.take(genes=get_gene_positions(adata, genes)), counts.totals)


def sum_by_group(counts: Counts, codes: np.ndarray, n_groups: int, statistics: Sequence[str]) -> list[np.ndarray]:
    """Sum each statistic over the cells of each group, in one pass. Cells with the code -1 are left out."""
    n_genes = counts.shape[1]
    offsets = np.where(codes < 0, n_groups, codes.astype(np.int64)) * n_genes
    sums = [np.zeros((n_groups + 1) * n_genes) for _ in statistics]
    for rows, chunk in counts.chunks():
        places = np.repeat(offsets[rows], np.diff(chunk.indptr)) + chunk.indices
        normalized = per_10k(chunk, counts.totals[rows])
        for total, name in zip(sums, statistics, strict=True):
            np.add.at(total, places, _STATISTICS[name](chunk.data, normalized).astype(np.float64))
    return [total.reshape(-1, n_genes)[:-1] for total in sums]
