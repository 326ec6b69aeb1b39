"""From paths to one AnnData of checked counts."""

import logging
from collections.abc import Sequence
from math import inf
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData

from scvi_graph.data import GeneNames, get_counts
from scvi_graph.io._columns import add_metadata, listed, rename_unstorable_columns, set_column
from scvi_graph.io._features import HASHTAGS, PROTEINS, separate_unnamed_hashtags
from scvi_graph.io._formats import naming_errors, read_file
from scvi_graph.io._inputs import find_inputs, name_inputs
from scvi_graph.utils.lazy import is_lazy, stack_rows

logger = logging.getLogger(__name__)

INPUT_KEY, INPUT_NUMBER_KEY = "input", "input_number"


def read(
    path: str | PathLike[str] | Sequence[str | PathLike[str]] | pd.DataFrame,
    *more_paths: str | PathLike[str],
    layer: str | None = None,
    use_raw: bool = False,
    modality: str | None = None,
    genome: str | None = None,
    genes_in: Literal["rows", "columns"] | None = None,
    decimal: Literal["point", "comma"] | None = None,
    min_counts: float | None = None,
    metadata: str | PathLike[str] | None = None,
    batch_key: str | None = None,
    label_key: str | None = None,
    annotations: Sequence[str] = (),
    stream_above_gb: float = inf,
) -> AnnData:
    """Read and check raw counts, in :ref:`any format of the command line <inputs>`, as cells x genes.

    Parameters
    ----------
    path, more_paths
        Files or folders, a list of them, or a sheet from :func:`~scvi_graph.io.read_sample_sheet`. A folder may hold
        several samples. Several are stacked in order, with the genes that all of them have. `obs["input"]` then names
        each cell's input, and `obs["input_number"]` numbers it: use that as the batch of a model, so that your files'
        names are not saved in it.
    layer, use_raw
        The layer that holds the counts, or that they are in `raw`.
    modality, genome
        The modality of an h5mu file that holds the RNA, and the one genome of Cell Ranger's output to keep.
    genes_in, decimal
        Where a table has its genes, and its decimal mark. They are needed only if the table does not show it.
    min_counts
        Drop the cells with fewer counts.
    metadata
        A table of more columns for `obs`, with the cells' names in one of its columns.
    batch_key, label_key
        Columns that the cells must have, and that are never taken for genes. `"input"` is added if it is missing.
    annotations
        Further columns of a table that describe the cells, and are not genes.
    stream_above_gb
        Leave the counts of h5ad and Zarr inputs on disk, as Dask arrays, if those of all inputs together take more
        memory than this.
    """
    if genes_in not in (None, "rows", "columns") or decimal not in (None, "point", "comma"):
        raise ValueError("`genes_in` can be 'rows' or 'columns', and `decimal` can be 'point' or 'comma'.")
    if not isinstance(path, pd.DataFrame):
        path = pd.DataFrame({"path": [*([path] if isinstance(path, str | PathLike) else path), *more_paths]})
    elif more_paths or "path" not in path:
        raise ValueError("A sample sheet lists all inputs, in its column 'path'.")
    found = [find_inputs([Path(one)]) for one in path["path"]]
    paths = [file for files in found for file in files]
    table_options: dict[str, Any] = {
        "genes_in": genes_in,
        "decimal": decimal,
        "keys": (batch_key, label_key, *annotations),
    }
    parts, most_bytes = {}, 1e9 * stream_above_gb
    for name, file in zip(name_inputs(paths), paths, strict=True):
        with naming_errors(file):
            part = read_file(file, layer, use_raw, modality, genome, most_bytes / len(paths), **table_options)
            parts[name] = _keep_cells(part, layer, min_counts, file)
        logger.debug(f"Read {parts[name].n_obs:,} cells x {part.n_vars:,} genes from {file}.")
    adata = _stack(parts, layer, most_bytes) if len(parts) > 1 else parts[name]
    separate_unnamed_hashtags(adata, layer)
    sizes = [part.n_obs for part in parts.values()]
    for heading, column in path.drop(columns="path").items():
        set_column(adata.obs, heading, column.repeat(list(map(len, found))).repeat(sizes))
    if metadata is not None:
        with naming_errors(Path(metadata)):
            add_metadata(adata.obs, Path(metadata))
    if len(parts) > 1 or (batch_key == INPUT_KEY and INPUT_KEY not in adata.obs):
        origins = pd.Categorical(list(parts), list(parts)).repeat(sizes)
        set_column(adata.obs, INPUT_KEY, origins)
    if len(parts) > 1 or batch_key == INPUT_KEY:
        set_column(adata.obs, INPUT_NUMBER_KEY, pd.factorize(adata.obs[INPUT_KEY])[0] + 1)
    for frame in (adata.obs, adata.var, *([] if adata.raw is None else [adata.raw.var])):
        rename_unstorable_columns(frame)
    _check_keys(adata.obs, batch_key, label_key)
    return adata


