"""How the clusters relate, and how far each can be trusted."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.cluster import hierarchy

from scvi_graph.pl._canvas import INK, get_axes, get_row_axes, literal, literals, palette
from scvi_graph.tl._docs import with_shared_parameters

_GENES_SHOWN = 3
_WARNINGS = {"follows_batch": "follows batch", "follows_depth": "follows depth"}


@with_shared_parameters
def cluster_tree(
    tree: np.ndarray, summary: pd.DataFrame, splits: pd.DataFrame | None = None, *, ax: Axes | None = None
) -> Figure:
    """Draw the tree that joins the clusters, most alike first.

    Parameters
    ----------
    tree
        `model.cluster_tree()`.
    summary
        `model.cluster_summary()`, which names the leaves and gives their sizes.
    splits
        `model.cluster_tree(as_table=True)`, to write each split's evidence between its two sides: how well held-out
        cells are told apart, and the genes that are higher above (↑) and below (↓).
    """
    if len(tree) != len(summary) - 1:
        raise ValueError(f"The tree joins {len(tree) + 1} clusters, but the summary lists {len(summary)}.")
    if splits is not None and len(splits) != len(tree):
        raise ValueError(f"The tree has {len(tree)} splits, but the table lists {len(splits)}.")
    figure, ax = get_row_axes(ax, summary.index, width=4.5 if splits is None else 8.5)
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
    if splits is not None and len(splits):
        _add_evidence(ax, tree, splits, dict(zip(summary.index[leaves], rows, strict=True)))
    return figure


def _add_evidence(ax: Axes, tree: np.ndarray, splits: pd.DataFrame, rows: dict[str, int]) -> None:
    """Each split parts one pair of adjacent rows, so its text has a line to itself however large the tree is."""
    gaps, texts = [], []
    for split in splits.itertuples():
        sides = [(split.left, split.left_genes), (split.right, split.right_genes)]
        (upper, upper_genes), (_, lower_genes) = sorted(sides, key=lambda side: rows[side[0][0]])
        gaps.append(max(rows[name] for name in upper) + 0.5)
        words = [] if pd.isna(split.accuracy) else [f"{split.accuracy:.0%}"]
        for arrow, genes in (("↑", upper_genes), ("↓", lower_genes)):
            words += [f"{arrow} {', '.join(literals(genes[:_GENES_SHOWN]))}"] if genes else []
        texts.append("  ".join(words))
    ax.set_xlim(ax.get_xlim())
    ax.hlines(gaps, tree[:, 2], ax.get_xlim()[1], color="0.75", linestyle=":", linewidth=0.8)
    margin = ax.secondary_yaxis("right")
    margin.set_yticks(gaps, texts, fontsize="small")
    margin.tick_params(length=0)
    margin.spines["right"].set_visible(False)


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
