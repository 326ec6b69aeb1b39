"""Open an h5ad file or a Zarr store so that large counts stay on disk."""

import math
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import anndata
import h5py
import zarr
from anndata import AnnData

_BLOCK_ENTRIES = 16_000_000  # cells x genes
ANNOTATIONS = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns")


def read_anndata(path: Path, layer: str | None, use_raw: bool, most_bytes: float) -> AnnData:
    """Read it whole, or if the counts take more than `most_bytes`, with Dask arrays as `X`, layers and `raw`."""
    file: Any
    with nullcontext(zarr.open_group(path, mode="r")) if path.is_dir() else h5py.File(path.absolute()) as file:
        counts = file.get("raw/X" if use_raw else "X" if layer is None else f"layers/{layer}")
        # Files from before anndata 0.8 do not say what their parts are.
        if counts is not None and "encoding-type" in counts.attrs and _n_bytes(counts) > most_bytes:
            parts: dict[str, Any] = {name: anndata.io.read_elem(file[name]) for name in ANNOTATIONS if name in file}
            if "raw/X" in file:
                parts["raw"] = {"X": _lazy(file["raw/X"]), "var": anndata.io.read_elem(file["raw/var"])}
            layers = {name: _lazy(file["layers"][name]) for name in file.get("layers", ())}
            return AnnData(_lazy(file["X"]) if "X" in file else None, layers=layers, **parts)
    return anndata.read_zarr(path) if path.is_dir() else anndata.read_h5ad(path)


def _n_bytes(matrix: Any) -> int:
    parts = [matrix] if hasattr(matrix, "shape") else [matrix["data"], matrix["indices"]]
    return sum(math.prod(part.shape) * part.dtype.itemsize for part in parts)


def _lazy(matrix: Any) -> Any:
    if matrix.attrs["encoding-type"] == "csc_matrix":
        return anndata.experimental.read_elem_lazy(matrix)
    n_genes = int((matrix.shape if hasattr(matrix, "shape") else matrix.attrs["shape"])[1])
    return anndata.experimental.read_elem_lazy(matrix, chunks=(max(_BLOCK_ENTRIES // n_genes, 1), n_genes))
