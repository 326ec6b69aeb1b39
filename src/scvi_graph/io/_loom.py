"""Loom files, which anndata no longer reads."""

import html
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scvi_graph.io._columns import listed
from scvi_graph.utils.parallel import slices

_GENE_NAMES = ("Gene", "var_names", "gene_names", "GeneName", "gene_name", "Accession", "rownames")
_CELL_NAMES = ("CellID", "obs_names", "cell_names", "CellName", "cell_id", "Barcode", "colnames")
_CELLS_PER_CHUNK = 512


def read_loom(path: Path, layer: str | None) -> AnnData:
    """Read the main matrix, the layer that was asked for, and every attribute with one value for a cell or gene."""
    with h5py.File(path) as file:
        if not {"matrix", "row_attrs", "col_attrs"} <= set(file):
            raise ValueError("this is not a loom file: it lacks the matrix or its attributes.")
        obs, var = _read_attributes(file["col_attrs"], _CELL_NAMES), _read_attributes(file["row_attrs"], _GENE_NAMES)
        if var.index.name is None:
            raise ValueError(f"the genes have no names: none of the row attributes is called {listed(_GENE_NAMES)}.")
        adata = AnnData(_read_matrix(file["matrix"]), obs=obs if len(obs) else None, var=var)
        if layer is not None:
            layers = file.get("layers", {})
            if layer not in layers:
                raise ValueError(f"it has no layer {layer!r}. `layer` can be: {listed(layers)}.")
            adata.layers[layer] = _read_matrix(layers[layer])
    return adata


def _read_matrix(matrix: h5py.Dataset) -> sparse.csr_matrix:
    pieces = slices(matrix.shape[1], _CELLS_PER_CHUNK)
    return sparse.vstack([sparse.csr_matrix(matrix[:, cells].T, dtype=np.float32) for cells in pieces], format="csr")


def _read_attributes(group: h5py.Group, index_names: tuple[str, ...]) -> pd.DataFrame:
    frame = pd.DataFrame(
        {name: _read_values(values) for name, values in group.items() if values.ndim == 1 and not values.dtype.names}
    )
    name = next((name for name in index_names if name in frame), None)
    frame.index = pd.Index(frame.index if name is None else frame.pop(name)).astype(str)
    return frame


def _read_values(values: h5py.Dataset) -> np.ndarray | list[str]:
    if h5py.check_string_dtype(values.dtype) is None:
        return values[:]
    # Loom stores characters beyond ASCII as XML references.
    return [html.unescape(text) for text in values.asstr("utf-8")[:]]
