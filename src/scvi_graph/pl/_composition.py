"""What the clusters are made of: known labels, and batches."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scvi_graph.pl._canvas import add_legend, get_row_axes, legend_width, literal, literals, palette
from scvi_graph.pl._grids import draw_matrix
from scvi_graph.tl._arguments import get_groups
from scvi_graph.tl._docs import with_shared_parameters

MOST_LABELS = 200
_MOST_NUMBERED_SQUARES = 900


@with_shared_parameters
def agreement(adata: AnnData, label_key: str, cluster_key: str = "cluster", *, ax: Axes | None = None) -> Figure:
    """Draw how the cells of each known label spread over the clusters.

    Numbers count cells, and colour is their share of the label. Labels are sorted by their main cluster, so good
    agreement looks like a diagonal.

    Parameters
    ----------
    label_key
        Column of `obs` with the known labels.
    """
    table = _cross_tabulate(adata, label_key, cluster_key)
    if len(table) > MOST_LABELS:
        raise ValueError(f"{label_key!r} has {len(table)} different values. Name a column of cell types.")
    table = table.iloc[np.argsort(table.to_numpy().argmax(axis=1), kind="stable")]
    counts = table.to_numpy()
    shares = table.div(table.sum(axis=1), axis=0)
    step = max(0.32, 0.09 * len(str(counts.max())))
    figure, ax = draw_matrix(ax, shares, step, "share of the label", cmap="Blues", vmax=1)
    if counts.size <= _MOST_NUMBERED_SQUARES:
        for row, column in np.argwhere(counts).tolist():
            ink = "white" if shares.iat[row, column] > 0.55 else "black"
            ax.text(column, row, str(counts[row, column]), ha="center", va="center", color=ink, fontsize="x-small")
    return figure


@with_shared_parameters
def batch_composition(
    adata: AnnData, batch_key: str = "batch", cluster_key: str = "cluster", *, ax: Axes | None = None
) -> Figure:
    """Draw each batch's share of each cluster, above its share of all cells.

    A cluster unlike the bottom row is either a state that only some batches have, or a batch effect.
    """
    table = _cross_tabulate(adata, cluster_key, batch_key)
    counts = np.vstack([table, table.sum()])
    shares = counts / counts.sum(axis=1, keepdims=True)
    starts = shares.cumsum(axis=1) - shares
    names = [*table.index, "all cells"]
    figure, ax = get_row_axes(ax, names, width=4.5 + legend_width(table.columns), min_rows=min(table.shape[1], 12))
    shades = palette(table.shape[1])
    for row in range(len(names)):
        ax.broken_barh(np.c_[starts[row], shares[row]].tolist(), (row - 0.4, 0.8), facecolors=shades.tolist())
    ax.axhline(len(table) - 0.5, color="0.3", linewidth=0.8)
    ax.set_yticks(range(len(names)), literals(names))
    ax.set(xlim=(0, 1), xlabel="share of the cells", ylabel=literal(cluster_key))
    add_legend(ax, table.columns, shades, title=batch_key)
    return figure


def _cross_tabulate(adata: AnnData, row_key: str, column_key: str) -> pd.DataFrame:
    table = pd.crosstab(*(get_groups(adata, key, keep_marked=True) for key in (row_key, column_key)))
    return table.rename_axis(index=row_key, columns=column_key)
