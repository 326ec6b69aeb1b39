"""Principal components of a sample of cells, and the projection of any cells on them."""

import numpy as np
import torch
from scipy import linalg, sparse
from torch.nn.functional import embedding_bag

from scvi_graph.preprocessing._scaling import Scaled

_OVERSAMPLING = 10
_CPU = torch.device("cpu")


def principal_components(
    centred: np.ndarray, n_components: int, n_iterations: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Give the leading variances, and columns x components, by subspace iteration. Beyond the rank both are zero."""
    width = min(n_components + _OVERSAMPLING, *centred.shape)
    basis = rng.standard_normal((centred.shape[1], width), dtype=np.float32)
    for _ in range(n_iterations):
        basis = linalg.lu(centred.T @ (centred @ basis), permute_l=True, check_finite=False)[0]
    basis = linalg.qr(centred.T @ (centred @ basis), mode="economic", check_finite=False)[0]
    scores = centred @ basis
    variances, rotation = np.linalg.eigh((scores.T @ scores).astype(float) / len(centred))
    is_real = variances > 1e-6 * variances[-1] + 1e-9
    found = basis @ (rotation * is_real)[:, ::-1][:, :n_components].astype(np.float32)
    missing = (0, n_components - found.shape[1])
    return np.pad((variances * is_real)[::-1][:n_components], missing), np.pad(found, [(0, 0), missing])


def whitening(residuals: np.ndarray, power: float) -> np.ndarray:
    """Give the symmetric map that divides by a power of the covariance of `residuals`, relative to its mean."""
    variances, directions = np.linalg.eigh((residuals.T @ residuals).astype(float))
    relative = np.maximum(variances, 0) / max(variances.mean(), 1e-12) + 0.05  # No direction grows without bound.
    return ((directions * relative**-power) @ directions.T).astype(np.float32)


def project(scaled: Scaled, components: np.ndarray, device: torch.device = _CPU) -> np.ndarray:
    """Give cells x components."""
    found = sparse_product(scaled.values, components, device)
    return found - (scaled.shifts @ components)[scaled.groups] - scaled.continuous @ (scaled.slopes @ components)


def sparse_product(matrix: sparse.csr_array, dense: np.ndarray, device: torch.device = _CPU) -> np.ndarray:
    """Give `matrix @ dense` in float32. An embedding bag is a CSR product, and several times faster than SciPy's."""
    parts = matrix.indices, matrix.indptr[:-1].astype(matrix.indices.dtype), matrix.data, dense
    columns, starts, values, table = (torch.from_numpy(np.require(part, None, ["W", "C"])).to(device) for part in parts)
    return embedding_bag(columns, table, starts, mode="sum", per_sample_weights=values).cpu().numpy()
