"""Propose a name for each cluster, from lists of markers and from the labels that a reference gave its cells."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scvi_graph import tl
from scvi_graph.data import UNASSIGNED

_GENES_CITED = 8


def from_markers(adata: AnnData, marker_lists: dict[str, list[str]], layer: str | None) -> pd.DataFrame:
    """Name each cluster after the list that accounts for its markers, if one does."""
    rows = []
    for match in tl.annotate(adata, marker_lists, layer=layer).itertuples():
        if not match.genes:
            rows.append((match.group, "", "No list of markers fits."))
            continue
        genes = ", ".join(match.genes.split(";")[:_GENES_CITED])
        evidence = f"Markers of {match.cell_type}: {genes} (overlap {match.overlap:.2f}, p = {match.p_value:.1g})."
        rows.append(
            (match.group, match.cell_type, evidence + f" Next best: {match.runner_up}." * bool(match.runner_up))
        )
    return pd.DataFrame(rows, columns=["cluster", "name", "evidence"])


def from_reference(clusters: pd.Series, labels: pd.Series) -> pd.DataFrame:
    """Name each cluster after the label that most of its cells got, if there is one."""
    # As a proposed name, a bare number would be taken for one of the new clusters.
    labels = labels.astype(str).str.replace(r"^([\d.]+)$", r"reference \1", regex=True)
    rows = []
    for cluster, sizes in pd.crosstab(np.asarray(clusters), np.asarray(labels)).iterrows():
        shares = sizes[sizes > 0].nlargest(2) / sizes.sum()
        name = shares.index[0] if shares.iloc[0] > 0.5 and shares.index[0] != UNASSIGNED else ""
        calls = " and ".join(f"{share:.0%} {label}" for label, share in shares.items())
        rows.append((cluster, name, f"The reference calls its cells {calls}."))
    return pd.DataFrame(rows, columns=["cluster", "name", "evidence"])


def combine(proposals: list[pd.DataFrame], clusters: pd.Series) -> pd.DataFrame:
    """Give each cluster the first name that was proposed for it, and all the evidence."""
    groups = pd.concat(proposals).groupby("cluster")
    table = groups.agg({"name": lambda names: next(filter(None, names), ""), "evidence": " ".join})
    return table.reindex(pd.Index(clusters.astype(str), name="cluster"), fill_value="").reset_index()
