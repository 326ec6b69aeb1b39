"""Check arguments, and look up the columns, embeddings and genes that they name."""

from collections.abc import Collection, Sequence
from math import inf
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scvi_graph.data import GeneNames, read_annotations

_MARKS = ["is_empty", "is_low_quality", "is_doublet"]
_MAX_SINGLETONS = 50  # More groups of one than this are barcodes or measurements.


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} cannot be {value!r}. Choose from {list(choices)}.")


def check_range(name: str, value: float | None, lowest: float, highest: float = inf) -> None:
    """Refuse a number outside a closed range. None stands for no value, and passes."""
    if value is not None and not lowest <= value <= highest:
        bounds = f"at least {lowest}" if highest == inf else f"between {lowest} and {highest}"
        raise ValueError(f"{name} must be {bounds}, not {value}.")


def as_names(names: Any) -> list[str]:
    """Return one name or several as a list of text, each once."""
    return list(dict.fromkeys(map(str, names if pd.api.types.is_list_like(names) else [names])))


def get_groups(adata: AnnData, key: str | None, *, keep_marked: bool = False) -> pd.Categorical:
    """Return an `obs` column as text categories, in their natural order and without unused ones.

    Cells that are marked as empty, low in quality or doublets are in no group, and have the code -1. Without a `key`,
    the others form one group.
    """
    read_annotations(adata)
    if key is not None and key not in adata.obs:
        raise ValueError(
            f"adata.obs has no column {key!r}; it has {list(adata.obs.columns)}. "
            "Name one of these, or store the clusters first: adata.obs['cluster'] = model.predict()."
        )
    obs: pd.DataFrame = adata.obs
    marks = obs.filter([] if keep_marked else [mark for mark in _MARKS if mark != key])
    marked = marks.select_dtypes(["bool", "boolean"]).any(axis=1).to_numpy(dtype=bool)
    if len(marked) and marked.all():
        raise ValueError(f"Every cell is marked in one of {list(marks)}. Drop those columns to analyse the cells.")
    groups = pd.Categorical.from_codes(np.zeros(len(obs), int), ["all"]) if key is None else pd.Categorical(obs[key])
    if n_missing := int((groups.isna() & ~marked).sum()):
        raise ValueError(f"adata.obs[{key!r}] is missing for {n_missing} cells. Label those cells or leave them out.")
    groups = pd.Categorical.from_codes(np.where(marked, -1, groups.codes), dtype=groups.dtype)
    groups = groups.remove_unused_categories()
    if len(groups.categories) == (~marked).sum() > _MAX_SINGLETONS:
        raise ValueError(f"adata.obs[{key!r}] differs for every cell. Name a column that puts cells into groups.")
    return groups.rename_categories(groups.categories.astype(str))


def in_groups(adata: AnnData, key: str, names: Any, argument: str) -> np.ndarray:
    """Return the mask of the cells in one or several groups, refusing a name that no group has."""
    groups = get_groups(adata, key, keep_marked=True)
    for name in as_names(names):
        check_choice(argument, name, groups.categories)
    return groups.isin(as_names(names))


def get_embedding(adata: AnnData, key: str) -> np.ndarray:
    """Return an `obsm` entry as a finite array of cells x dimensions."""
    if key not in adata.obsm:
        raise ValueError(
            f"adata.obsm has no entry {key!r}; it has {list(adata.obsm)}. "
            f"Name one of these, or store the embedding first: adata.obsm[{key!r}] = model.get_latent_representation()."
        )
    embedding: np.ndarray = np.asarray(adata.obsm[key])
    if embedding.ndim != 2 or embedding.dtype.kind not in "fiu" or not np.isfinite(embedding).all():
        raise ValueError(f"adata.obsm[{key!r}] must be a dense table of finite numbers. Compute the embedding again.")
    return embedding


def get_gene_positions(adata: AnnData, genes: Sequence[str]) -> np.ndarray:
    """Return the columns of genes named by symbol or id, refusing names that are absent or ambiguous."""
    found = GeneNames.of(adata.var).find(genes)
    if absent := [gene for gene, places in zip(genes, found, strict=True) if not places]:
        raise ValueError(
            f"{len(absent)} genes are not in adata.var_names, such as {absent[:5]}; it starts with "
            f"{list(adata.var_names[:3])}. Use the same identifiers in both, or leave those genes out."
        )
    if repeated := [gene for gene, places in zip(genes, found, strict=True) if len(places) > 1]:
        raise ValueError(
            f"adata.var repeats {repeated[:5]}. Name those genes by id, or call adata.var_names_make_unique() first."
        )
    return np.array([place for (place,) in found], dtype=int)
