"""Look up the columns, embeddings and genes that the tools are pointed to."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

__all__ = ["get_embedding", "get_gene_positions", "get_groups"]

_MAX_SINGLETONS = 50  # More groups of one than this are barcodes or measurements.


def get_groups(adata: AnnData, key: str) -> pd.Categorical:
    """Return an `obs` column as text categories, in their natural order and without unused ones."""
    if key not in adata.obs:
        raise ValueError(
            f"adata.obs has no column {key!r}; it has {list(adata.obs.columns)}. "
            "Name one of these, or store the clusters first: adata.obs['cluster'] = model.predict()."
        )
    groups = pd.Categorical(adata.obs[key]).remove_unused_categories()
    if n_missing := int(groups.isna().sum()):
        raise ValueError(f"adata.obs[{key!r}] is missing for {n_missing} cells. Label those cells or leave them out.")
    if len(groups.categories) == len(groups) > _MAX_SINGLETONS:
        raise ValueError(f"adata.obs[{key!r}] differs for every cell. Name a column that puts cells into groups.")
    return groups.rename_categories(groups.categories.astype(str))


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
    """Return the columns of named genes, refusing names that are absent or ambiguous."""
    names = adata.var_names
    if absent := [gene for gene in genes if gene not in names]:
        raise ValueError(
            f"{len(absent)} genes are not in adata.var_names, such as {absent[:5]}; it starts with {list(names[:3])}. "
            "Use the same identifiers in both, or leave those genes out."
        )
    if repeated := list(names[names.duplicated()].intersection(list(genes))):
        raise ValueError(f"adata.var_names repeats {repeated[:5]}. Call adata.var_names_make_unique() first.")
    return names.get_indexer_for(list(genes))
