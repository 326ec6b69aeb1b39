"""What the clusters are made of: known labels, and batches."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scvi_graph.pl._canvas import add_legend, get_row_axes, legend_width, literal, literals, palette, text_width
from scvi_graph.tl._annotations import get_groups

__all__ = ["MOST_LABELS", "agreement", "batch_composition"]

MOST_LABELS = 200
_MOST_NUMBERED_SQUARES = 900


def agreement(adata: AnnData, label_key: str, cluster_key: str = "cluster", *, ax: Axes | None = None) -> Figure:
    """Draw how the cells of each known label spread over the clusters.

    Numbers count cells, and colour is their share of the label. Labels are sorted by their main cluster, so good
    agreement looks like a diagonal.

    Parameters
    ----------
    adata
        Cells with their clusters and labels.
    label_key
        Column of ``obs`` with the known labels.
    cluster_key
        Column of ``obs`` with the clusters.
    ax
        Axes to draw on; a new figure by default.

    Returns
    -------
    The figure.
    """
    table = _cross_tabulate(adata, label_key, cluster_key)
    if len(table) > MOST_LABELS:
        raise ValueError(f"{label_key!r} has {len(table)} different values. Name a column of cell types.")
    table = table.iloc[np.argsort(table.to_numpy().argmax(axis=1), kind="stable")]
    counts = table.to_numpy()
    shares = counts / counts.sum(axis=1, keepdims=True)
    column_width = max(0.32, 0.09 * len(str(counts.max())))
    figure, ax = get_row_axes(ax, table.index, width=1.6 + column_width * max(table.shape[1], 3))
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    if counts.size <= _MOST_NUMBERED_SQUARES:
        for row, column in np.argwhere(counts).tolist():
            ink = "white" if shares[row, column] > 0.55 else "black"
            ax.text(column, row, str(counts[row, column]), ha="center", va="center", color=ink, fontsize="x-small")
    ax.set_xticks(range(table.shape[1]), literals(table.columns), rotation=90 * (text_width(table.columns) > 0.3))
    ax.set_yticks(range(len(table)), literals(table.index))
    ax.set(xlabel=literal(cluster_key), ylabel=literal(label_key))
    figure.colorbar(image, ax=ax, label="share of the label")
    return figure


def batch_composition(
    adata: AnnData, batch_key: str = "batch", cluster_key: str = "cluster", *, ax: Axes | None = None
) -> Figure:
    """Draw each batch's share of each cluster, above its share of all cells.

    A cluster unlike the bottom row is either a state that only some batches have, or a batch effect.

    Parameters
    ----------
    adata
        Cells with their clusters and batches.
    batch_key
        Column of ``obs`` with the batches.
    cluster_key
        Column of ``obs`` with the clusters.
    ax
        Axes to draw on; a new figure by default.

    Returns
    -------
    The figure.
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
    return pd.crosstab(get_groups(adata, row_key), get_groups(adata, column_key))
