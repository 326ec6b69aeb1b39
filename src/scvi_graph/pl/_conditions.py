"""What differs between conditions."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from scvi_graph.pl._canvas import add_legend, get_axes, get_row_axes, legend_width, literal, literals, palette
from scvi_graph.pl._grids import check_columns, empty_plot, rows_of_group
from scvi_graph.tl._arguments import check_range, get_groups
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.tl._gene_lists import get_calls

_HIGHER, _LOWER, _UNCHANGED = "#c2453d", "#35618f", "#bdbdbd"


@with_shared_parameters
def volcano(table: pd.DataFrame, group: str | None = None, *, n_genes: int = 10, ax: Axes | None = None) -> Figure:
    """Draw each gene's fold change against its p-value in one group, with the called genes in colour.

    Parameters
    ----------
    table
        The result of `tl.compare_expression`.
    group
        The group to show; by default the one with the most called genes.
    n_genes
        Most called genes to name, strongest evidence first. A name that would cover another is left out.
    """
    check_range("n_genes", n_genes, 0)
    table = _with_directions(table)
    if str(group) in table.attrs.get("skipped", {}) or table.empty:
        return empty_plot(ax, "Not tested")
    group = table["direction"].abs().groupby(table["group"], sort=False).sum().idxmax() if group is None else group
    rows = rows_of_group(table, group).dropna(subset="p_value").sort_values("p_value", kind="stable")
    x, y = rows["log2_fold_change"].to_numpy(), -np.log10(np.maximum(rows["p_value"].to_numpy(), np.finfo(float).tiny))
    figure, ax = get_axes(ax, (5, 4.4))
    ax.scatter(x, y, c=np.array([_UNCHANGED, _HIGHER, _LOWER])[rows["direction"]], s=12, lw=0, rasterized=True)
    limit = 1.3 * np.abs(x).max(initial=1)
    ax.set(xlim=(-limit, limit), xlabel=f"log2 fold change, {_contrast(table)}", ylabel="-log10 p-value")
    ax.set(title=literal(group), ylim=(0, 1.08 * y.max(initial=1)))
    boxes: list[Bbox] = []
    for row in np.flatnonzero(rows["direction"])[:n_genes]:
        side = 1 if x[row] > 0 else -1
        name = ax.annotate(literal(rows["gene"].iloc[row]), (x[row], y[row]), (4 * side, 0), textcoords="offset points")
        name.set(ha="left" if side > 0 else "right", va="center", fontsize="small")
        if (box := name.get_window_extent()).count_overlaps(boxes):
            name.remove()
        else:
            boxes.append(box)
    return figure


@with_shared_parameters
def changed_genes(table: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Draw how many genes are called higher and lower in each group. A large group has more power to show them.

    Parameters
    ----------
    table
        The result of `tl.compare_expression`.
    """
    table = _with_directions(table)
    if table.empty:
        return empty_plot(ax, "Not tested")
    groups, skipped = list(table["group"].unique()), list(table.attrs.get("skipped", {}))
    figure, ax = get_row_axes(ax, groups + skipped, width=5)
    for direction, color in ((-1, _LOWER), (1, _HIGHER)):
        counts = table["group"][table["direction"] == direction].value_counts().reindex(groups, fill_value=0)
        bars = ax.barh(range(len(groups)), direction * counts, color=color, height=0.7)
        ax.bar_label(bars, [f"{count:,}" if count else "" for count in counts], padding=3, fontsize="small")
    for row in range(len(groups), len(groups) + len(skipped)):
        ax.text(0, row, " not tested", va="center", color="0.4", fontsize="small")
    limit = 1.2 * max(1, *np.abs(ax.dataLim.intervalx))
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, symmetric=True))
    ax.xaxis.set_major_formatter(lambda value, _: f"{abs(value):,.0f}")
    ax.set_yticks(range(len(groups + skipped)), literals(groups + skipped))
    ax.set(xlim=(-limit, limit), xlabel=f"genes lower (left) and higher (right), {_contrast(table)}")
    return figure


@with_shared_parameters
def abundance(
    adata: AnnData,
    groupby: str = "cluster",
    condition_key: str = "condition",
    sample_key: str = "sample",
    *,
    table: pd.DataFrame | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw each group's share of each sample as a dot, and the mean of each condition as a line.

    Parameters
    ----------
    table
        The result of `tl.compare_abundance`, to add the false discovery rate to the groups that it calls.
    """
    groups, conditions, names = (get_groups(adata, key) for key in (groupby, condition_key, sample_key))
    sizes = pd.DataFrame({"condition": conditions, "sample": names, "group": groups})
    sizes = sizes.groupby(list(sizes), observed=True).size().unstack(fill_value=0)[groups.categories]
    shares = sizes.div(sizes.sum(axis=1), axis=0)
    labels = dict(zip(groups.categories, literals(groups.categories), strict=True))
    if table is not None:
        check_columns(table, ["group", "fdr", "is_changed"], "tl.compare_abundance")
        called = table[table["is_changed"] & table["group"].isin(labels)].set_index("group")["fdr"]
        labels |= {group: f"{labels[group]} (FDR {fdr:.1g})" for group, fdr in called.items()}

    figure, ax = get_row_axes(ax, list(labels.values()), 5 + legend_width(conditions.categories), 2 * len(labels))
    shades, height = palette(len(conditions.categories)), 0.8 / len(conditions.categories)
    for place, (condition, shade) in enumerate(zip(conditions.categories, shades, strict=True)):
        values, rows = shares.loc[condition], np.arange(len(labels)) - 0.4 + (place + 0.5) * height
        ax.scatter(values, np.broadcast_to(rows, values.shape), color=shade, s=18, alpha=0.7, lw=0, clip_on=False)
        ax.vlines(values.mean(), rows - height / 2, rows + height / 2, color="0.2", lw=1.2)
    ax.hlines(np.arange(1, len(labels)) - 0.5, 0, 1, color="0.9", lw=0.8, transform=ax.get_yaxis_transform())
    ax.set_yticks(range(len(labels)), labels.values())
    ax.set(xlim=(0, None), xlabel="share of the sample's cells", ylabel=literal(groupby))
    add_legend(ax, conditions.categories, shades, title=condition_key)
    return figure


def _with_directions(table: pd.DataFrame) -> pd.DataFrame:
    needed = ["group", "gene", "condition", "reference", "log2_fold_change", "p_value"]
    check_columns(table, needed, "tl.compare_expression")
    if (called := get_calls(table)) is None:
        raise ValueError("The table lacks the column is_de_fdr_0.05. Pass the result of tl.compare_expression.")
    directions = np.where(table["log2_fold_change"] > 0, 1, -1) * called
    return table.assign(group=table["group"].astype(str), direction=directions)


def _contrast(table: pd.DataFrame) -> str:
    return " vs ".join(literals(table[["condition", "reference"]].iloc[0]))
