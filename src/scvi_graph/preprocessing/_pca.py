"""Principal components of a matrix that is centred only implicitly, on any torch device."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import embedding_bag

from scvi_graph.preprocessing._scaling import Scaled
from scvi_graph.utils.arrays import indicator

_FEWEST_ITERATIONS, _MOST_ITERATIONS = 6, 20
_ENTRIES_READ = 60_000_000  # Small sets' last components lie closest to the noise, and need the most iterations.
_OVERSAMPLING = 14

Product = Callable[[torch.Tensor], torch.Tensor]


def fit_components(scaled: Scaled, n_components: int, rng: np.random.Generator, device: torch.device) -> np.ndarray:
    """Give genes x components by subspace iteration. Components beyond the matrix's rank are zero."""
    n_genes = scaled.values.shape[1]
    forward = _projection(scaled, device)
    by_gene = _multiplier(scaled.values.T.tocsr(), device)
    by_group = _multiplier(indicator(scaled.groups, len(scaled.shifts)), device)
    shifts = torch.from_numpy(scaled.shifts).to(device)

    width = min(n_components + _OVERSAMPLING, n_genes)
    basis = torch.from_numpy(rng.standard_normal((n_genes, width), dtype=np.float32)).to(device)
    for _ in range(np.clip(_ENTRIES_READ // max(scaled.values.nnz, 1), _FEWEST_ITERATIONS, _MOST_ITERATIONS)):
        scores = forward(basis)
        basis = torch.linalg.qr(by_gene(scores) - shifts.T @ by_group(scores)).Q
    scores = forward(basis).double()
    variances, rotation = torch.linalg.eigh(scores.T @ scores)
    rotation = rotation * (variances > 1e-6 * variances[-1] + 1e-6)
    found = (basis @ rotation.flip(1).float())[:, :n_components].cpu().numpy()
    return np.pad(found, [(0, 0), (0, n_components - found.shape[1])])


def project(scaled: Scaled, components: np.ndarray, device: torch.device) -> np.ndarray:
    """Give cells x components."""
    return _projection(scaled, device)(torch.from_numpy(components).to(device)).cpu().numpy()


def sparse_product(matrix: sparse.csr_array, dense: np.ndarray) -> np.ndarray:
    """Give `matrix @ dense` in float32."""
    return _multiplier(matrix, torch.device("cpu"))(torch.from_numpy(dense)).numpy()


def _projection(scaled: Scaled, device: torch.device) -> Product:
    by_cell = _multiplier(scaled.values, device)
    shifts, groups = torch.from_numpy(scaled.shifts).to(device), torch.from_numpy(scaled.groups).to(device)
    return lambda basis: by_cell(basis) - (shifts @ basis)[groups]


def _multiplier(matrix: sparse.csr_array, device: torch.device) -> Product:
    # An embedding bag is a CSR product, and several times faster than SciPy's.
    starts = matrix.indptr[:-1].astype(matrix.indices.dtype)
    columns, starts, values = (
        torch.from_numpy(np.require(part, requirements="W")).to(device)
        for part in (matrix.indices, starts, matrix.data)
    )
    return lambda dense: embedding_bag(columns, dense.contiguous(), starts, mode="sum", per_sample_weights=values)
