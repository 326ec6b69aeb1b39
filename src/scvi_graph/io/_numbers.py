"""Turn the text of counts into numbers, without guessing at decimal and thousands marks."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from scvi_graph.io._grid import Grid, Row

_NUMBER = re.compile(r"[-+]?[\d.,][\d.,\s]*(e[-+]?\d+)?", re.IGNORECASE)
_NOT_A_VALUE = re.compile(r"|n/?a|nan|null|none|-?inf(inity)?|-|#.*", re.IGNORECASE)
COULD_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_THOUSANDS_MARK = {"point": re.compile(r"[,\s](?=\d{3}\b)"), "comma": re.compile(r"[.\s](?=\d{3}\b)")}


def is_text(field: str) -> bool:
    """Tell whether a field is a word, rather than a number or the mark of a missing one."""
    return not (_NUMBER.fullmatch(field.strip()) or _NOT_A_VALUE.fullmatch(field.strip()))


class NumberParser:
    """Parse the `columns` of one table. `doubt` is set while every point could as well mark thousands."""

    def __init__(self, grid: Grid, columns: list[int], decimal: str | None):
        self._grid, self._columns, self._decimal = grid, columns, decimal
        self._point_is_decimal = decimal is not None
        self.doubt: str | None = None

    def parse(self, rows: Sequence[Row]) -> np.ndarray:
        """Give the counts of some rows."""
        try:
            return self._grid.parse(rows, self._columns, np.uint32).astype(np.float32)
        except ValueError:
            return self._parse_with_marks(rows)

    def _parse_with_marks(self, rows: Sequence[Row]) -> np.ndarray:
        """Parse what is not all plain whole numbers. Few texts differ, so each is looked at once."""
        fields = self._grid.parse(rows, self._columns)
        codes, distinct = pd.factorize(fields.ravel())
        texts = pd.Series(distinct, dtype=object).str.strip()
        if self._decimal is not None:
            texts = texts.str.replace(_THOUSANDS_MARK[self._decimal], "", regex=True)
        if self._decimal == "comma":
            texts = texts.str.translate(str.maketrans(",.", ".,"))
        values = pd.to_numeric(texts, errors="coerce").to_numpy(np.float32)

        def explain_first(is_odd: np.ndarray) -> str:
            row, column = divmod(is_odd[codes].argmax(), len(self._columns))
            return self._explain(rows[row].line, self._columns[column], fields[row, column].strip())

        if not (is_count := np.isfinite(values) & (values >= 0)).all():
            raise ValueError(explain_first(~is_count))
        if not self._point_is_decimal and (has_point := texts.str.contains(".", regex=False).to_numpy()).any():
            self._point_is_decimal = not all(map(COULD_BE_THOUSANDS.fullmatch, texts[has_point]))
            self.doubt = None if self._point_is_decimal else self.doubt or explain_first(has_point)
        return values[codes].reshape(fields.shape)

    def _explain(self, line: int, column: int, text: str) -> str:
        place = f"line {line} has {text[:40]!r} under {self._grid.headings[column]!r}"
        if text.startswith("-") and _NUMBER.fullmatch(text):
            return f"{place}. Counts are never negative: pass raw counts, not scaled values or annotations."
        if _NUMBER.fullmatch(text):
            return f"{place}, which depends on how numbers are written. Pass `decimal='point'` or `decimal='comma'`."
        return f"{place}, which is not a count. Correct or remove the line; a table about the cells goes to `metadata`."
