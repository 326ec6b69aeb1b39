"""The expression of marker genes, group by group."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from scipy import sparse
from scipy.ndimage import gaussian_filter1d

from scvi_graph.pl._canvas import get_axes, literal, literals, text_width
from scvi_graph.pl._grids import LARGEST_DOT, add_color_key, add_size_key, empty_plot, get_grid
from scvi_graph.tl._annotations import get_groups
from scvi_graph.tl._expression import get_log_expression
from scvi_graph.tl._gene_lists import Genes, as_gene_lists
from scvi_graph.tl._metrics import sample_rows

__all__ = ["marker_dotplot", "marker_heatmap", "marker_violin"]

_NO_MARKERS = "No marker genes"
_VIOLIN_BINS = 40
_CELLS_PER_GROUP = 100
_LARGEST_Z_SCORE = 2.5


def marker_dotplot(
    adata: AnnData,
    markers_table: Genes,
    groupby: str = "cluster",
    *,
    n_genes: int = 3,
    layer: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Show each marker's mean expression as a colour, and the share of cells that express it as a size.

    Parameters
    ----------
    adata
        Raw counts.
    markers_table
        The result of `tl.markers`, a mapping from groups to genes, or a list of genes, which is shown whole.
    groupby
        Column of `obs` with the groups.
    n_genes
        Number of genes of each group in `markers_table`.
    layer
        Layer with raw counts; `X` by default.
    ax
        Axes to draw on; new ones by default.
    """
    genes, blocks = _expression_by_group(adata, markers_table, groupby, n_genes, layer)
    if not genes:
        return empty_plot(ax, _NO_MARKERS)
    figure, ax = get_grid(ax, genes, list(blocks), 0.24)
    ax.set_ylabel(literal(groupby))
    shares = np.array([(block > 0).mean(axis=0) for block in blocks.values()])
    rows, columns = np.indices(shares.shape)
    dots = ax.scatter(
        columns, rows, LARGEST_DOT * shares, _relative_means(blocks), cmap="Reds", vmin=0, vmax=1, ec="0.4", lw=0.3
    )
    add_size_key(ax, {f"{share:.0%}": LARGEST_DOT * share for share in (0.25, 0.5, 1)}, "Cells that express the gene")
    add_color_key(ax, dots, "Relative mean")
    return figure


def marker_violin(
    adata: AnnData,
    markers_table: Genes,
    groupby: str = "cluster",
    *,
    n_genes: int = 2,
    layer: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Stack violins of the markers' log expression, each gene on a scale from zero to its highest value.

    Parameters
    ----------
    adata
        Raw counts.
    markers_table
        The result of `tl.markers`, a mapping from groups to genes, or a list of genes, which is shown whole.
    groupby
        Column of `obs` with the groups.
    n_genes
        Number of genes of each group in `markers_table`.
    layer
        Layer with raw counts; `X` by default.
    ax
        Axes to draw on; new ones by default.
    """
    genes, blocks = _expression_by_group(adata, markers_table, groupby, n_genes, layer)
    if not genes:
        return empty_plot(ax, _NO_MARKERS)
    figure, ax = get_grid(ax, genes, list(blocks), 0.34)
    ax.set_ylabel(literal(groupby))
    shades = ScalarMappable(Normalize(0, 1), "Blues")
    colors = shades.to_rgba(_relative_means(blocks))
    tops = np.max([block.max(axis=0).toarray().ravel() for block in blocks.values()], axis=0)
    heights = np.linspace(0.45, -0.45, _VIOLIN_BINS)
    for row, block in enumerate(blocks.values()):
        by_gene = block.tocsc()
        for column, top in enumerate(tops):
            # A smoothed histogram takes any number of cells, and values that are all the same.
            counts, _ = np.histogram(by_gene[:, [column]].toarray(), _VIOLIN_BINS, (0, top or 1))
            density = gaussian_filter1d(counts.astype(float), 2)
            widths = 0.45 * density / density.max()
            shown = slice(*np.flatnonzero(widths > 0.005)[[0, -1]] + [0, 1])
            sides = column - widths[shown], column + widths[shown]
            ax.fill_betweenx(row + heights[shown], *sides, fc=colors[row, column], ec="0.3", lw=0.4)
    add_color_key(ax, shades, "Relative mean")
    return figure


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

    Parameters
    ----------
    adata
        Raw counts.
    markers_table
        The result of `tl.markers`, a mapping from groups to genes, or a list of genes, which is shown whole.
    groupby
        Column of `obs` with the groups.
    n_genes
        Number of genes of each group in `markers_table`.
    layer
        Layer with raw counts; `X` by default.
    ax
        Axes to draw on; new ones by default.
    """
    genes, blocks = _expression_by_group(adata, markers_table, groupby, n_genes, layer)
    if not genes:
        return empty_plot(ax, _NO_MARKERS)
    strips = []
    for block in blocks.values():
        cells = sample_rows(block.shape[0], _CELLS_PER_GROUP)
        strips.append(block[cells[np.arange(_CELLS_PER_GROUP) * len(cells) // _CELLS_PER_GROUP]].toarray())
    values = np.vstack(strips)
    z_scores = (values - values.mean(axis=0)) / np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)

    size = 2.5 + text_width(genes) + 0.45 * len(blocks), 1.5 + text_width(blocks) + 0.14 * len(genes)
    figure, ax = get_axes(ax, size)
    extent = (-0.5, len(blocks) - 0.5, len(genes) - 0.5, -0.5)
    image = ax.imshow(
        z_scores.T, "RdBu_r", Normalize(-_LARGEST_Z_SCORE, _LARGEST_Z_SCORE), aspect="auto", extent=extent
    )
    image.set_interpolation("nearest")
    ax.vlines(np.arange(1, len(blocks)) - 0.5, *extent[2:], color="black", lw=0.6)
    ax.set_xticks(range(len(blocks)), literals(blocks), rotation=90 if text_width(blocks) > 0.4 else 0)
    ax.set_yticks(range(len(genes)), literals(genes), fontsize="small")
    ax.set_xlabel(literal(groupby))
    add_color_key(ax, image, "Expression (z-score)")
    return figure


def _expression_by_group(
    adata: AnnData, markers_table: Genes, groupby: str, n_genes: int, layer: str | None
) -> tuple[list[str], dict[str, sparse.csr_array]]:
    groups = get_groups(adata, groupby)
    lists = as_gene_lists(markers_table, n_genes if isinstance(markers_table, pd.DataFrame | Mapping) else None)
    genes = list(dict.fromkeys(gene for names in lists.values() for gene in names))
    if not genes:
        return genes, {}
    expression = get_log_expression(adata, genes, layer)
    return genes, {name: expression[groups.codes == code] for code, name in enumerate(groups.categories)}


def _relative_means(blocks: dict[str, sparse.csr_array]) -> np.ndarray:
    means = np.array([block.mean(axis=0) for block in blocks.values()])
    return means / np.where(means.any(axis=0), means.max(axis=0), 1)
