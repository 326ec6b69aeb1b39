"""Name clusters by the overlap of their markers with a reference's."""

from collections.abc import Collection

import pandas as pd
from anndata import AnnData

from scvi_graph.tl._annotations import get_groups
from scvi_graph.tl._arguments import check_range
from scvi_graph.tl._enrich import overlaps
from scvi_graph.tl._gene_lists import as_gene_lists, check_overlap, measured_gene_sets
from scvi_graph.tl._markers import markers
from scvi_graph.tl._tables import GeneSets

__all__ = ["annotate"]

_MIN_PCT = 0.1  # COSG's own filter.
_MIN_LOG2_FOLD_CHANGE = 0.25
_MAX_P_VALUE = 0.01
_COLUMNS = ["group", "cell_type", "overlap", "p_value", "genes", "runner_up", "runner_up_overlap"]


def annotate(
    adata: AnnData,
    reference: AnnData | GeneSets,
    groupby: str = "cluster",
    *,
    label_key: str = "cell_type",
    n_genes: int = 50,
    min_overlap: float = 0.1,
    layer: str | None = None,
    reference_layer: str | None = None,
) -> pd.DataFrame:
    """Give each cluster the reference type whose markers it shares most, as the ZIGACL paper does.

    The overlap is the share of a type's markers that are among the cluster's best COSG markers. Only genes
    that both sides measured count. A type fits if the overlap reaches `min_overlap` and is unlikely by
    chance (hypergeometric p <= 0.01). A cluster that no type fits is `"unknown"`.

    Parameters
    ----------
    adata
        Raw counts with clusters.
    reference
        Labelled raw counts, whose markers are found in the same way, or each type's markers in any form
        that :func:`read_gene_sets` takes, such as a table with the columns `cell_type` and `gene`.
    groupby
        Column of `adata.obs` with the clusters.
    label_key
        Column of `reference.obs` with the types.
    n_genes
        Number of markers of each cluster, and of each type of a labelled reference.
    min_overlap
        Smallest overlap that names a cluster.
    layer
        Layer of `adata` with raw counts; `X` by default.
    reference_layer
        Layer of `reference` with raw counts; `X` by default.

    Returns
    -------
    A row for each cluster: `group`, `cell_type`, `overlap`, `p_value`, the shared `genes`, and the
    `runner_up` that also fits, with its `runner_up_overlap`.
    """
    check_range("n_genes", n_genes, 1)
    check_range("min_overlap", min_overlap, 0, 1)
    measured = set(adata.var_names)
    if isinstance(reference, AnnData):
        check_overlap(measured, reference.var_names, "reference")
        measured &= set(reference.var_names)
        reference = _best_markers(reference, label_key, measured, n_genes, reference_layer)
        if not reference:
            raise ValueError(f"No type in reference.obs[{label_key!r}] has markers. It needs two or more that differ.")
    types = measured_gene_sets(reference, measured, 1, len(measured))
    found = _best_markers(adata, groupby, measured, n_genes, layer)

    rows = []
    for group in get_groups(adata, groupby).categories:
        table = overlaps(found.get(group, []), types, len(measured)).rename(columns={"term": "cell_type"})
        table["overlap"] = table["n_shared"] / table["n_term"]
        fits = table[(table["overlap"] >= min_overlap) & (table["p_value"] <= _MAX_P_VALUE)]
        ranked = fits.sort_values(["overlap", "p_value"], ascending=[False, True]).to_dict("records")
        row = {"group": group, "cell_type": "unknown", "genes": "", "runner_up": ""} | (ranked[0] if ranked else {})
        if len(ranked) > 1:
            row |= {"runner_up": ranked[1]["cell_type"], "runner_up_overlap": ranked[1]["overlap"]}
        rows.append(row)
    return pd.DataFrame(rows, columns=_COLUMNS)


def _best_markers(
    adata: AnnData, groupby: str, genes: Collection[str], n_genes: int, layer: str | None
) -> dict[str, list[str]]:
    table = markers(
        adata, groupby, method="cosg", min_pct=_MIN_PCT, min_log2_fold_change=_MIN_LOG2_FOLD_CHANGE, layer=layer
    )
    return as_gene_lists(table[table["gene"].isin(genes)], n_genes)
