"""Axes, colours and legends, alike in every plot."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, colors, pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

INK = "#35618f"
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small", "handletextpad": 0.2, "columnspacing": 0.6}

_LEGEND_ROWS = 18
_MOST_LEGEND_ENTRIES = 3 * _LEGEND_ROWS
_LONGEST_NAME = 48
_GOLDEN_RATIO = 0.618034


def literal(name: object) -> str:
    """Keep a user's text from being typeset as mathematics, or from squeezing the plot out of the figure."""
    text = str(name)
    return (text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…").replace("$", r"\$")


def literals(names: Iterable[object]) -> list[str]:
    """Apply :func:`literal` to each name."""
    return [literal(name) for name in names]


def get_panels(
    ax: Axes | Sequence[Axes] | np.ndarray | None, n_panels: int, size: tuple[float, float]
) -> tuple[Figure, list[Axes]]:
    """Give the user's axes, or a new row of panels of `size` inches each, and their figure."""
    if ax is None:
        ax = pyplot.subplots(1, n_panels, figsize=(size[0] * n_panels, size[1]), layout="constrained")[1]
    panels = list(np.ravel(np.asarray(ax, dtype=object)))
    if len(panels) != n_panels:
        raise ValueError(f"This plot has {n_panels} panels, so `ax` must hold {n_panels} axes, not {len(panels)}.")
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(False)
    return panels[0].figure.figure, panels  # The second `figure` leads from a subfigure to the whole one.


def get_axes(ax: Axes | None, size: tuple[float, float]) -> tuple[Figure, Axes]:
    """Give the user's axes, or new ones of `size` inches, and their figure."""
    figure, (panel,) = get_panels(ax, 1, size)
    return figure, panel


def palette(n_colors: int) -> np.ndarray:
    """Give distinct RGB colours. A category's colour depends only on its position, so all plots agree."""
    pairs = colormaps["tab20"](np.arange(20))[:, :3]
    steps = np.arange(max(0, n_colors - len(pairs)))
    more = np.c_[steps * _GOLDEN_RATIO % 1, 0.9 - 0.35 * (steps % 2), 0.45 + 0.2 * (steps % 3)]
    return np.vstack([pairs[::2], pairs[1::2], colors.hsv_to_rgb(more)])[:n_colors]


def legend_width(names: Sequence[object]) -> float:
    """Estimate the inches that :func:`add_legend` takes."""
    if not 0 < len(names) <= _MOST_LEGEND_ENTRIES:
        return 0
    return -(-len(names) // _LEGEND_ROWS) * (0.4 + text_width(names))


def text_width(names: Iterable[object]) -> float:
    """Estimate the inches that the longest name takes."""
    return 0.08 * max(map(len, literals(names)), default=0)


def add_legend(ax: Axes, names: Sequence[object], shades: np.ndarray, title: str | None = None) -> None:
    """List categories to the right of the axes, unless they are too many to tell apart."""
    if not 0 < len(names) <= _MOST_LEGEND_ENTRIES:
        return
    dots = [Line2D([], [], marker="o", linestyle="", color=shade) for shade in shades]
    n_columns, title = -(-len(names) // _LEGEND_ROWS), title and literal(title)
    ax.legend(dots, literals(names), title=title, ncols=n_columns, loc="center left", bbox_to_anchor=(1, 0.5), **LEGEND)


def get_row_axes(ax: Axes | None, names: Sequence[object], width: float, min_rows: int = 3) -> tuple[Figure, Axes]:
    """Give axes with a row for each name, the first on top, and `width` inches beside the names."""
    figure, ax = get_axes(ax, (width + text_width(names), 1.2 + 0.26 * max(len(names), min_rows)))
    ax.set_ylim(len(names) - 0.5, -0.5)
    return figure, ax
