"""Tables of counts in delimited text. They are read some rows at a time, and never held in dense form."""

import logging
from collections.abc import Collection
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scvi_graph.io._columns import listed, set_column, to_frame
from scvi_graph.io._grid import Grid, open_grid
from scvi_graph.io._headings import ANNOTATION, CELL_HEADING, GENE_HEADING, TOTAL, find_annotations, has_genes_in_rows
from scvi_graph.io._numbers import NumberParser, is_text

logger = logging.getLogger(__name__)


def read_table(path: Path, genes_in: str | None, decimal: str | None, keys: Collection[str | None]) -> AnnData:
    """Read counts in either orientation. Columns of text, and those among `keys`, describe the rows."""
    with open_grid(path) as grid:
        headings, head = grid.headings, grid.parse(grid.head)
        described = _describing_columns(headings, head, keys)
        naming = _naming_column(headings, head, described)
        counted = sorted(set(range(len(headings))) - set(described))
        _check_header(grid, counted)
        parser = NumberParser(grid, counted, decimal)
        counts, texts = _read_rows(grid, parser, described, naming)

    corner, row_names = ("", []) if naming is None else (headings[naming], texts.pop(naming))
    column_names = [headings[column] for column in counted]
    genes_in_rows = genes_in == "rows" if genes_in else has_genes_in_rows(corner, row_names, column_names)
    if genes_in_rows and not row_names:
        raise ValueError("the genes have no names. Put them in the first column, under the heading 'gene'.")
    if parser.doubt:
        raise ValueError(parser.doubt)

    columns = ((headings[column] or "row", fields) for column, fields in texts.items())
    by_row = to_frame(row_names or map(str, range(counts.shape[0])), columns)
    obs, var = by_row, pd.DataFrame(index=column_names)
    if genes_in_rows:
        obs, var, counts = var, obs, counts.T.tocsr()
    is_annotation = find_annotations(counts, var.index.tolist())
    for position in np.flatnonzero(is_annotation):
        set_column(obs, var.index[position], counts[:, position].toarray().ravel())
    if annotations := [*obs, *var]:
        logger.info(f"{path.name}: {listed(annotations, 30)} taken as annotations, not as counts.")
    return AnnData(counts[:, ~is_annotation] if is_annotation.any() else counts, obs, var[~is_annotation])


def _describing_columns(headings: list[str], head: np.ndarray, keys: Collection[str | None]) -> list[int]:
    """Find the columns that name or describe the rows. One word among numbers is an error, not an annotation."""
    described, known = [], (ANNOTATION, TOTAL, GENE_HEADING, CELL_HEADING)
    for column, (heading, fields) in enumerate(zip(headings, head.T, strict=True)):
        is_named_so = heading in keys or any(pattern.fullmatch(heading) for pattern in known)
        filled = {field.strip() for field in set(fields)} - {""}
        holds_words = "0" not in filled and sum(map(is_text, filled)) > len(filled) / 2
        if is_named_so or holds_words or (column == 0 and (not heading or any(map(is_text, filled)))):
            described.append(column)
    return described


def _naming_column(headings: list[str], head: np.ndarray, described: list[int]) -> int | None:
    """Find the column that names the rows: the first, unless it holds counts, or R's or pandas' row numbers."""
    numbered = not headings[0] and all(field.strip().isdigit() for field in head[:, 0])
    if 0 not in described or numbered:
        for column in described:
            if GENE_HEADING.fullmatch(headings[column]) or CELL_HEADING.fullmatch(headings[column]):
                return column
    return 0 if 0 in described else None


def _check_header(grid: Grid, counted: list[int]) -> None:
    line, names = grid.header_line, [grid.headings[column] for column in counted]
    if not names:
        raise ValueError("no column holds numbers. Counts must be separated by commas, semicolons, tabs or spaces.")
    if "" in names:
        raise ValueError(f"line {line}, the header, has no name for column {counted[names.index('')] + 1}.")
    # Cells can be numbered, and genes can have Entrez numbers, but those do not repeat as counts do.
    if not any(map(is_text, names)) and len(set(names)) < len(names):
        raise ValueError(f"line {line} holds numbers, not names. Add a header that names the columns.")


def _read_rows(
    grid: Grid, parser: NumberParser, described: list[int], naming: int | None
) -> tuple[sparse.csr_matrix, dict[int, list[str]]]:
    counts, texts = [], []
    for rows in grid.chunks():
        fields = np.vectorize(str.strip, [object])(grid.parse(rows, [naming or 0, *described]))
        is_total = np.array([bool(TOTAL.fullmatch(name)) for name in fields[:, 0]])
        for row, name in compress(zip(rows, fields[:, 0], strict=True), is_total):
            logger.info(f"Line {row.line}, {name!r}, is skipped as a total.")
        if not is_total.all():
            counts.append(sparse.csr_matrix(parser.parse(list(compress(rows, ~is_total)))))
            texts.append(fields[~is_total, 1:])
        if nameless := list(compress(rows, fields[:, 0] == "")):
            raise ValueError(f"line {nameless[0].line} has no name. Name it, or remove the line.")
    if not counts:
        raise ValueError("it holds only totals.")
    return sparse.vstack(counts, format="csr"), dict(zip(described, np.vstack(texts).T.tolist(), strict=True))
