"""Normalised expression, computed from raw counts without touching them."""

import numpy as np
from scipy import sparse

__all__ = ["log_normalize"]

TARGET_SUM = 1e4


def log_normalize(counts: sparse.csr_matrix, totals: np.ndarray) -> sparse.csr_matrix:
    """Return `log1p` of counts per 10,000; `totals` are the cells' sums over all genes."""
    factors = (TARGET_SUM / np.where(totals > 0, totals, 1)).astype(np.float32)
    values = np.log1p(counts.data * np.repeat(factors, np.diff(counts.indptr)))
    return sparse.csr_matrix((values, counts.indices.copy(), counts.indptr.copy()), shape=counts.shape)
