"""Scores that scikit-learn lacks, as functions of arrays."""

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix
from sklearn.neighbors import NearestNeighbors

from scvi_graph.utils.arrays import sample_of

__all__ = ["batch_mixing", "correlation_preservation", "matched_f1", "sample_rows"]

_N_NEIGHBORS = 15
_MIN_TYPE_SIZE = 45
_MIN_CHANCE = 0.1
_MAX_TYPE_SIZE = 20_000


def sample_rows(n_rows: int, limit: int) -> np.ndarray:
    """Return all positions, or the same sorted sample of `limit` of them on every call."""
    return sample_of(np.arange(n_rows), limit, np.random.default_rng(0))


def matched_f1(types: np.ndarray, clusters: np.ndarray) -> float:
    """Return the mean F1 over types, under the best one-to-one pairing; unpaired types score 0."""
    overlap = contingency_matrix(types, clusters)
    f1 = 2 * overlap / np.add.outer(overlap.sum(axis=1), overlap.sum(axis=0))
    return float(f1[linear_sum_assignment(f1, maximize=True)].sum() / len(f1))


def batch_mixing(embedding: np.ndarray, types: np.ndarray, batches: np.ndarray) -> float:
    """Return the share of same-type neighbours from other batches, relative to chance; NaN if no type can mix."""
    scores = []
    for cell_type in np.flatnonzero(np.bincount(types) >= _MIN_TYPE_SIZE):
        cells = np.flatnonzero(types == cell_type)
        cells = cells[sample_rows(len(cells), _MAX_TYPE_SIZE)]
        batch = batches[cells]
        chance = 1 - np.square(np.bincount(batch) / len(cells)).sum()
        if chance > _MIN_CHANCE:
            search = NearestNeighbors(n_neighbors=_N_NEIGHBORS, algorithm="brute").fit(embedding[cells])
            neighbors = search.kneighbors(return_distance=False)
            scores.append(min(1.0, np.mean(batch[neighbors] != batch[:, None]) / chance))
    return float(np.mean(scores)) if scores else np.nan


def correlation_preservation(expression: sparse.csr_array, embedding: np.ndarray) -> float:
    """Return the Pearson correlation between the cell-to-cell correlations of two spaces."""
    pairs = np.triu_indices(len(embedding), k=1)
    before = _cell_correlations(expression)[pairs]
    after = _cell_correlations(embedding)[pairs]
    defined = np.isfinite(before) & np.isfinite(after)
    return float(np.corrcoef(before[defined], after[defined])[0, 1]) if defined.sum() > 1 else np.nan


def _cell_correlations(values: sparse.csr_array | np.ndarray) -> np.ndarray:
    # np.corrcoef would need the cells x genes matrix in dense form.
    values = values.astype(np.float64)
    products = values @ values.T
    sums = np.asarray(values.sum(axis=1)).ravel()
    products = products.toarray() if sparse.issparse(products) else products
    covariance = products - np.outer(sums, sums) / values.shape[1]
    with np.errstate(divide="ignore", invalid="ignore"):  # A cell without counts has no correlation.
        spread = np.sqrt(np.diag(covariance))
        return covariance / np.outer(spread, spread)
