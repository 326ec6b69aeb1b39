"""Find the header and the rows in delimited text, as R, pandas, GEO and spreadsheets write it.

Rows come from the csv module, because pandas takes about twice as long for a table of 20,000 columns.
"""

import csv
import gzip
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, dropwhile, islice
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

logger = logging.getLogger(__name__)

_LINES_INSPECTED = 50
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # h5ad and SVG cannot hold these.


class Row(NamedTuple):
    """The fields of one record, and the line of the file on which it ends."""

    line: int
    fields: list[str]


@contextmanager
def open_grid(path: Path) -> Iterator[tuple[Row, Iterator[Row]]]:
    """Give a table's header, and its rows as they are read. All have the same number of fields."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            head = list(islice(file, _LINES_INSPECTED))
            yield _split_header(_filled_rows(chain(head, file), _choose_delimiter(head)), path)
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8 text. Save it as 'CSV UTF-8'; a gzipped file must end in .gz.") from error
    except csv.Error as error:
        raise ValueError(f"a field never ends ({error}). Look for a quote that is not closed.") from error


def _filled_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for fields in reader:
        text = "".join(fields)
        if not text.isprintable() and (found := _CONTROL.search(text)):
            raise ValueError(f"line {reader.line_num} holds the control character {found[0]!r}. Save it as plain text.")
        if text.strip():
            yield Row(reader.line_num, fields)


def _choose_delimiter(lines: list[str]) -> str:
    # csv.Sniffer gives up on a header that is one field short. Ties go to the semicolon, for decimal commas.
    filled = [line for line in lines if line.strip()] or [""]
    counts = {mark: median_high(line.count(mark) for line in filled[len(filled) // 2 :]) for mark in "\t;,"}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else " "


def _split_header(rows: Iterator[Row], path: Path) -> tuple[Row, Iterator[Row]]:
    head = list(islice(rows, _LINES_INSPECTED))
    n_filled = median_high([_count_filled(row) for row in head[len(head) // 2 :]] or [0])
    # Titles, comments and group names fill fewer fields than the table does; R's header leaves out one.
    table = list(dropwhile(lambda row: _count_filled(row) < n_filled - 1, head))
    if len(table) < 2:
        raise ValueError("it has no rows of values under a header.")
    header, *first_rows = table
    if header is not head[0]:
        logger.info(f"{path.name}: line {header.line} is taken as the header, and the text above it is skipped.")
    names = [name.strip() for name in header.fields]
    width = median_high(len(row.fields) for row in first_rows)
    # R gives the row names no heading. Rows that end in a separator are one field longer too, but an empty one.
    if _used_width(names) == max(_used_width(row.fields) for row in first_rows) - 1 and len(names) < width:
        names.insert(0, "")
    names = names[: _used_width(names)]
    return Row(header.line, names), _of_width(chain(first_rows, rows), len(names))


def _count_filled(row: Row) -> int:
    return sum(1 for field in row.fields if field.strip())


def _used_width(fields: list[str]) -> int:
    return len(fields) - next((n for n, field in enumerate(reversed(fields)) if field.strip()), len(fields))


def _of_width(rows: Iterable[Row], width: int) -> Iterator[Row]:
    for line, fields in rows:
        if len(fields) < width or "".join(fields[width:]).strip():
            raise ValueError(
                f"line {line} has {len(fields)} fields, starting with {fields[0][:40]!r}, but the header has {width}. "
                "Remove the line if it is not data, or look for a stray separator or a file cut short."
            )
        yield Row(line, fields if len(fields) == width else fields[:width])
