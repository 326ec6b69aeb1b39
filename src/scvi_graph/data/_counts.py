"""Find an AnnData's counts, and refuse values that were already normalised."""

from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from scvi_graph.preprocessing import Counts

_LARGEST_LOG_VALUE = 21  # log2 of two million
_CELLS_INSPECTED = 200
_FEWEST_CELLS_COMPARED = 5


def get_counts(adata: AnnData, layer: str | None = None) -> Counts:
    """Give the raw counts in `adata.X` or a layer, or raise a `ValueError` that says what is wrong with them."""
    if not isinstance(adata, AnnData):
        raise ValueError(f"Expected an AnnData, not a {type(adata).__name__}.")
    if layer is not None and layer not in adata.layers:
        raise ValueError(f"`layer={layer!r}` is not in adata.layers, which has {_layer_names(adata)}.")
    matrix = adata.X if layer is None else adata.layers[layer]
    if matrix is None:
        raise ValueError(f"adata.X is empty. {_where_counts_are(adata)}")
    counts = Counts(matrix)
    if counts.is_fractional and (state := _normalisation(counts, marked_log=layer is None and "log1p" in adata.uns)):
        place = "adata.X" if layer is None else f"adata.layers[{layer!r}]"
        raise ValueError(f"{place} holds {state} values, not raw counts. {_where_counts_are(adata)}")
    return counts


def _normalisation(counts: Counts, marked_log: bool) -> str | None:
    """Name the normalisation that fractional values went through, if they show one."""
    if counts.maximum < _LARGEST_LOG_VALUE:
        cells = counts.take(np.flatnonzero(counts.totals)[:_CELLS_INSPECTED]).astype(np.float64)
        cells.eliminate_zeros()
        if marked_log or any(_is_logged(cells, base) for base in (np.e, 2, 10)):
            return "log-normalised"
    return "depth-normalised" if _are_equal(counts.totals[counts.totals > 0], 1e-4) else None


def _is_logged(cells: sparse.csr_array, base: float) -> bool:
    unlogged = base**cells.data - 1
    if _are_equal(np.add.reduceat(unlogged, cells.indptr[:-1]), 0.01):
        return True
    # Totals differ once genes were dropped, but each cell's values are still multiples of one count's worth.
    multiples = unlogged / np.repeat(np.minimum.reduceat(unlogged, cells.indptr[:-1]), np.diff(cells.indptr))
    multiples = multiples[(multiples > 1.01) & (multiples < 100)]
    return len(multiples) >= 50 and len(np.unique(cells.data)) >= 50 and _are_whole(multiples)


def _are_whole(values: np.ndarray) -> bool:
    return bool(np.mean(np.abs(values - np.rint(values)) < 1e-3) > 0.9)


def _are_equal(totals: np.ndarray, tolerance: float) -> bool:
    return len(totals) >= _FEWEST_CELLS_COMPARED and bool(totals.std() < tolerance * totals.mean())


def _where_counts_are(adata: AnnData) -> str:
    for name in _layer_names(adata):
        if _starts_with_counts(adata.layers[name]):
            return f"The layer {name!r} holds counts: pass `layer={name!r}`."
    if adata.raw is not None and _starts_with_counts(adata.raw.X):
        return "adata.raw holds counts: use `adata.raw.to_adata()`, or put them in a layer and pass `layer=`."
    return "Put the raw counts in a layer and name it with `layer=`."


def _layer_names(adata: AnnData) -> list[str]:
    return list(filter(None, adata.layers.keys()))


def _starts_with_counts(matrix: Any) -> bool:
    head = matrix.tocsr()[:_CELLS_INSPECTED] if sparse.issparse(matrix) else matrix[:_CELLS_INSPECTED]
    values = head.data if sparse.issparse(head) else np.asarray(head)
    return bool(values.min(initial=0) >= 0 and values.max(initial=0) > 0 and (values == np.rint(values)).all())
