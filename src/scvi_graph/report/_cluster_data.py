"""What the report says of each cluster, and of each split of the tree."""

import json
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy

from scvi_graph.report._analysis import ANTIBODY, Results, called_genes, samples_of
from scvi_graph.report._cell_data import antibody_title, shades
from scvi_graph.report._quality import KEPT, quality_of

_MOST_LISTED = 12
_UNSTABLE_BELOW = 0.5
_CAUTIONS = {
    "is_unstable": "Unstable: other samples of the cells are cut differently.",
    "follows_batch": "Follows batch: it may be technical.",
    "follows_depth": "Follows sequencing depth: it may be technical.",
}


def describe_clusters(results: Results) -> list[dict[str, Any]]:
    """Give each cluster's row of `clusters.csv`, with the best of what the other tables say of it."""
    tables = results.tables
    markers = tables["markers"].filter(["group", "gene", "log2_fold_change", "pct_in", "pct_out"])
    is_antibody = tables["markers"].get("feature_type", pd.Series("", markers.index)) == ANTIBODY
    lists = {
        "markers": markers[~is_antibody],
        "antibodies": markers[is_antibody].assign(gene=markers["gene"].map(antibody_title)),
        "samples": _sample_shares(tables["cells"]),
    }
    if "proposed_names" in tables:
        lists["proposals"] = tables["proposed_names"].rename(columns={"cluster": "group"})
    if "changed_genes" in tables:
        lists["changed_genes"] = called_genes(tables["changed_genes"])[["group", "gene", "log2_fold_change", "fdr"]]
        lists["changed_sizes"] = tables["changed_sizes"]
    by_cluster = {name: _first_by_group(table) for name, table in lists.items()}

    summary = tables["clusters"].loc[:, ~tables["clusters"].columns.str.startswith("batch:")]
    clusters = records(summary.assign(is_unstable=summary.get("stability", 1) < _UNSTABLE_BELOW))
    for cluster, color in zip(clusters, shades(len(clusters)), strict=True):
        cluster |= {name: rows.get(cluster["cluster"], []) for name, rows in by_cluster.items()}
        cluster |= {"color": color, "cautions": [text for key, text in _CAUTIONS.items() if cluster.get(key)]}
    return clusters


def describe_tree(results: Results) -> dict[str, Any] | None:
    """Give the places of the leaves and then of the splits, with each split's children and evidence."""
    if results.is_query or not len(splits := results.tables["splits"]):
        return None
    linkage = results.model.cluster_tree(level=results.level)
    children = linkage[:, :2].astype(int).tolist()
    rows = np.argsort(hierarchy.leaves_list(linkage)).tolist()
    # Even steps, as a few deep splits would squeeze all others against the leaves.
    steps = [0] * len(rows)
    for first, second in children:
        rows.append((rows[first] + rows[second]) / 2)
        steps.append(max(steps[first], steps[second]) + 1)
    return {"rows": rows, "steps": steps, "children": children, "splits": records(splits)}


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Give a table's rows as plain values, with `None` for what is missing or infinite."""
    return json.loads(table.to_json(orient="records", double_precision=15))


def _first_by_group(table: pd.DataFrame) -> dict[str, list[dict[str, Any]]]:
    grouped: dict[str, list[dict[str, Any]]] = {}
    for row in records(table.groupby("group", observed=True).head(_MOST_LISTED)):
        grouped.setdefault(row.pop("group"), []).append(row)
    return grouped


def _sample_shares(cells: pd.DataFrame) -> pd.DataFrame:
    if (samples := samples_of(cells)) is None:
        return pd.DataFrame({"group": []})
    kept = pd.DataFrame({"group": cells["cluster"], "sample": samples})[quality_of(cells) == KEPT]
    table = kept.groupby(["group", "sample"], observed=True).size().rename("n_cells").reset_index()
    for name, key in (("of_cluster", "group"), ("of_sample", "sample")):
        table[name] = table["n_cells"] / table.groupby(key, observed=True)["n_cells"].transform("sum")
    return table.sort_values("n_cells", ascending=False, kind="stable")
