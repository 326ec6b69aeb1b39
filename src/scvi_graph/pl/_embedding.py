"""Cells as dots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colors
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scanpy.plotting import legacy as scanpy_plots

from scvi_graph.data import GeneNames
from scvi_graph.pl._canvas import add_legend, get_axes, get_panels, legend_width, literal, palette
from scvi_graph.pl._grids import add_color_key
from scvi_graph.pl._layout import layout, sample_cells
from scvi_graph.tl._arguments import check_choice, check_range, get_embedding
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.tl._expression import get_log_expression

_MOST_DOTS = 50_000  # More only cover each other.
_TINY_GROUP = 0.05  # of the picture's width and height. Its name would hide such a group, and goes above it.
_STYLE: dict[str, Any] = {"na_color": "#d9d9d9", "na_in_legend": False, "colorbar_loc": None, "legend_fontoutline": 2}


@with_shared_parameters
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
        A column of `obs`, a gene, which is shown log-normalised, or `None`. Missing values are grey. Categories
        take their colours from `uns[f"{color}_colors"]` if scanpy left them there.
    use_rep
        Entry of `obsm`. Two columns, such as a UMAP, are drawn as they are; more go through :func:`layout`.
    legend_loc
        Where categories are named: `"right margin"`, `"on data"` or `"none"`.
    """
    check_choice("legend_loc", legend_loc, ["right margin", "on data", "none"])
    values = _color_values(adata, color, layer)
    points = get_embedding(adata, use_rep)
    if points.shape[1] != 2:
        clusters: Any = adata.obs.get("cluster")
        points = layout(points, clusters)  # Not by `color`: every colouring gets the same layout.
    shown = sample_cells(len(points), _MOST_DOTS, values if isinstance(values, pd.Categorical) else None, seed=0)

    if not isinstance(values, pd.Categorical):
        figure, ax = get_axes(ax, (5.2, 4.4))
        _scatter(ax, points[shown], values[shown], sort_order=False)
        add_color_key(ax, ax.collections[-1], "" if color in adata.obs else "log(1 + counts per 10,000)")
    else:
        margin = legend_width(values.categories) if legend_loc == "right margin" else 0
        figure, ax = get_axes(ax, (4.4 + margin, 4.4))
        _draw_groups(ax, points[shown], values[shown], legend_loc, adata.uns.get(f"{color}_colors"))
    ax.set_title(literal(color or ""))
    return figure


@with_shared_parameters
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
        `model.snapshots`, after `model.train(snapshot_every=...)`.
    labels
        A category for each cell, such as `model.predict()`.
    n_panels
        Most epochs to show. They are evenly spaced, and end with the last.
    max_cells
        Most cells to draw. Every panel shows the same ones.
    """
    check_range("n_panels", n_panels, 1)
    if not snapshots:
        raise ValueError("There are no snapshots. Train with `model.train(snapshot_every=10)`.")
    epochs = sorted(snapshots)
    epochs = [epochs[at] for at in np.unique(np.linspace(len(epochs) - 1, 0, n_panels).round().astype(int))]
    n_cells = len(snapshots[epochs[0]])
    shown = sample_cells(n_cells, max_cells, labels, seed=0)
    groups = pd.Categorical(np.full(n_cells, "cells") if labels is None else labels)[shown]
    figure, panels = get_panels(ax, len(epochs), (3 + legend_width(groups.categories) / len(epochs), 3.6))
    for epoch, panel in zip(epochs, panels, strict=True):
        _draw_groups(panel, layout(snapshots[epoch][shown]), groups, "right margin" if panel is panels[-1] else "none")
        panel.set_title(f"epoch {epoch}")
    return figure


def _color_values(adata: AnnData, color: str | None, layer: str | None) -> pd.Categorical | np.ndarray:
    if color is None:
        return pd.Categorical(np.full(adata.n_obs, "cells"))
    if color in adata.obs:
        column: pd.Series = adata.obs[color]
        is_number = pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
        return column.to_numpy(dtype=float, na_value=np.nan) if is_number else pd.Categorical(column)
    if not GeneNames.of(adata.var).find([color])[0]:
        raise ValueError(f"`color={color!r}` must name a column of adata.obs ({list(adata.obs)}) or a gene.")
    return get_log_expression(adata, layer, [color]).toarray().ravel()


def _draw_groups(
    ax: Axes, points: np.ndarray, groups: pd.Categorical, legend_loc: str, chosen: Sequence[str] | None = None
) -> None:
    names, n_texts = groups.categories, len(ax.texts)
    shades = colors.to_rgba_array(chosen if chosen is not None and len(chosen) == len(names) else palette(len(names)))
    # scanpy gets numbers for names, because it would typeset a name as mathematics, or drop it from the legend.
    numbered = groups.rename_categories([str(code) for code in range(len(names))])
    place = "on data" if legend_loc == "on data" else None
    _scatter(ax, points, numbered, palette=[*map(colors.to_hex, shades)] or None, legend_loc=place)
    for text in ax.texts[n_texts:]:
        code = int(text.get_text())
        is_tiny = (np.ptp(points[groups.codes == code], axis=0) < _TINY_GROUP * np.ptp(points, axis=0)).all()
        text.set(text=literal(names[code]), va="bottom" if is_tiny else "center")
    if legend_loc == "right margin":
        present = np.unique(groups.codes[groups.codes >= 0])
        add_legend(ax, names[present], shades[present])


def _scatter(ax: Axes, points: np.ndarray, values: pd.Categorical | np.ndarray, **options: Any) -> None:
    order = np.random.default_rng(0).permutation(len(points))  # Or the last batch would hide the others.
    cells = AnnData(obs=pd.DataFrame({"value": values[order]}, order.astype(str)), obsm={"X_2d": points[order]})
    size = np.clip(80_000 / len(points), 4, 100)
    scanpy_plots.embedding(cells, "2d", color="value", size=size, ax=ax, show=False, **_STYLE, **options)
    ax.set(xlabel="", ylabel="")
    ax.set_aspect("equal", adjustable="datalim")
    ax.spines[:].set(visible=True, color="0.8")
