"""The expression of marker genes, group by group."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scanpy.plotting import legacy as scanpy_plots
from scipy import sparse

from scvi_graph.pl._canvas import literal, literals, text_width
from scvi_graph.pl._grids import draw_strips, empty_plot
from scvi_graph.tl._arguments import get_groups
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.tl._expression import get_log_expression, sample_rows
from scvi_graph.tl._gene_lists import Genes, as_gene_lists

_NO_MARKERS = "No marker genes"
_CELLS_PER_VIOLIN = 500
_CELLS_PER_STRIP = 100
_LARGEST_Z_SCORE = 2.5


@with_shared_parameters
def marker_dotplot(
    adata: AnnData,
    markers_table: Genes,
    groupby: str = "cluster",
    *,
    n_genes: int = 3,
    layer: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Show each marker's mean expression as a colour, and the share of cells that express it as a size."""
    genes, blocks = _expression_by_group(adata, markers_table, groupby, n_genes, layer)
    if not genes:
        return empty_plot(ax, _NO_MARKERS)
    # scanpy would average a dense copy of all cells, so it gets one row for each group.
    means = _numbered(_relative(np.array([block.mean(axis=0) for block in blocks.values()])), np.arange(len(blocks)))
    shares = means.to_df()
    shares[:] = np.array([(block > 0).mean(axis=0) for block in blocks.values()], dtype=np.float32)
    plot = scanpy_plots.DotPlot(means, means.var_names, "group", dot_size_df=shares, vmin=0, vmax=1)
    plot.style(dot_min=0, dot_max=1, largest_dot=170).legend(colorbar_title="Relative mean")
    return _draw(plot, ax, genes, list(blocks), groupby)


@with_shared_parameters
def marker_violin(
    adata: AnnData,
    markers_table: Genes,
    groupby: str = "cluster",
    *,
    n_genes: int = 2,
    layer: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Stack violins of the markers' log expression, each gene on a scale from zero to its highest value."""
    genes, blocks = _expression_by_group(adata, markers_table, groupby, n_genes, layer)
    if not genes:
        return empty_plot(ax, _NO_MARKERS)
    shown = [block[sample_rows(np.arange(block.shape[0]), _CELLS_PER_VIOLIN)].toarray() for block in blocks.values()]
    cells = _numbered(_relative(np.vstack(shown)), np.repeat(np.arange(len(shown)), [*map(len, shown)]))
    plot = scanpy_plots.StackedViolin(cells, cells.var_names, "group", vmin=0, vmax=1)
    return _draw(plot.style(ylim=(-0.05, 1.05)).legend(title="Relative median"), ax, genes, list(blocks), groupby)


@with_shared_parameters
def marker_heatmap(
    adata: AnnData,
    markers_table: Genes,
    groupby: str = "cluster",
    *,
    n_genes: int = 5,
    layer: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Show the markers' standardised log expression in single cells.

    Every group is equally wide and shows up to 100 of its cells, so that rare groups stay visible.
    """
    genes, blocks = _expression_by_group(adata, markers_table, groupby, n_genes, layer)
    if not genes:
        return empty_plot(ax, _NO_MARKERS)
    strips = {}
    for name, block in blocks.items():
        cells = sample_rows(np.arange(block.shape[0]), _CELLS_PER_STRIP)
        stretched = cells[np.arange(_CELLS_PER_STRIP) * len(cells) // _CELLS_PER_STRIP]
        strips[name] = pd.DataFrame(block[stretched].toarray(), columns=genes, dtype=float)
    values = pd.concat(strips)
    z_scores = ((values - values.mean()) / values.std(ddof=0)).fillna(0)
    # scanpy's heatmap cannot draw on given axes.
    style = {"cmap": "RdBu_r", "vmin": -_LARGEST_Z_SCORE, "vmax": _LARGEST_Z_SCORE}
    figure, ax = draw_strips(ax, z_scores.T, 0.45, "Expression (z-score)", **style)
    ax.set_xlabel(literal(groupby))
    return figure


def _expression_by_group(
    adata: AnnData, markers_table: Genes, groupby: str, n_genes: int, layer: str | None
) -> tuple[list[str], dict[str, sparse.csr_array]]:
    groups = get_groups(adata, groupby)
    lists = as_gene_lists(markers_table, n_genes if isinstance(markers_table, pd.DataFrame | Mapping) else None)
    genes = list(dict.fromkeys(gene for names in lists.values() for gene in names))
    expression = get_log_expression(adata, layer, genes)
    return genes, {name: expression[groups.codes == code] for code, name in enumerate(groups.categories)}


def _relative(values: np.ndarray) -> np.ndarray:
    return values / np.where(values.any(axis=0), values.max(axis=0), 1)


def _numbered(values: np.ndarray, codes: np.ndarray) -> AnnData:
    """Give scanpy numbers for names, which it would typeset as mathematics or confuse with each other."""
    groups = pd.Categorical(codes).rename_categories(str)
    return AnnData(values, obs=pd.DataFrame({"group": groups}).rename(index=str))


def _draw(plot: Any, ax: Axes | None, genes: list[str], groups: list[str], groupby: str) -> Figure:
    if ax is None:
        # scanpy's grid of axes defeats matplotlib's layout engines, so the margins are set here, in inches.
        plot.width, plot.height = 2 + 0.27 * len(genes), max(2, 0.3 * len(groups))
        left, bottom = 0.6 + text_width(groups), 0.3 + text_width(genes)
        width, height = left + plot.width + 0.2, bottom + plot.height + 0.2
        margins = {"left": left / width, "right": 1 - 0.2 / width, "bottom": bottom / height, "top": 1 - 0.2 / height}
        ax = pyplot.figure(figsize=(width, height), layout="none").subplots(gridspec_kw=margins)
    figure, plot.ax = ax.figure.figure, ax
    if ax.get_subplotspec() is None:  # scanpy divides the axes' place in a grid.
        box = ax.get_position()
        ax.set_subplotspec(figure.add_gridspec(left=box.x0, right=box.x1, bottom=box.y0, top=box.y1)[0])
    main = plot.get_axes()["mainplot_ax"]
    main.set_xticklabels(literals(genes), rotation=90)
    main.set(yticklabels=literals(groups), ylabel=literal(groupby))
    return figure
