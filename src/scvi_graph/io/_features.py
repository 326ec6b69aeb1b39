"""Tell genes from antibodies, hashtags and probes, and give them names that match from file to file."""

import logging
import re
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scvi_graph.data._gene_names import are_identifiers, symbol_heading, tell_apart, without_versions
from scvi_graph.io._columns import listed, set_column
from scvi_graph.io._hashtags import behave_as_hashtags, is_named_as_hashtag
from scvi_graph.preprocessing import Counts
from scvi_graph.utils.lazy import in_memory

logger = logging.getLogger(__name__)

GENE_TYPES = ["Gene Expression", "Gene", "GEX"]
#: The keys in `obsm` of the counts that are kept beside the genes, and in `uns` of their names.
PROTEINS, HASHTAGS = ("protein_counts", "protein_names"), ("hashtag_counts", "hashtag_names")

_PROBE = r"\w+\|[^|]+\|[0-9a-f]{7}"
# BD Rhapsody's tables have `CD4|NM_000616.4|Reference_end` for a gene, and `CD4|CD4|AHS0032|pAbO` for an antibody.
_RHAPSODY_GENE, _RHAPSODY_ANTIBODY = r"\|[^|]*\|(Reference_end|PolyA_\d+)$", r"\|(p|st)AbO$"


def keep_genes(adata: AnnData, genome: str | None, layer: str | None) -> AnnData:
    """Keep the gene expression of one genome or all, by the types that Cell Ranger gives its features."""
    kinds: pd.Series = adata.var.get("feature_types", pd.Series(GENE_TYPES[0], adata.var_names))
    keep = kinds.isin(GENE_TYPES).to_numpy()
    if not keep.any():
        raise ValueError(f"it holds no gene expression, only {listed(kinds.unique())}.")
    if not keep.all():
        logger.info(f"Not counted as genes: {(~keep).sum()} features of type {listed(kinds[~keep].unique())}.")
    genomes: pd.Series = adata.var.get("genome", pd.Series(None, adata.var_names))
    found = list(genomes[keep].dropna().unique())
    if genome is not None:
        if genome not in found:
            raise ValueError(f"it has no genome {genome!r}. `genome` can be: {listed(found)}.")
        keep = keep & (genomes == genome).to_numpy()
    elif len(found) > 1:
        logger.info(f"The genes of {listed(found)} are all used. `genome` chooses one.")
    genes = adata if keep.all() else adata[:, keep].copy()
    if (is_antibody := kinds.isin(["Antibody Capture", "ADT"]).to_numpy()).any():
        attach_antibodies(genes, adata[:, is_antibody].layers[layer], adata.var[is_antibody])
    return genes


def attach_antibodies(adata: AnnData, counts: Any, var: pd.DataFrame) -> None:
    """Keep antibody counts beside the genes, and apart from them the hashtags, which tell only a cell's sample."""
    labels = zip(var.index, gene_ids(var), strict=True)
    is_hashtag = np.array([is_named_as_hashtag(f"{name} {identifier}") for name, identifier in labels], dtype=bool)
    _store_antibodies(
        adata, sparse.csr_array(in_memory(counts)).toarray(), var.index.to_numpy(dtype=object), is_hashtag
    )


def separate_unnamed_hashtags(adata: AnnData, layer: str | None) -> None:
    """Move the antibodies that behave as hashtags, whatever they are called, to the others."""
    if PROTEINS[1] not in adata.uns or PROTEINS[0] not in adata.obsm:
        return
    counts, names = np.asarray(adata.obsm[PROTEINS[0]]), np.asarray(adata.uns[PROTEINS[1]], dtype=object)
    is_hashtag = behave_as_hashtags(counts, names, Counts(adata.layers[layer]), adata.var_names)
    if not is_hashtag.any():
        return
    if HASHTAGS[1] in adata.uns:
        is_hashtag = np.r_[is_hashtag, np.ones(len(adata.uns[HASHTAGS[1]]), dtype=bool)]
        counts, names = np.c_[counts, adata.obsm[HASHTAGS[0]]], np.r_[names, adata.uns[HASHTAGS[1]]]
    del adata.obsm[PROTEINS[0]], adata.uns[PROTEINS[1]]
    _store_antibodies(adata, counts, names, is_hashtag)


def _store_antibodies(adata: AnnData, counts: np.ndarray, names: np.ndarray, is_hashtag: np.ndarray) -> None:
    if is_hashtag.any():
        logger.info(f"Not counted as proteins: the hashtags {listed(names[is_hashtag])}.")
    for (counts_key, names_key), chosen in ((PROTEINS, ~is_hashtag), (HASHTAGS, is_hashtag)):
        if chosen.any():  # Not as a DataFrame: h5ad cannot store a column named HLA-A/B/C.
            adata.obsm[counts_key], adata.uns[names_key] = counts[:, chosen], names[chosen]


def describe_rhapsody_features(var: pd.DataFrame) -> None:
    """Give BD Rhapsody's features the symbols and types that their long names hold."""
    is_antibody = np.array([bool(re.search(_RHAPSODY_ANTIBODY, name)) for name in var.index], dtype=bool)
    if is_antibody.any() or any(re.search(_RHAPSODY_GENE, name) for name in var.index):
        var["symbol"] = var.index.str.split("|").str[0]
        var["feature_types"] = np.where(is_antibody, "Antibody Capture", GENE_TYPES[0])


def gene_ids(var: pd.DataFrame) -> pd.Index:
    """Give the genes' identifiers, or else their names."""
    return pd.Index(next((var[key] for key in ("gene_ids", "Accession") if key in var), var.index)).astype(str)


def name_genes(adata: AnnData, prefer_symbols: bool) -> None:
    """Name the genes by symbol, as gene sets do, if the file has symbols and its names are identifiers."""
    var: pd.DataFrame = adata.var
    identifiers = adata.var_names
    if "probe_ids" in var or np.mean(gene_ids(var).str.fullmatch(_PROBE)) > 0.5:
        raise ValueError("it counts probes, not genes. Pass the feature_bc_matrix that Cell Ranger wrote beside it.")
    names = without_versions(identifiers)
    heading = symbol_heading(var)
    if heading is not None and (prefer_symbols or are_identifiers(identifiers)):
        symbols = var.pop(heading).astype("string").fillna("").to_numpy()
        names = pd.Index(np.where(symbols == "", names, symbols)).astype(str)
    if not names.equals(identifiers) and "gene_ids" not in var and heading != "_index":
        set_column(var, "gene_ids", identifiers)
    adata.var_names = names


def tell_repeated_genes_apart(adata: AnnData) -> None:
    """Add its identifier to a symbol that several genes share."""
    names = tell_apart(adata.var_names, gene_ids(adata.var))
    if n_shared := (names != adata.var_names).sum():
        logger.info(f"{n_shared} genes share their symbol with another, and have their identifier added to it.")
        adata.var_names = names
