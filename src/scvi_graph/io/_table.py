"""Tables of counts in delimited text. They are read a row at a time, and never held in dense form."""

import logging
from collections.abc import Collection, Iterable
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scvi_graph.io._columns import listed, set_column, to_frame
from scvi_graph.io._grid import Row, open_grid
from scvi_graph.io._headings import ANNOTATION, CELL_HEADING, GENE_HEADING, TOTAL, find_annotations, has_genes_in_rows
from scvi_graph.io._numbers import NumberParser, is_text

logger = logging.getLogger(__name__)

_ROWS_INSPECTED = 50


def read_table(path: Path, genes_in: str | None, decimal: str | None, keys: Collection[str | None]) -> AnnData:
    """Read counts in either orientation. Columns of text, and those among `keys`, describe the rows."""
    with open_grid(path) as (header, rows):
        head = list(islice(rows, _ROWS_INSPECTED))
        described = _describing_columns(header, head, keys)
        naming = _naming_column(header, head, described)
        counted = sorted(set(range(len(header.fields))) - set(described))
        _check_header(header, counted)
        parser = NumberParser(header, counted, decimal)
        counts, texts = _read_rows(chain(head, rows), parser, described, naming)

    corner, row_names = ("", []) if naming is None else (header.fields[naming], texts.pop(naming))
    column_names = [header.fields[column] for column in counted]
    genes_in_rows = genes_in == "rows" if genes_in else has_genes_in_rows(corner, row_names, column_names)
    if genes_in_rows and not row_names:
        raise ValueError("the genes have no names. Put them in the first column, under the heading 'gene'.")
    if parser.doubt:
        raise ValueError(parser.doubt)

    columns = ((header.fields[column] or "row", fields) for column, fields in texts.items())
    by_row = to_frame(row_names or map(str, range(counts.shape[0])), columns)
    obs, var, counts = by_row, pd.DataFrame(index=column_names), counts[:, counted]
    if genes_in_rows:
        obs, var, counts = var, obs, counts.T.tocsr()
    is_annotation = find_annotations(counts, var.index.tolist())
    for position in np.flatnonzero(is_annotation):
        set_column(obs, var.index[position], counts[:, position].toarray().ravel())
    if annotations := [*obs, *var]:
        logger.info(f"{path.name}: {listed(annotations, 30)} taken as annotations, not as counts.")
    return AnnData(counts[:, ~is_annotation] if is_annotation.any() else counts, obs, var[~is_annotation])


def _describing_columns(header: Row, head: list[Row], keys: Collection[str | None]) -> list[int]:
    """Find the columns that name or describe the rows. One word among numbers is an error, not an annotation."""
    described, known = [], (ANNOTATION, TOTAL, GENE_HEADING, CELL_HEADING)
    for column, (heading, *fields) in enumerate(zip(header.fields, *(row.fields for row in head), strict=True)):
        is_named_so = heading in keys or any(pattern.fullmatch(heading) for pattern in known)
        filled = {field for field in set(fields) if field.strip()}
        holds_words = "0" not in filled and sum(map(is_text, filled)) > len(filled) / 2
        if is_named_so or holds_words or (column == 0 and (not heading or any(map(is_text, filled)))):
            described.append(column)
    return described


def _naming_column(header: Row, head: list[Row], described: list[int]) -> int | None:
    """Find the column that names the rows: the first, unless it holds counts, or R's or pandas' row numbers."""
    numbered = not header.fields[0] and all(row.fields[0].isdigit() for row in head)
    if 0 not in described or numbered:
        for column in described:
            if GENE_HEADING.fullmatch(header.fields[column]) or CELL_HEADING.fullmatch(header.fields[column]):
                return column
    return 0 if 0 in described else None


def _check_header(header: Row, counted: list[int]) -> None:
    names = [header.fields[column] for column in counted]
    if not names:
        raise ValueError("no column holds numbers. Counts must be separated by commas, semicolons, tabs or spaces.")
    if "" in names:
        raise ValueError(f"line {header.line}, the header, has no name for column {counted[names.index('')] + 1}.")
    # Cells can be numbered, and genes can have Entrez numbers, but those do not repeat as counts do.
    if not any(map(is_text, names)) and len(set(names)) < len(names):
        raise ValueError(f"line {header.line} holds numbers, not names. Add a header that names the columns.")


def _read_rows(
    rows: Iterable[Row], parser: NumberParser, described: list[int], naming: int | None
) -> tuple[sparse.csr_matrix, dict[int, list[str]]]:
    parsed = []
    texts: dict[int, list[str]] = {column: [] for column in described}
    for row in rows:
        name = row.fields[naming or 0].strip()
        if TOTAL.fullmatch(name):
            logger.info(f"Line {row.line}, {name!r}, is skipped as a total.")
            continue
        parsed.append(parser.parse(row))
        if not name:
            raise ValueError(f"line {row.line} has no name. Name it, or remove the line.")
        for column, fields in texts.items():
            fields.append(row.fields[column].strip())
    if not parsed:
        raise ValueError("it holds only totals.")
    values, columns = zip(*parsed, strict=True)
    starts, shape = np.cumsum([0, *map(len, values)]), (len(values), len(row.fields))
    return sparse.csr_matrix((np.concatenate(values), np.concatenate(columns), starts), shape), texts
