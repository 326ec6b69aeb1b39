"""Rank genes by how much they vary within batches."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import xlogy

from scvi_graph.utils.arrays import group_rows, scale_rows, with_values

_N_MEAN_BINS = 20


def rank_genes(counts: sparse.csr_array, totals: np.ndarray, batches: np.ndarray, method: str) -> np.ndarray:
    """Order genes, most variable first. Each batch counts by its number of cells, whatever its depth."""
    scores = np.zeros(counts.shape[1])
    for _, rows in group_rows(batches):
        batch = counts if len(rows) == len(totals) else counts[rows]
        if method == "deviance":
            found = deviance(batch, totals[rows])
            found /= max(found.sum(), 1e-12)
        else:
            found = normalised_dispersion(batch, totals[rows])
        scores += len(rows) * found
    return np.argsort(-scores, kind="stable")


def deviance(counts: sparse.csr_array, totals: np.ndarray) -> np.ndarray:
    """Give each gene's Poisson deviance from being the same share of every cell."""
    shares = scale_rows(counts, 1 / totals).data
    saturated = _column_sums(with_values(counts, counts.data * np.log(np.maximum(shares, 1e-30))))
    sums = _column_sums(counts)
    return np.maximum(2 * (saturated - xlogy(sums, sums / totals.sum(dtype=np.float64))), 0)


def normalised_dispersion(counts: sparse.csr_array, totals: np.ndarray) -> np.ndarray:
    """Give each gene's log dispersion as a z-score among genes of similar mean, as Seurat and scanpy do."""
    normalised = scale_rows(counts, np.median(totals) / totals)
    n_cells = len(totals)
    means = _column_sums(normalised) / n_cells
    variances = (_column_sums(normalised.power(2)) - n_cells * means**2) / max(n_cells - 1, 1)
    varies = variances > 1e-6 * means**2
    scores = np.full(len(means), -3.0)
    if varies.any():
        dispersions = pd.Series(np.log(variances[varies] / means[varies]))
        similar = dispersions.groupby(pd.cut(np.log1p(means[varies]), _N_MEAN_BINS, labels=False))
        # A gene alone in its bin gets 1, as in scanpy.
        scores[varies] = ((dispersions - similar.transform("mean")) / similar.transform("std")).fillna(1)
    return scores


def _column_sums(matrix: sparse.csr_array) -> np.ndarray:
    return np.ones(matrix.shape[0]) @ matrix
