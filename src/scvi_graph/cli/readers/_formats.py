"""Choose the reader for a file, and make what it reads fit to be matched by name and written again."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zlib import error as DamagedArchive

import pandas as pd
from anndata import AnnData

from scvi_graph.cli.readers._annotations import listed
from scvi_graph.cli.readers._cellranger import read_h5, read_mtx
from scvi_graph.cli.readers._loom import read_loom
from scvi_graph.cli.readers._options import ReadOptions
from scvi_graph.cli.readers._scverse import read_h5ad, read_h5mu
from scvi_graph.cli.readers._table import read_table

__all__ = ["naming_errors", "read_file", "without_suffix"]

logger = logging.getLogger(__name__)

_READERS: dict[str, Callable[[Path, ReadOptions], AnnData]] = {
    ".h5ad": read_h5ad,
    ".h5mu": read_h5mu,
    ".h5": read_h5,
    ".loom": read_loom,
    ".mtx": read_mtx,
    ".mtx.gz": read_mtx,
    **{table + zipped: read_table for table in (".csv", ".tsv", ".txt", ".tab") for zipped in ("", ".gz")},
}


def read_file(path: Path, options: ReadOptions) -> AnnData:
    """Read one input as cells x genes.

    Parameters
    ----------
    path
        A file, whose ending names its format, or a Cell Ranger folder.
    options
        The user's choices.

    Returns
    -------
    The cells, with their counts in ``X`` or in the layer that `options` names.
    """
    with naming_errors(path):
        adata = _choose_reader(path)(path, options)
        if options.use_raw:
            if adata.raw is None:
                raise ValueError("it has no `raw` matrix. Leave out --use-raw.")
            adata = adata.raw.to_adata()
            adata.uns.pop("log1p", None)  # It spoke of the matrix that was left behind.
        if options.layer is not None and options.layer not in adata.layers:
            layers = filter(None, adata.layers.keys())  # From anndata 0.13, X is the layer None.
            raise ValueError(f"it has no layer {options.layer!r}. --layer can be: {listed(layers)}.")
    _tell_repeated_genes_apart(adata)
    return adata


def without_suffix(path: Path) -> str:
    """Give a file's name without the ending that names its format."""
    return path.name[: len(path.name) - len(_suffix(path))]


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Say which of the inputs an error is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except (OSError, EOFError, KeyError, TypeError, DamagedArchive) as error:
        reason = "there is no such file." if isinstance(error, FileNotFoundError) else f"it cannot be read ({error})."
        raise ValueError(f"{path}: {reason}") from error


def _suffix(path: Path) -> str:
    return next((suffix for suffix in _READERS if path.name.lower().endswith(suffix)), "")


def _choose_reader(path: Path) -> Callable[[Path, ReadOptions], AnnData]:
    if not path.exists():
        raise FileNotFoundError(path)
    if path.is_dir():
        return read_mtx
    if not _suffix(path):
        raise ValueError(
            "this format is not read. Pass .h5ad, .h5mu, .loom, Cell Ranger's .h5 or matrix folder, or a .csv, .tsv "
            "or .txt table, which may be gzipped. Unpack archives, and export R objects and workbooks, first."
        )
    return _READERS[_suffix(path)]


def _tell_repeated_genes_apart(adata: AnnData) -> None:
    """Add its identifier to a symbol that several genes share. A running number would differ from file to file."""
    repeated = adata.var_names.duplicated(keep=False)
    identifiers = next((adata.var[key] for key in ("gene_ids", "Accession") if key in adata.var), None)
    if repeated.any() and identifiers is not None:
        logger.info(f"{repeated.sum()} genes share their symbol with another, and have their identifier added to it.")
        names = zip(adata.var_names, identifiers, repeated, strict=True)
        adata.var_names = pd.Index([f"{name}_{key}" if repeats else name for name, key, repeats in names])
