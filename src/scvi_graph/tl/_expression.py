"""Normalised expression, computed from raw counts without touching them."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scvi_graph.data import get_counts, shown_names
from scvi_graph.preprocessing import Counts, log_normalise
from scvi_graph.tl._arguments import get_gene_positions, get_groups
from scvi_graph.utils.arrays import sample_of

DEPTH = 1e4
_STATISTICS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "raw": lambda raw, _: raw,
    "detected": lambda raw, _: raw > 0,
    "normalized": lambda _, normalized: normalized,
    "squared": lambda _, normalized: np.square(normalized),
    "log": lambda _, normalized: np.log1p(normalized),
    "log_squared": lambda _, normalized: np.square(np.log1p(normalized)),
}


def sample_rows(rows: np.ndarray, limit: int) -> np.ndarray:
    """Return all of `rows`, or the same sorted sample of `limit` of them on every call."""
    return sample_of(rows, limit, np.random.default_rng(0))


def per_10k(counts: sparse.csr_array, totals: np.ndarray) -> np.ndarray:
    """Return the stored entries as counts per 10,000; `totals` are the cells' sums over all genes."""
    # Dividing first keeps equal shares, such as 1/100 and 3/300, exactly tied.
    shares = counts.data / np.repeat(np.where(totals > 0, totals, 1).astype(np.float32), np.diff(counts.indptr))
    return shares * np.float32(DEPTH)


def get_log_expression(
    adata: AnnData, layer: str | None, genes: Sequence[str] | None = None, rows: np.ndarray | None = None
) -> sparse.csr_array:
    """Return `log1p` of counts per 10,000, for all or some genes and cells."""
    counts = get_counts(adata, layer)
    taken = counts.take(rows, None if genes is None else get_gene_positions(adata, genes))
    return log_normalise(taken, counts.totals if rows is None else counts.totals[rows], DEPTH).copy()


def sum_by_group(counts: Counts, codes: np.ndarray, n_groups: int, statistics: Sequence[str]) -> list[np.ndarray]:
    """Sum each statistic over the cells of each group, in one pass. Cells with the code -1 are left out."""
    # scanpy.get.aggregate would need a whole normalised copy of the counts for each statistic.
    n_genes = counts.shape[1]
    offsets = np.where(codes < 0, n_groups, codes.astype(np.int64)) * n_genes
    sums = [np.zeros((n_groups + 1) * n_genes) for _ in statistics]
    for rows, chunk in counts.chunks():
        places = np.repeat(offsets[rows], np.diff(chunk.indptr)) + chunk.indices
        normalized = per_10k(chunk, counts.totals[rows])
        for total, name in zip(sums, statistics, strict=True):
            np.add.at(total, places, _STATISTICS[name](chunk.data, normalized).astype(np.float64))
    return [total.reshape(-1, n_genes)[:-1] for total in sums]


def mean_profiles(adata: AnnData, groupby: str, layer: str | None) -> pd.DataFrame:
    """Return mean counts per 10,000, groups x genes."""
    groups = get_groups(adata, groupby)
    (sums,) = sum_by_group(get_counts(adata, layer), groups.codes, len(groups.categories), ["normalized"])
    return pd.DataFrame(sums / groups.value_counts().to_numpy()[:, None], groups.categories, shown_names(adata))
