"""Name clusters by the overlap of their markers with a reference's."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import stats

from scvi_graph.data import GeneNames
from scvi_graph.tl._arguments import check_range
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.tl._expression import mean_profiles
from scvi_graph.tl._gene_lists import as_gene_lists, check_overlap, measured_gene_sets
from scvi_graph.tl._markers import markers
from scvi_graph.tl._tables import GeneSets, read_gene_sets

_COSG_FILTER: dict[str, Any] = {"min_pct": 0.1, "min_log2_fold_change": 0.25}
_MAX_P_VALUE = 0.01
_COLUMNS = ["group", "cell_type", "overlap", "p_value", "genes", "runner_up", "runner_up_overlap"]


@with_shared_parameters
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
    """Give each cluster the reference type that accounts for most of its markers.

    Among the cluster's best COSG markers the k-th weighs 1/k, so that lists of any length compete. Only genes that
    both sides measured count. A type fits if its overlap reaches `min_overlap` and is unlikely by chance
    (hypergeometric p <= 0.01). A cluster that no type fits is `"unknown"`.

    Parameters
    ----------
    reference
        Labelled raw counts, whose markers are found in the same way, or each type's markers in any form
        that :func:`read_gene_sets` takes, such as a table with the columns `cell_type` and `gene`.
    label_key
        Column of `reference.obs` with the types.
    n_genes
        Number of markers of each cluster, and of each type of a labelled reference.
    min_overlap
        Smallest overlap that names a cluster. It is the share of the type's genes among the cluster's markers or,
        if larger, the weighted share of those markers that are on the type's list.
    reference_layer
        Layer of `reference` with raw counts; `X` by default.

    Returns
    -------
    A row for each cluster: `group`, `cell_type`, `overlap`, `p_value`, the shared `genes`, and the
    `runner_up` that also fits, with its `runner_up_overlap`.
    """
    check_range("n_genes", n_genes, 1)
    check_range("min_overlap", min_overlap, 0, 1)
    genes = GeneNames.of(adata.var)
    measured = set(genes.shown)
    if isinstance(reference, AnnData):
        theirs = GeneNames.of(reference.var)
        places, _ = theirs.match(genes)
        names = dict(zip(theirs.shown[places >= 0], genes.shown[places[places >= 0]], strict=True))
        if not names:
            check_overlap(measured, theirs.shown, "reference")
        best = _best_markers(reference, label_key, list(names), n_genes, reference_layer)
        measured, reference = set(names.values()), {kind: [names[gene] for gene in best[kind]] for kind in best}
        if not reference:
            raise ValueError(f"No type in reference.obs[{label_key!r}] has markers. It needs two or more that differ.")
    else:
        reference = read_gene_sets(reference, adata)
    types = measured_gene_sets(reference, measured, 1, len(measured))
    found = _best_markers(adata, groupby, measured, n_genes, layer)
    means = mean_profiles(adata, groupby, layer).loc[:, ~genes.shown.duplicated()]

    rows = []
    for group, mean in means.iterrows():
        own = found.get(group, [])
        # COSG ranks a hormone low, because it leaks into every droplet, yet published lists rest on such genes.
        orders = own, list(mean[own].sort_values(ascending=False).index)
        matches = [_match(orders, name, genes, len(measured)) for name, genes in types.items()]
        fits = [match for match in matches if match["overlap"] >= min_overlap and match["p_value"] <= _MAX_P_VALUE]
        ranked = sorted(fits, key=lambda match: (-match["share"], match["p_value"]))
        row = {"group": group, "cell_type": "unknown", "genes": "", "runner_up": ""} | (ranked[0] if ranked else {})
        if len(ranked) > 1:
            row |= {"runner_up": ranked[1]["cell_type"], "runner_up_overlap": ranked[1]["overlap"]}
        rows.append(row)
    return pd.DataFrame(rows, columns=_COLUMNS)


def _match(orders: tuple[list[str], list[str]], name: str, genes: list[str], n_measured: int) -> dict[str, Any]:
    """Find a type's genes among a cluster's markers, which are ordered by specificity and by abundance."""
    listed = set(genes)
    if not (shared := [gene for gene in orders[0] if gene in listed]):
        return {"overlap": 0, "p_value": 1}
    weights = 1 / np.arange(1, len(orders[0]) + 1)
    places = np.array([[place for place, gene in enumerate(order) if gene in listed] for order in orders])
    shares = weights[places].sum(axis=1) / weights.sum()
    # Each cut of the markers after a hit is a test. Bonferroni's bound shares the error among them, again as 1/k.
    hits = np.arange(len(shared))
    tails = stats.hypergeom.sf(hits, n_measured, len(genes), places + 1) / weights[hits]
    p_value = tails.min() * len(orders) * weights[: len(genes)].sum()
    overlap = max(*shares, len(shared) / len(genes))
    return {"cell_type": name, "share": shares[0], "overlap": overlap, "p_value": p_value, "genes": ";".join(shared)}


def _best_markers(
    adata: AnnData, groupby: str, genes: Collection[str], n_genes: int, layer: str | None
) -> dict[str, list[str]]:
    table = markers(adata, groupby, method="cosg", layer=layer, **_COSG_FILTER)
    return as_gene_lists(table[table["gene"].isin(genes)], n_genes)
