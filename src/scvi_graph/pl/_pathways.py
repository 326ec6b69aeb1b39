"""Pathways, regulators, interaction modules, communication and trends, from the tables of `tl`."""

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from scvi_graph.pl._canvas import LEGEND, add_legend, get_axes, legend_width, literal, palette
from scvi_graph.pl._grids import (
    add_color_key,
    check_columns,
    draw_matrix,
    draw_strips,
    empty_plot,
    get_grid,
    rows_of_group,
)
from scvi_graph.tl._arguments import check_choice, check_range
from scvi_graph.tl._docs import with_shared_parameters

_LARGEST_DOT = 170
_SMALLEST_FDR = 1e-10  # Dots grow no further.
_FDR_KEYS = {"0.05": 0.05, "1e-5": 1e-5, "≤1e-10": _SMALLEST_FDR}
_MOST_LINES = 10
_LINE_STYLES = ["-", "--", ":", "-."]
_MODULES_PER_ROW = 3


@with_shared_parameters
def enrichment(
    table: pd.DataFrame, *, group: str | None = None, n_terms: int = 3, max_fdr: float = 0.05, ax: Axes | None = None
) -> Figure:
    """Show each group's best gene sets, factors or motifs across all groups.

    Colour is the score, or the log2 fold enrichment; size is the significance, where the table has one.

    Parameters
    ----------
    table
        The result of `tl.enrich`, `tl.gsea`, `tl.score_gene_sets`, `tl.tf_activity` or `tl.motif_enrichment`.
    n_terms
        Number of leading terms taken from each group.
    max_fdr
        Rows with a larger false discovery rate are left out.
    """
    check_range("n_terms", n_terms, 1)
    name = next((name for name in ("term", "tf", "motif") if name in table), "term")
    value = "fold_enrichment" if "fold_enrichment" in table else "score"
    check_columns(table, ["group", name, value], "tl.enrich, tl.gsea or tl.tf_activity")
    table = rows_of_group(table, group)
    groups = pd.Index(table["group"].unique())
    table = table[table["fdr"] <= max_fdr] if "fdr" in table else table
    if table.empty:
        return empty_plot(ax, "Nothing is enriched")
    terms = pd.Index(table.groupby("group", sort=False, observed=True).head(n_terms)[name].unique())
    table = table[table[name].isin(terms)]

    figure, ax = get_grid(ax, groups, terms, 0.36)
    values = np.log2(table[value]) if value == "fold_enrichment" else table[value]
    limit = values.abs().max()
    shades, lowest = ("RdBu_r", -limit) if values.min() < 0 else ("Reds", 0)
    x, y = groups.get_indexer(table["group"]), terms.get_indexer(table[name])
    areas = _dot_area(table.get("fdr", 0))
    dots = ax.scatter(x, y, areas, values, cmap=shades, vmin=lowest, vmax=limit, ec="0.4", lw=0.3)
    if "fdr" in table:
        keys = [Line2D([], [], marker="o", ls="", color="0.5", ms=_dot_area(fdr) ** 0.5) for fdr in _FDR_KEYS.values()]
        ax.legend(keys, _FDR_KEYS, title="FDR", loc="lower right", bbox_to_anchor=(1, 1), ncols=len(keys), **LEGEND)
    add_color_key(ax, dots, "log2 fold enrichment" if value == "fold_enrichment" else "Score")
    return figure


