"""Turn the components toward what tells cells of different kinds apart, and away from what varies among neighbours.

Nothing here is random, so that all seeds share one graph.
"""

import numpy as np
from scipy import sparse

from scvi_graph.preprocessing._pca import sparse_product
from scvi_graph.utils.neighbors import adjacency_of, nearest_neighbors
from scvi_graph.utils.parallel import slices

_N_NEIGHBORS = 8
_N_SMOOTHING_STEPS = 8
_BLOCK_ENTRIES = 10_000_000  # cells x genes
_LEAST_EXPLAINED = 0.002  # keeps the markers of a type too rare to show in the first components
_VARIANCE_FLOOR = 0.05  # of the mean variance


def neighbor_averaging(points: np.ndarray) -> sparse.csr_array:
    """Give the cells x cells matrix that averages each cell's nearest others."""
    others = nearest_neighbors(points, _N_NEIGHBORS + 1)[1][:, 1:]
    return adjacency_of(others, 1 / others.shape[1])


def explained_variance(values: sparse.csr_array, averaging: sparse.csr_array) -> np.ndarray:
    """Give the share of each gene's variance that a cell has in common with its neighbours: Moran's I."""
    shares = np.empty(values.shape[1], dtype=np.float32)
    for genes in slices(values.shape[1], max(_BLOCK_ENTRIES // values.shape[0], 1)):
        block = values[:, genes].toarray()
        block -= block.mean(axis=0, dtype=np.float64).astype(np.float32)
        shared = np.einsum("ij,ij->j", block, sparse_product(averaging, block))
        shares[genes] = shared / np.maximum(np.einsum("ij,ij->j", block, block), 1e-6)
    return np.clip(shares, 0, 1) + _LEAST_EXPLAINED


def whitening(components: np.ndarray, averaging: sparse.csr_array, power: float) -> np.ndarray:
    """Give the symmetric map that divides `components` by a power of their covariance around their local averages."""
    smoothed = components
    for _ in range(_N_SMOOTHING_STEPS):
        smoothed = sparse_product(averaging, smoothed)
    residuals = (components - smoothed).astype(np.float64)
    variances, directions = np.linalg.eigh(residuals.T @ residuals)
    relative = np.maximum(variances, 0) / max(variances.mean(), 1e-12) + _VARIANCE_FLOOR
    return ((directions * relative**-power) @ directions.T).astype(np.float32)
