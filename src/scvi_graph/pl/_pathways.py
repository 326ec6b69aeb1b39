"""Pathways, regulators, interaction modules, communication and trends, from the tables of `tl`."""

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from scvi_graph.pl._canvas import add_legend, get_axes, legend_width, literal, literals, palette, text_width
from scvi_graph.pl._grids import (
    LARGEST_DOT,
    add_color_key,
    add_size_key,
    check_columns,
    empty_plot,
    get_grid,
    rows_of_group,
)
from scvi_graph.tl._arguments import check_choice, check_range

__all__ = ["communication", "enrichment", "modules", "trends"]

_SMALLEST_FDR = 1e-10  # Dots grow no further.
_MOST_LINES = 10
_LINE_STYLES = ["-", "--", ":", "-."]
_MODULES_PER_ROW = 3


def enrichment(
    table: pd.DataFrame, *, group: str | None = None, n_terms: int = 3, max_fdr: float = 0.05, ax: Axes | None = None
) -> Figure:
    """Show each group's best gene sets, factors or motifs across all groups.

    Colour is the score, or the log2 fold enrichment; size is the significance, where the table has one.

    Parameters
    ----------
    table
        The result of `tl.enrich`, `tl.gsea`, `tl.score_gene_sets`, `tl.tf_activity` or `tl.motif_enrichment`.
    group
        The only group to show; all by default.
    n_terms
        Number of leading terms taken from each group.
    max_fdr
        Rows with a larger false discovery rate are left out.
    ax
        Axes to draw on; new ones by default.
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
    dots = ax.scatter(
        groups.get_indexer(table["group"]),
        terms.get_indexer(table[name]),
        _dot_area(table["fdr"].to_numpy()) if "fdr" in table else LARGEST_DOT,
        values,
        cmap="RdBu_r" if values.min() < 0 else "Reds",
        norm=Normalize(-limit if values.min() < 0 else 0, limit),
        ec="0.4",
        lw=0.3,
    )
    if "fdr" in table:
        levels = {"0.05": 0.05, "1e-5": 1e-5, "≤1e-10": _SMALLEST_FDR}
        add_size_key(ax, dict(zip(levels, _dot_area(np.array(list(levels.values()))), strict=True)), "FDR")
    add_color_key(ax, dots, "log2 fold enrichment" if value == "fold_enrichment" else "Score")
    return figure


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
    ax
        Axes to draw on; new ones by default.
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
    ax
        Axes to draw on; new ones by default.
    """
    check_choice("kind", kind, ["groups", "pairs"])
    check_range("n_pairs", n_pairs, 1)
    check_columns(table, ["source", "target", "ligand", "receptor", "score", "p_value"], "tl.communication")
    table = table[table["p_value"] <= max_p_value].astype(dict.fromkeys(["source", "target"], str))
    if table.empty:
        return empty_plot(ax, "No significant communication")
    if kind == "groups":
        groups = sorted(
            {*table["source"], *table["target"]}, key=lambda name: name.zfill(9) if name.isdigit() else name
        )
        matrix = table.pivot_table("score", "source", "target", "sum").reindex(index=groups, columns=groups)
    else:
        pairs = (table["ligand"] + " → " + table["receptor"]).rename("ligand → receptor")
        routes = (table["source"] + " → " + table["target"]).rename("source → target")
        matrix = table["score"].groupby([pairs, routes]).max().unstack()
        matrix = matrix.loc[matrix.max(axis=1).nlargest(n_pairs).index]
        matrix = matrix[matrix.sum().loc[matrix.notna().any()].nlargest(n_pairs).index.sort_values()]
    figure, ax = get_grid(ax, matrix.columns, matrix.index, 0.3)
    image = ax.imshow(matrix.fillna(0), cmap="Purples", vmin=0, aspect="auto")
    ax.set(xlabel=matrix.columns.name.capitalize(), ylabel=matrix.index.name.capitalize())
    add_color_key(ax, image, "Summed score" if kind == "groups" else "Score")
    return figure


def trends(table: pd.DataFrame, *, group: str | None = None, kind: str | None = None, ax: Axes | None = None) -> Figure:
    """Show genes along pseudotime.

    Parameters
    ----------
    table
        The result of `tl.trends`.
    group
        The only lineage to show; all by default.
    kind
        `"lines"`, with bands of two standard errors, or `"heatmap"`, with each gene scaled to its own range
        and sorted by its peak. By default lines for up to ten genes and four lineages.
    ax
        Axes to draw on; new ones by default.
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


def _dot_area(fdr: np.ndarray) -> np.ndarray:
    return LARGEST_DOT * (0.1 + 0.9 * np.log(np.maximum(fdr, _SMALLEST_FDR)) / np.log(_SMALLEST_FDR))


def _draw_ring(ax: Axes, graph: nx.Graph, center: np.ndarray, color: np.ndarray) -> None:
    radius = min(0.27, 0.1 + 0.01 * len(graph))
    positions = nx.circular_layout(graph, scale=radius, center=center)
    nx.draw_networkx_edges(graph, positions, ax=ax, edge_color="0.6", width=min(1, 15 / len(graph)), alpha=0.6)
    points = np.array(list(positions.values()))
    ax.scatter(points[:, 0], points[:, 1], s=min(90, 1500 / len(graph)), color=color, zorder=2)
    for gene, position in positions.items():
        x, y = (position - center) / radius
        ax.annotate(
            literal(gene),
            position,
            (7 * x, 7 * y),
            textcoords="offset points",
            rotation=np.degrees(np.arctan2(y, x)) + (180 if x < 0 else 0),
            rotation_mode="anchor",
            ha="right" if x < 0 else "left",
            va="center",
            fontsize=min(8, 450 / len(graph)),
        )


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
    panels = {
        lineage: rows.pivot(index="gene", columns="pseudotime", values="expression")
        for lineage, rows in table.groupby("group", sort=False, observed=True)
    }
    matrix = pd.concat(panels, axis=1)
    matrix = matrix.sub(matrix.min(axis=1), axis=0)
    matrix = matrix.div(matrix.max(axis=1), axis=0).fillna(0)
    matrix = matrix.iloc[np.argsort(matrix.to_numpy().argmax(axis=1), kind="stable")]
    figure, ax = get_axes(ax, (1.8 + text_width(matrix.index) + 2.2 * len(panels), 1.8 + 0.14 * len(matrix)))
    image = ax.imshow(matrix, aspect="auto", interpolation="nearest", vmin=0, vmax=1)
    widths = np.array([panel.shape[1] for panel in panels.values()])
    edges = np.cumsum(widths) - 0.5
    ax.vlines(edges[:-1], -0.5, len(matrix) - 0.5, color="white", lw=2)
    ax.set_xticks(edges - widths / 2, literals(panels))
    ax.set_yticks(range(len(matrix)), literals(matrix.index), fontsize="small")
    ax.set_xlabel("Pseudotime, left to right in each lineage")
    add_color_key(ax, image, "Scaled expression")
    return figure
