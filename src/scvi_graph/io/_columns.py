"""Columns about cells and genes."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scvi_graph.io._grid import open_grid
from scvi_graph.io._numbers import COULD_BE_THOUSANDS
from scvi_graph.io._spreadsheets import unprotect

logger = logging.getLogger(__name__)


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names for a message."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest or "none"


def set_column(frame: pd.DataFrame, name: str, values: Any) -> str:
    """Add a column by position. Any column of that name is kept under another, which is returned."""
    kept = name
    if name in frame:
        kept = f"{name}_original"
        while kept in frame:
            kept += "_"
        frame[kept] = frame.pop(name).array
        logger.info(f"The input's column {name!r} is kept as {kept!r}.")
    frame[name] = values.array if isinstance(values, pd.Series) else values
    return kept


def to_frame(names: Iterable[str], columns: Iterable[tuple[str, Iterable[str]]]) -> pd.DataFrame:
    """Make text into numbers if nothing is lost by it, and else into categories. ``NA`` is a name, and not missing."""
    frame = pd.DataFrame(index=pd.Index([name.strip() for name in names]))
    for heading, texts in columns:
        column = pd.Series([_tidy(text) or None for text in texts], dtype=object)
        numbers, pointed = pd.to_numeric(column, errors="coerce"), column[column.str.contains(r"\.", na=False)]
        is_unclear = len(pointed) and all(map(COULD_BE_THOUSANDS.fullmatch, pointed))
        loses_nothing = numbers.nunique() == column.nunique() and not column.str.match(r"0\d", na=False).any()
        set_column(frame, heading or "unnamed", numbers if loses_nothing and not is_unclear else pd.Categorical(column))
    return frame


def read_text_table(path: Path, heading: str | None = None) -> pd.DataFrame:
    """Read every field of a table as text. The index is the line in the file."""
    with open_grid(path, heading) as grid:
        rows = list(grid.rows)
    table = pd.DataFrame(grid.parse(rows), [row.line for row in rows], grid.headings, dtype=object)
    return table.map(_tidy)


def _tidy(text: str) -> str:
    return unprotect(text.replace("\N{NO-BREAK SPACE}", " ").strip())


def read_columns(path: Path, names: Iterable[str] = ()) -> pd.DataFrame:
    """Read a table about cells or genes. Its index is the column with the most of `names`, or else the first."""
    columns, known = list(read_text_table(path).items()), set(names)
    _, index = columns.pop(np.argmax([len(known.intersection(texts)) for _, texts in columns]))
    return to_frame(index, columns)


def add_metadata(obs: pd.DataFrame, path: Path) -> None:
    """Add the columns of a table, which GEO and R workflows keep apart from the counts."""
    table = read_columns(path, obs.index)
    n_missing = (~obs.index.isin(table.index)).sum()
    if n_missing == len(obs):
        raise ValueError(f"it names none of the cells ({listed(obs.index, 2)}), but {listed(table.index, 2)}.")
    for index, place in ((table.index, "this table"), (obs.index, "the counts")):
        if not index.is_unique:
            raise ValueError(f"cells cannot be matched: {listed(index[index.duplicated()], 3)} repeat in {place}.")
    if n_missing:
        logger.info(f"{path.name} says nothing of {n_missing} of the {len(obs)} cells.")
    for heading, column in table.reindex(obs.index).items():
        set_column(obs, heading, column.cat.remove_unused_categories() if column.dtype == "category" else column)


def rename_unstorable_columns(frame: pd.DataFrame) -> None:
    """Rename now what h5ad would refuse only after the training."""
    for name in list(frame):
        is_reserved = name == "_index" or (name == frame.index.name and not np.array_equal(frame[name], frame.index))
        if is_reserved or "/" in name:
            stored = f"{name}_column" if is_reserved else name.replace("/", "_")
            logger.info(f"The column {name!r} is now {stored!r}, a name that h5ad can store.")
            set_column(frame, stored, frame.pop(name))
