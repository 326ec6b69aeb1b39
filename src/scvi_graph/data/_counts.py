"""Find an AnnData's counts, and refuse values that were already normalised."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse, stats

from scvi_graph.preprocessing import Counts
from scvi_graph.utils.lazy import in_memory, is_lazy

_LARGEST_LOG_VALUE = 21  # log2 of two million
_LOG_BASES = (2, np.e, 10)
_ROUNDING = 0.006  # Equal totals differ this much in a table of two decimals.
# The slope of weak genes against depth, both as logs: about 0 in counts, and -1 once the depth is divided out.
_STEEPEST_FALL = -0.4
_CELLS_INSPECTED = 300
_FEWEST_GENES = 20  # Among fewer, a quarter of the genes need not be weak ones.
_FEWEST_STEPS = 50
_FEWEST_CELLS_COMPARED = 5


def get_counts(adata: AnnData, layer: str | None = None) -> Counts:
    """Give the raw counts in `adata.X` or a layer, or raise a `ValueError` that says what is wrong with them."""
    if not isinstance(adata, AnnData):
        raise ValueError(f"Expected an AnnData, not a {type(adata).__name__}.")
    read_annotations(adata)
    if layer is not None and layer not in adata.layers:
        raise ValueError(f"`layer={layer!r}` is not in adata.layers, which has {_layer_names(adata)}.")
    matrix = adata.X if layer is None else adata.layers[layer]
    if matrix is None:
        raise ValueError(f"adata.X is empty. {_where_counts_are(adata)}")
    counts, are_normalised = _checked(matrix)
    may_be_logs = _may_be_logs(counts)
    if are_normalised or (may_be_logs and layer is None and "log1p" in adata.uns):
        place = "adata.X" if layer is None else f"adata.layers[{layer!r}]"
        state = "log-normalised" if may_be_logs else "depth-normalised"
        raise ValueError(f"{place} holds {state} values, not raw counts. {_where_counts_are(adata)}")
    return counts


def read_annotations(adata: AnnData) -> None:
    """Bring the `obs` and `var` of anndata's `read_lazy` into memory, in place. The matrices stay on disk."""
    for name in ("obs", "var"):
        if not isinstance(table := getattr(adata, name), pd.DataFrame):
            setattr(adata, name, table.to_memory())


def _checked(matrix: Any) -> tuple[Counts, bool]:
    """Scan a matrix, and tell whether it was normalised. A Dask array keeps the answer while it keeps its name."""
    known = vars(matrix).setdefault("_scvi_graph_checked", {}) if is_lazy(matrix) else {}
    if (name := getattr(matrix, "name", None)) not in known:
        counts = Counts(matrix)
        known[name] = (
            counts,
            _are_normalised(_some_cells(counts.matrix, np.flatnonzero(counts.totals)), _may_be_logs(counts)),
        )
    return known[name]


def _may_be_logs(counts: Counts) -> bool:
    return counts.is_fractional and counts.maximum < _LARGEST_LOG_VALUE


def _some_cells(matrix: Any, rows: np.ndarray) -> list[np.ndarray]:
    """Give the non-zero values of cells from all over the matrix, which may be sorted by depth or by type."""
    if not len(rows):
        return []
    matrix = matrix.tocsr() if getattr(matrix, "format", None) == "coo" else matrix
    rows = rows[:: -(-len(rows) // _CELLS_INSPECTED)]
    # Zarr takes rows by a list only through `oindex`.
    chosen = in_memory(getattr(matrix, "oindex", matrix)[rows])
    chosen = sparse.csr_array(chosen if sparse.issparse(chosen) else np.asarray(chosen, np.float32), dtype=np.float64)
    return [cell[cell != 0] for cell in np.split(chosen.data, chosen.indptr[1:-1]) if cell.any()]


def _are_normalised(cells: list[np.ndarray], may_be_logs: bool) -> bool:
    """Tell whether the values have lost the unit of counts: one molecule, worth the same in every cell."""
    n_counted = sum((cell == 1).any() and np.mean(cell % 1 == 0) > 0.5 for cell in cells)
    if len(cells) < _FEWEST_CELLS_COMPARED or (n_counted > len(cells) / 2 and not may_be_logs):
        return False
    if not may_be_logs:
        return _depth_is_divided_out(cells)
    for base in _LOG_BASES:
        unlogged = [base**cell - 1 for cell in cells]
        if _depth_is_divided_out(unlogged) or (_rise_in_equal_steps(unlogged) and not _rise_in_equal_steps(cells)):
            return True
    return False


def _depth_is_divided_out(cells: list[np.ndarray]) -> bool:
    """Compare cells by the number of genes that they detect, which shows their depth whatever was done to the values.

    In counts, a deeper cell has a far larger total, and its weak genes are worth no less. Dividing by any measure of
    depth levels the totals and makes those genes smaller. Rounding and dropping genes or cells undo neither.
    """
    depths = np.log([len(cell) for cell in cells])
    totals = np.log([cell.sum() for cell in cells])
    if any((cell % 1).any() for cell in cells) and totals.std() < max(depths.std() / 2, _ROUNDING):
        return True
    if np.median(depths) < np.log(_FEWEST_GENES) or not np.ptp(depths):
        return False
    weak = np.log([np.quantile(cell, 0.25) for cell in cells])
    return bool(stats.theilslopes(weak, depths, alpha=0.999).high_slope < _STEEPEST_FALL)


def _rise_in_equal_steps(cells: list[np.ndarray]) -> bool:
    """Tell whether each cell's low values are multiples of its lowest, as with one, two and three molecules."""
    multiples = np.concatenate([cell / cell.min() for cell in cells])
    multiples = multiples[(multiples > 1.1) & (multiples < 20)]
    return len(multiples) >= _FEWEST_STEPS and bool(np.mean(np.abs(multiples - np.rint(multiples)) < 0.1) > 0.8)


def _where_counts_are(adata: AnnData) -> str:
    for name in _layer_names(adata):
        if _holds_counts(adata.layers[name]):
            return f"The layer {name!r} holds counts: pass `layer={name!r}`."
    if adata.raw is not None and _holds_counts(adata.raw.X):
        return "adata.raw holds counts: use `adata.raw.to_adata()`, or put them in a layer and pass `layer=`."
    return "Put the raw counts in a layer and name it with `layer=`."


def _layer_names(adata: AnnData) -> list[str]:
    return list(filter(None, adata.layers.keys()))


def _holds_counts(matrix: Any) -> bool:
    cells = _some_cells(matrix, np.arange(matrix.shape[0]))
    are_whole = all((cell > 0).all() and not (cell % 1).any() for cell in cells)
    return bool(cells) and are_whole and not _are_normalised(cells, may_be_logs=False)
