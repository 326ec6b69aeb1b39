"""From the paths on the command line to one AnnData of checked counts."""

import logging
import re
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scvi_graph.cli.readers._annotations import PROTEIN_COUNTS, PROTEIN_NAMES, attach_proteins, listed, set_column
from scvi_graph.cli.readers._formats import naming_errors, read_file, without_suffix
from scvi_graph.cli.readers._metadata import add_metadata
from scvi_graph.cli.readers._options import ReadOptions
from scvi_graph.data import get_counts

__all__ = ["INPUT_KEY", "name_inputs", "read_inputs"]

logger = logging.getLogger(__name__)

INPUT_KEY = "input"

# Cell Ranger gives every sample's files the same names.
_GENERIC_NAME = re.compile(r"(^|[_.-])(outs|matrix|(sample_)?(filtered|raw)_(feature|gene)_bc_matri(x|ces)(_h5)?)$")
_FEWEST_RAW_DROPLETS = 20_000
_MOST_COUNTS_IN_EMPTY_DROPLET = 10


def read_inputs(paths: Sequence[Path], options: ReadOptions) -> AnnData:
    """Read and check every input, and stack their cells.

    Parameters
    ----------
    paths
        Files or Cell Ranger folders.
    options
        The user's choices.

    Returns
    -------
    All cells in the order given. From several inputs come the genes that all of them have, and ``obs["input"]``.
    """
    parts = {name: _read_cells(path, options) for name, path in zip(name_inputs(paths), paths, strict=True)}
    adata = _stack(parts, options.layer) if len(parts) > 1 else parts.popitem()[1]
    if options.metadata is not None:
        with naming_errors(options.metadata):
            add_metadata(adata, options.metadata)
    _rename_unstorable_columns(adata.obs)
    _rename_unstorable_columns(adata.var)
    return adata


def name_inputs(paths: Sequence[Path]) -> list[str]:
    """Name each input by the shortest end of its path that tells it from the others.

    Parameters
    ----------
    paths
        Files or Cell Ranger folders.
    """
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("The same input is given twice.")
    steps = [_telling_steps(path.absolute()) for path in paths]
    for depth in range(1, max(map(len, steps)) + 1):
        names = ["/".join(path[-depth:]) for path in steps]
        if len(set(names)) == len(names):
            return names
    return [str(path) for path in paths]


def _telling_steps(path: Path) -> list[str]:
    steps = (_GENERIC_NAME.sub("", step) for step in (*path.parent.parts[1:], without_suffix(path)))
    return [step for step in steps if step] or [path.name]


def _read_cells(path: Path, options: ReadOptions) -> AnnData:
    adata = read_file(path, options)
    with naming_errors(path):
        totals = get_counts(adata, options.layer).totals
        if options.min_counts is None:
            if len(totals) >= _FEWEST_RAW_DROPLETS and np.median(totals) <= _MOST_COUNTS_IN_EMPTY_DROPLET:
                raise ValueError(
                    f"most of its {len(totals):,} barcodes are empty droplets. Pass Cell Ranger's filtered matrix, "
                    "or --min-counts 500 to drop them, or --min-counts 0 to keep them."
                )
        elif not (keep := totals >= options.min_counts).all():
            if not keep.any():
                raise ValueError(f"no cell reaches --min-counts {options.min_counts:g}; the most is {totals.max():g}.")
            logger.info(f"{path.name}: {(~keep).sum():,} cells with under {options.min_counts:g} counts are dropped.")
            adata = adata[keep].copy()
    logger.debug(f"Read {adata.n_obs:,} cells x {adata.n_vars:,} genes from {path}.")
    return adata


def _stack(parts: dict[str, AnnData], layer: str | None) -> AnnData:
    columns = _shared_genes(parts)
    first = next(iter(parts.values()))
    matrices = [sparse.csr_matrix(part.X if layer is None else part.layers[layer]) for part in parts.values()]
    counts = sparse.vstack([matrix[:, genes] for matrix, genes in zip(matrices, columns, strict=True)], format="csr")

    obs: pd.DataFrame = anndata.concat([AnnData(obs=part.obs) for part in parts.values()], join="outer").obs
    for name in obs.select_dtypes(include="object", exclude="string"):  # Types that differ by input cannot be written.
        obs[name] = pd.Categorical(obs[name].map(str, na_action="ignore"))
    origins = np.repeat(np.arange(len(parts)), [part.n_obs for part in parts.values()])
    set_column(obs, INPUT_KEY, pd.Categorical.from_codes(origins, pd.Index(parts)))
    if not obs.index.is_unique:
        obs.index = pd.Index([f"{cell}_{origin}" for cell, origin in zip(obs.index, obs[INPUT_KEY], strict=True)])

    adata = AnnData(counts, obs=obs, var=first.var.iloc[columns[0]].copy())
    if layer is not None:
        adata.layers[layer] = counts
    panels = {tuple(part.uns.get(PROTEIN_NAMES, ())) for part in parts.values()}
    if len(panels) > 1:
        logger.info("The antibody counts are left out: the inputs do not have the same antibodies.")
    elif panel := panels.pop():
        attach_proteins(adata, np.vstack([part.obsm[PROTEIN_COUNTS] for part in parts.values()]), panel)
    return adata


def _shared_genes(parts: dict[str, AnnData]) -> list[np.ndarray]:
    """Give, for each input, the positions of the genes that all inputs have."""
    lists = [part.var_names for part in parts.values()]
    if all(genes.equals(lists[0]) for genes in lists):
        return [np.arange(len(genes)) for genes in lists]
    # A repeated name does not say which gene is which.
    shared = reduce(lambda a, b: a[a.isin(b)], (genes.drop_duplicates(keep=False) for genes in lists))
    if len(shared) < min(map(len, lists)) / 2:
        examples = "; ".join(f"{name} has {listed(part.var_names, 2)}" for name, part in parts.items())
        raise ValueError(
            f"The inputs share only {len(shared)} genes ({examples}). "
            "They must be of one species, and all use symbols or all use Ensembl ids."
        )
    n_all = len(set().union(*lists))
    logger.info(f"Of {n_all:,} gene names, the {len(shared):,} that each input has once are used.")
    return [genes.get_indexer_for(shared) for genes in lists]


def _rename_unstorable_columns(frame: pd.DataFrame) -> None:
    """Rename now what h5ad would refuse only after the training."""
    for name in list(frame):
        if "/" in name:
            stored = name.replace("/", "_")
        elif name == "_index" or (name == frame.index.name and not np.array_equal(frame[name], frame.index)):
            stored = f"{name}_column"
        else:
            continue
        logger.info(f"The column {name!r} is now {stored!r}, a name that h5ad can store.")
        set_column(frame, stored, frame.pop(name))