def _keep_cells(adata: AnnData, layer: str | None, min_counts: float | None, path: Path) -> AnnData:
    totals = get_counts(adata, layer).totals
    if (keep := totals >= (min_counts or 0)).all():
        return adata
    if not keep.any():
        raise ValueError(f"no cell reaches `min_counts={min_counts}`; the most is {totals.max():g}.")
    logger.info(f"{path.name}: {(~keep).sum():,} cells with under {min_counts:g} counts are dropped.")
    return adata[keep].copy()


def _stack(parts: dict[str, AnnData], layer: str | None, most_bytes: float) -> AnnData:
    var, columns = _shared_genes(parts)
    counts = stack_rows([part.layers[layer] for part in parts.values()], columns)
    # An input may exceed its share of the memory, though all of them together fit.
    if is_lazy(counts) and 8 * sum(get_counts(part, layer).n_entries for part in parts.values()) <= most_bytes:
        counts = counts.compute()
    obs: pd.DataFrame = anndata.concat([AnnData(obs=part.obs) for part in parts.values()], join="outer").obs
    for name in obs.select_dtypes(include="object", exclude="string"):  # Types that differ by input cannot be written.
        obs[name] = pd.Categorical(obs[name].map(str, na_action="ignore"))
    if not obs.index.is_unique:
        obs.index = pd.Index([f"{cell}_{name}" for name, part in parts.items() for cell in part.obs_names])
    adata = AnnData(counts, obs, var)
    adata.layers[layer] = counts
    for counts_key, names_key in (PROTEINS, HASHTAGS):
        panel, *others = {tuple(part.uns.get(names_key, ())) for part in parts.values()}
        if others:
            logger.info(f"{counts_key!r} is left out: the inputs do not have the same antibodies.")
        elif panel:
            adata.obsm[counts_key] = np.vstack([np.asarray(part.obsm[counts_key]) for part in parts.values()])
            adata.uns[names_key] = np.array(panel, dtype=object)
    return adata


def _shared_genes(parts: dict[str, AnnData]) -> tuple[pd.DataFrame, np.ndarray]:
    """Give the `var` of the genes that all inputs have, and inputs x genes of their positions."""
    lists = [GeneNames.of(part.var) for part in parts.values()]
    # An input with both symbols and ids links those that have only one of them.
    link = int(np.argmax([2 * (genes.symbols != "").any() + (genes.ids != "").any() for genes in lists]))
    columns = np.array([lists[link].match(genes)[0] for genes in lists])
    columns = columns[:, (columns >= 0).all(axis=0)]
    n_shared, sizes = columns.shape[1], [part.n_vars for part in parts.values()]
    if n_shared < min(sizes) / 2:
        examples = "; ".join(f"{name} has {listed(part.var_names, 2)}" for name, part in parts.items())
        raise ValueError(
            f"The inputs share only {n_shared} genes ({examples}). They must be of one species. "
            "If some have only symbols and others only Ensembl ids, one of them must have both."
        )
    if n_shared < max(sizes):
        logger.info(f"The inputs have up to {max(sizes):,} genes, and the {n_shared:,} that each has once are used.")
    return list(parts.values())[link].var.iloc[columns[link]].copy(), columns


def _check_keys(obs: pd.DataFrame, batch_key: str | None, label_key: str | None) -> None:
    for argument, key in (("batch_key", batch_key), ("label_key", label_key)):
        if key is not None and key not in obs:
            raise ValueError(
                f"`{argument}` {key!r} is not a column about the cells; they have: {listed(obs, 30)}. "
                "`metadata` adds columns from a table."
            )
    if batch_key is not None and (n_missing := obs[batch_key].isna().sum()):
        raise ValueError(f"`batch_key` {batch_key!r} is missing for {n_missing:,} cells. Each cell needs a batch.")
