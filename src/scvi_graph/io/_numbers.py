"""Turn the text of a row of counts into numbers, without guessing at decimal and thousands marks."""

import re

import numpy as np
import pandas as pd

from scvi_graph.io._grid import Row

_NUMBER = re.compile(r"[-+]?[\d.,][\d.,\s]*(e[-+]?\d+)?", re.IGNORECASE)
_NOT_A_VALUE = re.compile(r"|n/?a|nan|null|none|-?inf(inity)?|-|#.*", re.IGNORECASE)
COULD_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_THOUSANDS_MARK = {"point": re.compile(r"[,\s](?=\d{3}\b)"), "comma": re.compile(r"[.\s](?=\d{3}\b)")}


def is_text(field: str) -> bool:
    """Tell whether a field is a word, rather than a number or the mark of a missing one."""
    return not (_NUMBER.fullmatch(field.strip()) or _NOT_A_VALUE.fullmatch(field.strip()))


class NumberParser:
    """Parse the `columns` of one table, row by row. `doubt` is set while every point could as well mark thousands."""

    def __init__(self, header: Row, columns: list[int], decimal: str | None):
        self._names, self._columns, self._decimal = header.fields, columns, decimal
        self._point_is_decimal = decimal is not None
        self.doubt: str | None = None

    def parse(self, row: Row) -> tuple[np.ndarray, np.ndarray]:
        """Give the non-zero counts of a row, and their columns."""
        fields = row.fields
        columns = [column for column in self._columns if fields[column] != "0"]  # Most are, and need no parsing.
        texts = [fields[column] for column in columns]
        if self._decimal is not None:
            texts = [_THOUSANDS_MARK[self._decimal].sub("", text) for text in texts]
        if self._decimal == "comma":
            texts = [text.translate(str.maketrans(",.", ".,")) for text in texts]
        try:
            values = np.fromiter(map(float, texts), np.float32, len(texts))
        except ValueError:
            values = pd.to_numeric(texts, errors="coerce")
        if not (valid := np.isfinite(values) & (values >= 0)).all():
            raise ValueError(self._explain(row, columns[valid.argmin()]))
        if not self._point_is_decimal and "." in "".join(texts):
            pointed = [column for column in columns if "." in fields[column]]
            self._point_is_decimal = not all(COULD_BE_THOUSANDS.fullmatch(fields[at].strip()) for at in pointed)
            self.doubt = None if self._point_is_decimal else self.doubt or self._explain(row, pointed[0])
        return values[values != 0], np.fromiter(columns, np.int32, len(columns))[values != 0]

    def _explain(self, row: Row, column: int) -> str:
        text = row.fields[column].strip()
        place = f"line {row.line} has {text[:40]!r} under {self._names[column]!r}"
        if text.startswith("-") and _NUMBER.fullmatch(text):
            return f"{place}. Counts are never negative: pass raw counts, not scaled values or annotations."
        if _NUMBER.fullmatch(text):
            return f"{place}, which depends on how numbers are written. Pass `decimal='point'` or `decimal='comma'`."
        return f"{place}, which is not a count. Correct or remove the line; a table about the cells goes to `metadata`."