@with_shared_parameters
def modules(table: pd.DataFrame, *, group: str | None = None, n_modules: int = 3, ax: Axes | None = None) -> Figure:
    """Draw the best interaction modules, each as a ring of genes with their links.

    Parameters
    ----------
    table
        The result of `tl.modules`.
    group
        The group whose modules are drawn; by default the best modules of all groups.
    n_modules
        Number of modules.
    """
    check_range("n_modules", n_modules, 1)
    check_columns(table, ["group", "module", "score", "gene", "partners"], "tl.modules")
    table = rows_of_group(table, group).sort_values("score", ascending=False, kind="stable")
    best = list(table.groupby(["group", "module"], sort=False, observed=True))[:n_modules]
    if not best:
        return empty_plot(ax, "No modules")
    n_rows, n_columns = -(-len(best) // _MODULES_PER_ROW), min(len(best), _MODULES_PER_ROW)
    figure, ax = get_axes(ax, (3.8 * n_columns, 3.8 * n_rows))
    for place, (((owner, number), rows), color) in enumerate(zip(best, palette(len(best)), strict=True)):
        center = np.array([place % n_columns, -(place // n_columns)])
        graph = nx.Graph(dict(zip(rows["gene"], rows["partners"].str.split(";"), strict=True)))
        _draw_ring(ax, graph, center, color)
        title = literal(f"{owner}: module {number}") + f" (score {rows['score'].iloc[0]:.1f})"
        ax.text(float(center[0]), center[1] + 0.48, title, ha="center", va="bottom")
    ax.set(xlim=(-0.5, n_columns - 0.5), ylim=(0.5 - n_rows, 0.55), aspect="equal")
    ax.set_axis_off()
    return figure


@with_shared_parameters
def communication(
    table: pd.DataFrame, *, kind: str = "groups", n_pairs: int = 20, max_p_value: float = 0.05, ax: Axes | None = None
) -> Figure:
    """Show who signals to whom, or through which ligands and receptors.

    Parameters
    ----------
    table
        The result of `tl.communication`; filter its rows to follow one pathway.
    kind
        `"groups"` sums the scores from each source to each target. `"pairs"` shows the leading ligand-receptor
        pairs on the routes where they are strongest.
    n_pairs
        Number of ligand-receptor pairs, and of routes, for `"pairs"`.
    max_p_value
        Rows with a larger p-value are left out.
    """
    check_choice("kind", kind, ["groups", "pairs"])
    check_range("n_pairs", n_pairs, 1)
    check_columns(table, ["source", "target", "ligand", "receptor", "score", "p_value"], "tl.communication")
    table = table[table["p_value"] <= max_p_value].astype(dict.fromkeys(["source", "target"], str))
    if table.empty:
        return empty_plot(ax, "No significant communication")
    if kind == "groups":
        groups = sorted({*table["source"], *table["target"]}, key=lambda name: name.zfill(9 * name.isdigit()))
        matrix = table.pivot_table("score", "source", "target", "sum").reindex(index=groups, columns=groups)
    else:
        pairs = (table["ligand"] + " → " + table["receptor"]).rename("ligand → receptor")
        routes = (table["source"] + " → " + table["target"]).rename("source → target")
        matrix = table["score"].groupby([pairs, routes]).max().unstack()
        matrix = matrix.loc[matrix.max(axis=1).nlargest(n_pairs).index]
        matrix = matrix[matrix.sum().loc[matrix.notna().any()].nlargest(n_pairs).index.sort_values()]
    return draw_matrix(ax, matrix.fillna(0), 0.3, "Summed score" if kind == "groups" else "Score", cmap="Purples")[0]


@with_shared_parameters
def trends(table: pd.DataFrame, *, group: str | None = None, kind: str | None = None, ax: Axes | None = None) -> Figure:
    """Show genes along pseudotime.

    Parameters
    ----------
    table
        The result of `tl.trends`.
    kind
        `"lines"`, with bands of two standard errors, or `"heatmap"`, with each gene scaled to its own range
        and sorted by its peak. By default lines for up to ten genes and four lineages.
    """
    check_columns(table, ["group", "gene", "pseudotime", "expression", "standard_error"], "tl.trends")
    table = rows_of_group(table, group)
    if table.empty:
        return empty_plot(ax, "No trends")
    if kind is None:
        few = table["gene"].nunique() <= _MOST_LINES and table["group"].nunique() <= len(_LINE_STYLES)
        kind = "lines" if few else "heatmap"
    check_choice("kind", kind, ["lines", "heatmap"])
    return _trend_lines(table, ax) if kind == "lines" else _trend_heatmap(table, ax)


def _dot_area(fdr: pd.Series | float) -> np.ndarray:
    return _LARGEST_DOT * (0.1 + 0.9 * np.log(np.maximum(fdr, _SMALLEST_FDR)) / np.log(_SMALLEST_FDR))


def _draw_ring(ax: Axes, graph: nx.Graph, center: np.ndarray, color: np.ndarray) -> None:
    radius = min(0.27, 0.1 + 0.01 * len(graph))
    positions = nx.circular_layout(graph, scale=radius, center=center)
    nx.draw_networkx_edges(graph, positions, ax=ax, edge_color="0.6", width=min(1, 15 / len(graph)), alpha=0.6)
    nx.draw_networkx_nodes(graph, positions, ax=ax, node_size=min(90, 1500 / len(graph)), node_color=[color])
    for gene, position in positions.items():
        x, y = (position - center) / radius
        name = ax.annotate(literal(gene), position, (7 * x, 7 * y), textcoords="offset points", va="center")
        name.set(rotation=np.degrees(np.arctan2(y, x)) + (180 if x < 0 else 0), rotation_mode="anchor")
        name.set(ha="right" if x < 0 else "left", fontsize=min(8, 450 / len(graph)))


def _trend_lines(table: pd.DataFrame, ax: Axes | None) -> Figure:
    genes, lineages = list(table["gene"].unique()), list(table["group"].unique())
    styles = {name: _LINE_STYLES[place % len(_LINE_STYLES)] for place, name in enumerate(lineages)}
    names = genes + (lineages if len(lineages) > 1 else [])
    colors = np.vstack([palette(len(genes)), np.zeros((len(names) - len(genes), 3))])
    figure, ax = get_axes(ax, (5 + legend_width(names), 3.6))
    for (lineage, gene), rows in table.groupby(["group", "gene"], sort=False, observed=True):
        time, mean, margin = rows["pseudotime"], rows["expression"], 2 * rows["standard_error"]
        color = colors[genes.index(gene)]
        ax.plot(time, mean, color=color, linestyle=styles[lineage])
        ax.fill_between(time, mean - margin, mean + margin, color=color, alpha=0.15, lw=0)
    ax.set(xlabel="Pseudotime", ylabel="Log expression")
    add_legend(ax, names, colors)
    if legend := ax.get_legend():
        for line, style in zip(legend.get_lines()[len(genes) :], styles.values(), strict=False):
            line.set(marker="", linestyle=style)
    return figure


def _trend_heatmap(table: pd.DataFrame, ax: Axes | None) -> Figure:
    lineages = table.groupby("group", sort=False, observed=True)
    matrix = pd.concat({name: rows.pivot_table("expression", "gene", "pseudotime") for name, rows in lineages}, axis=1)
    matrix = matrix.sub(matrix.min(axis=1), axis=0)
    matrix = matrix.div(matrix.max(axis=1), axis=0).fillna(0)
    figure, ax = draw_strips(ax, matrix.iloc[matrix.to_numpy().argmax(axis=1).argsort()], 2.2, "Scaled expression")
    ax.set_xlabel("Pseudotime, left to right in each lineage")
    return figure
