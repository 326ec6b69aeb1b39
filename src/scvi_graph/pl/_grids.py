"""Grids of names, their keys, and checks: what the plots of result tables share."""

import textwrap
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from scvi_graph.pl._canvas import get_axes, literal, literals, text_width

_LINE_LENGTH = 46


def get_grid(ax: Axes | None, columns: Collection[str], rows: Collection[str], step: float) -> tuple[Figure, Axes]:
    """Give axes with a cell of about `step` inches for each column and row, the first row on top."""
    width = 1.8 + text_width(rows) + max(1.8, step * len(columns))
    figure, ax = get_axes(ax, (width, 1 + text_width(columns) + max(1.5, step * len(rows))))
    ax.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -0.5))
    ax.set_xticks(range(len(columns)), literals(columns), rotation=90 if text_width(columns) > 0.7 * step else 0)
    # Pathway names are long, and often differ only at their end.
    lines = [textwrap.wrap(str(row), _LINE_LENGTH, max_lines=2, placeholder="…") for row in rows]
    ax.set_yticks(range(len(rows)), ["\n".join(literals(parts)) for parts in lines], linespacing=0.95)
    return figure, ax


def add_color_key(ax: Axes, shades: ScalarMappable, label: str) -> None:
    """Put a colour bar to the right of the axes, about as large whatever their size."""
    width, height = ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi
    ax.figure.colorbar(shades, ax=ax, label=label, shrink=min(1, 1.6 / height), aspect=12, pad=0.12 / width)


def draw_matrix(ax: Axes | None, matrix: pd.DataFrame, step: float, label: str, **style: Any) -> tuple[Figure, Axes]:
    """Draw a table as coloured squares, with its names and a colour bar."""
    figure, ax = get_grid(ax, matrix.columns, matrix.index, step)
    ax.set(xlabel=literal(matrix.columns.name), ylabel=literal(matrix.index.name))
    add_color_key(ax, ax.imshow(matrix, aspect="auto", interpolation="none", vmin=0, **style), label)
    return figure, ax


def draw_strips(ax: Axes | None, matrix: pd.DataFrame, width: float, label: str, **style: Any) -> tuple[Figure, Axes]:
    """Draw genes in rows, and a strip of `width` inches for each name in the first level of the columns."""
    sizes = matrix.columns.get_level_values(0).value_counts(sort=False)
    figure, ax = get_axes(ax, (2.2 + text_width(matrix.index) + width * len(sizes), 2 + 0.14 * len(matrix)))
    add_color_key(ax, ax.imshow(matrix, aspect="auto", interpolation="nearest", **style), label)
    edges = sizes.cumsum() - 0.5
    ax.vlines(edges[:-1], -0.5, len(matrix) - 0.5, color="black", lw=0.6)
    ax.set_xticks(edges - sizes / 2, literals(sizes.index), rotation=90 if text_width(sizes.index) > width else 0)
    ax.set_yticks(range(len(matrix)), literals(matrix.index), fontsize="small")
    return figure, ax


def empty_plot(ax: Axes | None, message: str) -> Figure:
    """Say that an analysis found nothing, which is a result and not an error."""
    figure, ax = get_axes(ax, (4, 1))
    ax.text(0.5, 0.5, message, ha="center", va="center", color="0.4", transform=ax.transAxes)
    ax.set_axis_off()
    return figure


def check_columns(table: pd.DataFrame, columns: Sequence[str], tool: str) -> None:
    """Refuse a table that does not come from `tool`."""
    if absent := [name for name in columns if not isinstance(table, pd.DataFrame) or name not in table]:
        raise ValueError(f"The table lacks the columns {absent}. Pass the result of {tool}.")


def rows_of_group(table: pd.DataFrame, group: str | None) -> pd.DataFrame:
    """Give one group's rows, or all rows for None."""
    if group is None:
        return table
    names = table["group"].astype(str)
    if not (names == str(group)).any():
        raise ValueError(f"The table has no rows for the group {group!r}. Choose from {list(names.unique())}.")
    return table[names == str(group)]
