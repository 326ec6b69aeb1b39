"""Write h5ad and h5mu files so that a full disk is an `OSError`, and not a crash."""

from os import PathLike
from typing import Any

import anndata
import h5py
import mudata
from anndata import AnnData
from mudata import MuData
from mudata._core.io import _write_h5mu

__all__ = ["write_h5"]

_H5MU_HEADER_SIZE = 512


def write_h5(data: AnnData | MuData, path: str | PathLike[str], **options: Any) -> None:
    """Write `data` as its `write` method does, with its options. A backed object stays bound to its own file."""
    if isinstance(data, AnnData) and data.isbacked:
        data = data.to_memory()
    try:
        with anndata.settings.override(allow_write_nullable_strings=True):  # pandas 2 does not imply it.
            if options.keys() - {"compression", "compression_opts"}:
                data.write(path, **options)  # Only the libraries' own writers know the other options.
            else:
                _write_through(data, path, options)
    except Exception as error:
        # Closing the file fails as well, which hides the cause.
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, OSError):
            cause = cause.__context__
        raise (cause or error) from None


def _write_through(data: AnnData | MuData, path: str | PathLike[str], options: dict[str, Any]) -> None:
    # HDF5 crashes the process if it cannot flush a buffer while closing, so it gets no file or chunk cache of its own.
    header_size = _H5MU_HEADER_SIZE if isinstance(data, MuData) else None
    with open(path, "w+b") as stream:
        with h5py.File(stream, "w", rdcc_nbytes=0, userblock_size=header_size) as file:
            if isinstance(data, MuData):
                _write_h5mu(file, data, **options)
            else:
                _write_h5ad(file, data, options)
        if isinstance(data, MuData):
            versions = f"format-version={mudata.__mudataversion__};creator=mudata"
            stream.seek(0)
            stream.write(f"MuData ({versions})".encode())


def _write_h5ad(file: h5py.File, adata: AnnData, options: dict[str, Any]) -> None:
    adata.strings_to_categoricals()
    anndata.io.write_elem(file, "/", adata, dataset_kwargs=options)
    if adata.raw is None:
        file.pop("raw", None)  # Readers in R do not know the mark for None.
