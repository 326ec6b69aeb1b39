"""How the clusters relate, and how far each can be trusted."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.cluster import hierarchy

from scvi_graph.pl._canvas import INK, get_axes, get_row_axes, literal, literals, palette
from scvi_graph.tl._docs import with_shared_parameters

_WARNINGS = {"follows_batch": "follows batch", "follows_depth": "follows depth"}


@with_shared_parameters
def cluster_tree(tree: np.ndarray, summary: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Draw the tree that joins the clusters, most alike first.

    Parameters
    ----------
    tree
        `model.cluster_tree()`.
    summary
        `model.cluster_summary()`, which names the leaves and gives their sizes.
    """
    if len(tree) != len(summary) - 1:
        raise ValueError(f"The tree joins {len(tree) + 1} clusters, but the summary lists {len(summary)}.")
    figure, ax = get_row_axes(ax, summary.index, width=4.5)
    leaves = [0]
    if len(tree):
        drawing = hierarchy.dendrogram(tree, no_plot=True)
        leaves = drawing["leaves"]
        for rows, heights in zip(drawing["icoord"], drawing["dcoord"], strict=True):
            ax.plot(heights, (np.array(rows) - 5) / 10, color="0.3", linewidth=1.2)  # SciPy puts leaves at 5, 15, ...
    else:
        ax.set_xlim(-0.05, 1)
    rows = np.arange(len(leaves))
    ax.scatter(np.zeros(len(rows)), rows, c=palette(len(rows))[leaves], s=60, zorder=3)
    names = [f"{literal(name)} ({size:,})" for name, size in summary["n_cells"].iloc[leaves].items()]
    ax.set_yticks(rows, names)
    ax.set(xlabel="separation at which clusters join", ylabel="cluster (cells)")
    return figure


@with_shared_parameters
def stability(summary: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Draw each cluster's stability, and mark the clusters that follow batch or sequencing depth.

    Parameters
    ----------
    summary
        `model.cluster_summary()`.
    """
    figure, ax = get_row_axes(ax, summary.index, width=4.5)
    values = summary["stability"].to_numpy(dtype=float)
    bars = ax.barh(np.arange(len(summary)), np.nan_to_num(values), color=palette(len(summary)), height=0.7)
    notes = [[text for key, text in _WARNINGS.items() if cluster[key]] for _, cluster in summary.iterrows()]
    labels = [", ".join([f"{value:.2f}", *note]) for value, note in zip(values, notes, strict=True)]
    ax.bar_label(bars, labels, padding=3, fontsize="small")
    ax.set_yticks(np.arange(len(summary)), literals(summary.index))
    ax.set(xlim=(0, 1), xlabel="stability", ylabel="cluster")
    return figure


@with_shared_parameters
def cluster_levels(levels: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Draw how well the clusters separate at each number of clusters, and mark the number chosen.

    Parameters
    ----------
    levels
        `model.cluster_levels()`.
    """
    figure, ax = get_axes(ax, (4.5, 3))
    ax.plot(levels.index, levels["separation"].to_numpy(dtype=float), marker="o", markersize=4, color=INK)
    for n_clusters in levels.index[levels["chosen"]]:
        ax.axvline(n_clusters, color="0.4", linestyle="--", linewidth=1)
        ax.set_title(f"{n_clusters} chosen")
        ax.set_xlim(0, min(len(levels), 2 * n_clusters + 10) + 1)  # The finest levels are many, and alike.
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="number of clusters", ylabel="separation")
    return figure
