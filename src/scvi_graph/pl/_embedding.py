"""Cells as dots."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colors, patheffects
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from scvi_graph.data import get_counts
from scvi_graph.pl._canvas import MISSING, add_legend, get_axes, get_panels, legend_width, literal, palette
from scvi_graph.pl._layout import layout, sample_cells
from scvi_graph.tl._annotations import get_embedding
from scvi_graph.tl._arguments import check_choice, check_range
from scvi_graph.tl._expression import log_normalize

__all__ = ["embedding", "snapshots"]

_MOST_DOTS = 50_000  # More only cover each other.
_TINY_GROUP = 0.05  # of the picture's width and height. Its name would hide such a group, and goes above it.


def embedding(
    adata: AnnData,
    color: str | None = "cluster",
    *,
    use_rep: str = "X_scvi_graph",
    layer: str | None = None,
    legend_loc: str = "right margin",
    ax: Axes | None = None,
) -> Figure:
    """Draw the cells in two dimensions, coloured by a column or a gene.

    Parameters
    ----------
    adata
        Cells with their embedding. It is not changed. Of more than 50,000 cells, a sample is drawn.
    color
        A column of ``obs``, a gene, or `None`. Missing values are grey. Categories take their colours from
        ``uns[f"{color}_colors"]`` if scanpy left them there.
    use_rep
        Entry of ``obsm``. Two columns, such as a UMAP, are drawn as they are; more go through :func:`layout`.
    layer
        Layer with the raw counts of a gene in `color`; ``X`` by default. They are shown log-normalised.
    legend_loc
        Where categories are named: ``"right margin"``, ``"on data"`` or ``"none"``.
    ax
        Axes to draw on; a new figure by default.

    Returns
    -------
    The figure.
    """
    check_choice("legend_loc", legend_loc, ["right margin", "on data", "none"])
    values = _color_values(adata, color, layer)
    points = get_embedding(adata, use_rep)
    if points.shape[1] != 2:
        points = layout(points, adata.obs.get("cluster"))  # Not by `color`: every colouring gets the same layout.
    shown = sample_cells(len(points), _MOST_DOTS, values if isinstance(values, pd.Categorical) else None, seed=0)

    if not isinstance(values, pd.Categorical):
        figure, ax = get_axes(ax, (5.2, 4.4))
        shades = _scatter(ax, points[shown], values[shown])
        figure.colorbar(shades, ax=ax, shrink=0.6, label="" if color in adata.obs else "log(1 + counts per 10,000)")
    else:
        margin = legend_width(values.categories) if legend_loc == "right margin" else 0
        figure, ax = get_axes(ax, (4.4 + margin, 4.4))
        _draw_groups(ax, points[shown], values[shown], legend_loc, adata.uns.get(f"{color}_colors"))
    ax.set_title(literal(color or ""))
    return figure


def snapshots(
    snapshots: Mapping[int, np.ndarray],
    labels: ArrayLike | None = None,
    *,
    n_panels: int = 4,
    max_cells: int = 1000,
    ax: Sequence[Axes] | None = None,
) -> Figure:
    """Show the embedding taking shape during training.

    Parameters
    ----------
    snapshots
        ``model.snapshots``, after ``model.train(snapshot_every=...)``.
    labels
        A category for each cell, such as ``model.predict()``.
    n_panels
        Most epochs to show. They are evenly spaced, and end with the last.
    max_cells
        Most cells to draw. Every panel shows the same ones.
    ax
        One axes for each panel; a new figure by default.

    Returns
    -------
    The figure.
    """
    check_range("n_panels", n_panels, 1)
    if not snapshots:
        raise ValueError("There are no snapshots. Train with `model.train(snapshot_every=10)`.")
    epochs = sorted(snapshots)
    epochs = [epochs[at] for at in np.unique(np.linspace(len(epochs) - 1, 0, n_panels).round().astype(int))]
    n_cells = len(snapshots[epochs[0]])
    shown = sample_cells(n_cells, max_cells, labels, seed=0)
    groups = (_one_group(n_cells) if labels is None else pd.Categorical(labels))[shown]
    figure, panels = get_panels(ax, len(epochs), (3 + legend_width(groups.categories) / len(epochs), 3.6))
    for epoch, panel in zip(epochs, panels, strict=True):
        _draw_groups(panel, layout(snapshots[epoch][shown]), groups, "right margin" if panel is panels[-1] else "none")
        panel.set_title(f"epoch {epoch}")
    return figure


def _one_group(n_cells: int) -> pd.Categorical:
    return pd.Categorical(np.full(n_cells, "cells"))


def _color_values(adata: AnnData, color: str | None, layer: str | None) -> pd.Categorical | np.ndarray:
    if color is None:
        return _one_group(adata.n_obs)
    if color in adata.obs:
        column: pd.Series = adata.obs[color]
        is_number = pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
        return column.to_numpy(dtype=float, na_value=np.nan) if is_number else pd.Categorical(column)
    genes = np.flatnonzero(adata.var_names == color)
    if len(genes) != 1:
        raise ValueError(
            f"`color={color!r}` must name a column of adata.obs ({list(adata.obs)}) or one gene, not {len(genes)}."
        )
    counts = get_counts(adata, layer)
    return log_normalize(counts.take(genes=genes), counts.totals).toarray().ravel()


def _draw_groups(
    ax: Axes, points: np.ndarray, groups: pd.Categorical, legend_loc: str, chosen: Sequence[str] | None = None
) -> None:
    names = groups.categories
    shades = colors.to_rgba_array(chosen if chosen is not None and len(chosen) == len(names) else palette(len(names)))
    # A missing value has the code -1, and so takes the last colour.
    _scatter(ax, points, np.vstack([shades, colors.to_rgba(MISSING)])[groups.codes])
    present = np.unique(groups.codes[groups.codes >= 0])
    if legend_loc == "right margin":
        add_legend(ax, names[present], shades[present])
    elif legend_loc == "on data":
        halo = [patheffects.withStroke(linewidth=2.5, foreground="white")]
        for code in present:
            members = points[groups.codes == code]
            # The member nearest to the median: the median of a group in two pieces is on neither.
            x, y = members[np.square(members - np.median(members, axis=0)).sum(axis=1).argmin()]
            is_tiny = (np.ptp(members, axis=0) < _TINY_GROUP * np.ptp(points, axis=0)).all()
            name = ax.annotate(literal(names[code]), (x, y), (0, 9 if is_tiny else 0), textcoords="offset points")
            name.set(ha="center", va="center", weight="bold", path_effects=halo)


def _scatter(ax: Axes, points: np.ndarray, values: np.ndarray) -> PathCollection:
    order = np.random.default_rng(0).permutation(len(points))  # Or the last batch would hide the others.
    size = np.clip(20_000 / len(points), 1, 25)
    x, y = points[order].T
    dots = ax.scatter(x, y, c=values[order], s=size, linewidths=0, rasterized=True, plotnonfinite=True)
    dots.set_cmap(dots.get_cmap().with_extremes(bad=MISSING))
    ax.set_aspect("equal", adjustable="datalim")
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set(visible=True, color="0.8")
    return dots
