"""Find the header and the rows in delimited text, as R, pandas, GEO and spreadsheets write it.

NumPy parses the fields. pandas builds an array for each column, which is slow for a table of 20,000 genes or cells.
"""

import gzip
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched, chain, islice
from pathlib import Path
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np

logger = logging.getLogger(__name__)

WORKBOOK_ADVICE = "workbooks are not read. Save the sheet as 'CSV UTF-8', and pass that file."

_LINES_INSPECTED = 50
_FIELDS_PER_CHUNK = 2**21
_MOST_LINES_IN_A_FIELD = 100
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # h5ad and SVG cannot hold these.
_QUOTED = re.compile(r'"[^"]*"')
_SPACED = re.compile(r'(?:(?<=[,;\t]) )?("[^"]*")')
_OPEN_QUOTE = re.compile(r'(^|[,;\s])"([^"]|"")*\Z')
_FILLED = re.compile(r'[^,;\s"]')


class Row(NamedTuple):
    """The text of one record, and the line of the file on which it ends."""

    line: int
    text: str


@dataclass(frozen=True)
class Grid:
    """A table that is being read. `head` is its first rows, and `rows` all of them, each as wide as the header."""

    header_line: int
    headings: list[str]
    head: list[Row]
    rows: Iterator[Row]
    delimiter: str | None

    def chunks(self) -> Iterator[Sequence[Row]]:
        """Give the rows, a few million fields at a time."""
        return batched(self.rows, 1 + _FIELDS_PER_CHUNK // len(self.headings), strict=False)

    def parse(self, rows: Iterable[Row], columns: Sequence[int] | None = None, dtype: Any = object) -> np.ndarray:
        """Give some rows and columns as an array, by default of text."""
        return _parse(rows, self.delimiter, range(len(self.headings)) if columns is None else columns, dtype)


@contextmanager
def open_grid(path: Path, heading: str | None = None) -> Iterator[Grid]:
    """Open a table, which may be gzipped. A known `heading`, in lower case, tells its header from a title."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError(WORKBOOK_ADVICE)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield _find_table(_filled_rows(file), path, heading)
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8 text. Save it as 'CSV UTF-8'; a gzipped file must end in .gz.") from error


def _parse(rows: Iterable[Row], delimiter: str | None, columns: Sequence[int] | None, dtype: Any) -> np.ndarray:
    # NumPy takes a quote for one only at the very start of a field, so the space before one goes.
    texts = [_SPACED.sub(r"\1", row.text) if f'{delimiter} "' in row.text else row.text for row in rows]
    return np.loadtxt(texts, dtype, comments=None, delimiter=delimiter, usecols=columns, ndmin=2, quotechar='"')


def _fields(row: Row, delimiter: str | None) -> list[str]:
    return [field.strip() for field in _parse([row], delimiter, None, object)[0]]


def _filled_rows(lines: Iterable[str]) -> Iterator[Row]:
    text, first = "", 1
    for number, line in enumerate(lines, start=1):
        if found := _CONTROL.search(line):
            raise ValueError(f"line {number} holds the control character {found[0]!r}. Save it as plain text.")
        text += line
        if text.count('"') % 2 and _OPEN_QUOTE.search(text):  # A spreadsheet's cell can hold line breaks.
            if number - first == _MOST_LINES_IN_A_FIELD:
                break
            continue
        if _FILLED.search(text):
            yield Row(number, text)
        text, first = "", number + 1
    if text:
        raise ValueError(f"a field on line {first} never ends. Look for a quote that is not closed.")


def _choose_delimiter(rows: list[Row]) -> str | None:
    """Take the mark that most lines have, and have most of. `None` stands for spaces."""
    # csv.Sniffer gives up on a header that is one field short. Ties go to the semicolon, for decimal commas.
    lines = [_QUOTED.sub("", row.text) for row in rows]
    typical = {mark: median_high([line.count(mark) for line in lines[len(lines) // 2 :]] or [0]) for mark in "\t;,"}
    spread = {mark: sum(mark in line for line in lines if not line.startswith("#")) for mark in typical}
    return max(filter(typical.get, typical), key=lambda mark: (spread[mark], typical[mark]), default=None)


def _find_table(rows: Iterator[Row], path: Path, heading: str | None) -> Grid:
    head = list(islice(rows, _LINES_INSPECTED))
    delimiter = _choose_delimiter(head)
    fields = [_fields(row, delimiter) for row in head]
    n_filled = [sum(map(bool, row)) for row in fields]
    # Titles, comments and group names fill fewer fields than the table does; R's header leaves out one.
    start = next((at for at, n in enumerate(n_filled) if n >= median_high(n_filled[len(head) // 2 :]) - 1), 0)
    start = next((at for at, row in enumerate(fields) if any(field.lower() == heading for field in row)), start)
    if len(head) < start + 2:
        raise ValueError("it has no rows of values under a header.")
    if start:
        logger.info(f"{path.name}: line {head[start].line} is taken as the header, and the text above it is skipped.")
    names, *first_rows = fields[start:]
    # R gives the row names no heading. Rows that end in a separator are one field longer too, but an empty one.
    if _used_width(names) == max(map(_used_width, first_rows)) - 1 and len(names) < median_high(map(len, first_rows)):
        names.insert(0, "")
    names = names[: _used_width(names)]
    body = list(_of_width(head[start + 1 :], len(names), delimiter))
    return Grid(head[start].line, names, body, chain(body, _of_width(rows, len(names), delimiter)), delimiter)


def _used_width(fields: list[str]) -> int:
    return len(fields) - next((n for n, field in enumerate(reversed(fields)) if field), len(fields))


def _of_width(rows: Iterable[Row], width: int, delimiter: str | None) -> Iterator[Row]:
    for row in rows:
        if delimiter is None or _QUOTED.sub("", row.text).count(delimiter) != width - 1:
            fields = _fields(row, delimiter)
            if len(fields) < width or any(fields[width:]):
                raise ValueError(
                    f"line {row.line} has {len(fields)} fields, starting with {fields[0][:40]!r}, but the header has "
                    f"{width}. Remove the line if it is not data, or look for a stray separator or a file cut short."
                )
        yield row
