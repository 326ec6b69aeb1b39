"""Tables of counts in delimited text. They are read a row at a time, and never held in dense form."""

import logging
import re
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scvi_graph.cli.readers._annotations import listed, parse_column, set_column
from scvi_graph.cli.readers._grid import Row, open_grid
from scvi_graph.cli.readers._numbers import NumberParser, is_text
from scvi_graph.cli.readers._options import ReadOptions
from scvi_graph.cli.readers._orientation import CELL_HEADING, GENE_HEADING, has_genes_in_rows

__all__ = ["read_table"]

logger = logging.getLogger(__name__)

_ROWS_INSPECTED = 50
# Spreadsheets' sums, and the tallies that HTSeq and STAR list among the genes.
_TOTAL = re.compile(r"(grand )?totals?:?|sum|__[a-z_]+|N_(unmapped|multimapping|noFeature|ambiguous)", re.IGNORECASE)
# Headings under which numbers are not counts: featureCounts' coordinates, and the usual facts about cells.
_ANNOTATION = re.compile(
    r"chr|start|end|strand|length|id|index|batch|donor|sample|label|(assigned_|seurat_)?clusters?|cell[ _.]?type|"
    r"n_(counts|genes)|total_counts|n(Count|Feature)_RNA",
    re.IGNORECASE,
)
_SYMBOL_HEADING = re.compile(r"(gene[ _.]?)?symbols?|gene[ _.]?names?", re.IGNORECASE)


def read_table(path: Path, options: ReadOptions) -> AnnData:
    """Read counts in either orientation. Columns of text become annotations of the rows."""
    with open_grid(path) as (header, rows):
        head = list(islice(rows, _ROWS_INSPECTED))
        described = _describing_columns(header, head, options)
        naming = _naming_column(header, head, described)
        counted = sorted(set(range(len(header.fields))) - set(described))
        _check_header(header, counted)
        parser = NumberParser(header.fields, counted, options.decimal)
        counts, texts = _read_rows(chain(head, rows), parser, described, naming, len(counted))

    corner, row_names = ("", None) if naming is None else (header.fields[naming], texts.pop(naming))
    headings = [header.fields[column] for column in texts]
    column_names = [header.fields[column] for column in counted]
    if options.genes_in is None:
        genes_in_rows = has_genes_in_rows(corner, row_names or [], column_names)
    else:
        genes_in_rows = options.genes_in == "rows"
    if row_names is None and genes_in_rows:
        raise ValueError("the genes have no names. Put them in the first column, under the heading 'gene'.")
    parser.finish()

    by_row = pd.DataFrame(index=row_names or [str(number) for number in range(counts.shape[0])])
    for heading, column in zip(headings, texts.values(), strict=True):
        set_column(by_row, heading or "row", parse_column(column))
    if headings:
        logger.info(f"{path.name}: {listed(headings)} taken as annotations, not as counts.")
    by_column = pd.DataFrame(index=column_names)
    if not genes_in_rows:
        return AnnData(counts, obs=by_row, var=by_column)
    return AnnData(counts.T.tocsr(), obs=by_column, var=_name_by_symbol(by_row))


def _describing_columns(header: Row, head: list[Row], options: ReadOptions) -> list[int]:
    """Find the columns that name or describe the rows. One word among numbers is an error, not an annotation."""
    described = []
    for column, (heading, *fields) in enumerate(zip(header.fields, *(row.fields for row in head), strict=True)):
        is_named_so = heading in (options.batch_key, options.label_key) or any(
            pattern.fullmatch(heading) for pattern in (_ANNOTATION, _TOTAL, GENE_HEADING, CELL_HEADING)
        )
        filled = {field for field in set(fields) if field.strip()}
        holds_words = bool(filled) and "0" not in filled and sum(map(is_text, filled)) > len(filled) / 2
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
    rows: Iterable[Row], parser: NumberParser, described: list[int], naming: int | None, n_counted: int
) -> tuple[sparse.csr_matrix, dict[int, list[str]]]:
    parsed = []
    texts: dict[int, list[str]] = {column: [] for column in described}
    for row in rows:
        name = row.fields[naming or 0].strip()
        if _TOTAL.fullmatch(name):
            logger.info(f"Line {row.line}, {name!r}, is skipped as a total.")
            continue
        parsed.append(parser.parse(row))
        if not name:
            raise ValueError(f"line {row.line} has no name. Name it, or remove the line.")
        for column, fields in texts.items():
            fields.append(row.fields[column].strip())
    if not parsed:
        raise ValueError("it holds only totals.")
    values, places = zip(*parsed, strict=True)
    starts = np.cumsum([0, *map(len, values)])
    return sparse.csr_matrix((np.concatenate(values), np.concatenate(places), starts), (len(values), n_counted)), texts


def _name_by_symbol(genes: pd.DataFrame) -> pd.DataFrame:
    """Prefer symbols to identifiers, as Cell Ranger's files are read and as gene sets name them."""
    heading = next(filter(_SYMBOL_HEADING.fullmatch, genes.columns), None)
    if heading is not None:
        symbols = genes.pop(heading).astype(object)
        set_column(genes, "gene_ids", genes.index)
        genes.index = pd.Index(np.where(symbols.isna(), genes.index, symbols)).astype(str)
    return genes
