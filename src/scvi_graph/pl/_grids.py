"""Grids of names, their keys, and checks: what the plots of result tables share."""

import textwrap
from collections.abc import Collection, Mapping, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from scvi_graph.pl._canvas import get_axes, literals, text_width

__all__ = ["LARGEST_DOT", "add_color_key", "add_size_key", "check_columns", "empty_plot", "get_grid", "rows_of_group"]

LARGEST_DOT = 170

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


def add_size_key(ax: Axes, areas: Mapping[str, float], title: str) -> None:
    """Put a legend of dot sizes above the axes."""
    dots = [Line2D([], [], marker="o", linestyle="", color="0.5", markersize=area**0.5) for area in areas.values()]
    ax.legend(
        dots,
        list(areas),
        title=title,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=len(areas),
        frameon=False,
        fontsize="small",
        title_fontsize="small",
        handletextpad=0.3,
        columnspacing=0.8,
    )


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
