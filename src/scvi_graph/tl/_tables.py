"""Read the gene sets, regulons, networks and ligand-receptor pairs that users supply."""

import csv
import gzip
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

__all__ = ["GeneSets", "Table", "read_columns", "read_gene_sets"]

type Table = pd.DataFrame | str | PathLike[str]
type GeneSets = Mapping[str, Iterable[str]] | Table

_NO_BREAK_SPACE = "\xa0"  # It comes with text pasted from the web, and would split a set in two.
_GENE_WEIGHT = re.compile(r",[-\d.]+$")  # Enrichr's files have "CD3E,1.0".
_GENE_SET_COLUMNS = {
    "term": ["term", "gene_set", "gs_name", "pathway", "cell_type", "group", "cluster", "source", "tf"],
    "gene": ["gene", "gene_symbol", "symbol", "marker", "target"],
}


def read_gene_sets(gene_sets: GeneSets) -> dict[str, list[str]]:
    """Read gene sets once, to pass them to several tools.

    Parameters
    ----------
    gene_sets
        A GMT file (`.gmt` or `.gmt.gz`), a mapping from names to genes, or a table or text file with one
        row for each member and the columns `term` (or `gene_set`, `gs_name`, `pathway`, `cell_type`, `group`,
        `cluster`, `source`, `tf`) and `gene` (or `gene_symbol`, `symbol`, `marker`, `target`).

    Returns
    -------
    Each set's genes, without repeats. Sets of the same name are merged.
    """
    pairs: Iterable[tuple[str, Iterable[str]]]
    if isinstance(gene_sets, Mapping):
        pairs = ((term, [genes] if isinstance(genes, str) else genes) for term, genes in gene_sets.items())
    elif not isinstance(gene_sets, pd.DataFrame) and str(gene_sets).lower().endswith((".gmt", ".gmt.gz")):
        pairs = _read_gmt(_existing(gene_sets))
    else:
        pairs = iter(read_columns(gene_sets, "gene sets", _GENE_SET_COLUMNS).groupby("term", sort=False)["gene"])
    members: dict[str, dict[str, None]] = {}
    for term, genes in pairs:
        members.setdefault(str(term), {}).update(dict.fromkeys(map(str, genes)))
    if not any(members.values()):
        raise ValueError("The gene sets hold no genes. Pass at least one set with members.")
    return {term: list(genes) for term, genes in members.items() if genes}


def _read_table(path: str | PathLike[str]) -> pd.DataFrame:
    """Read a delimited text file with a header, keeping every field as text: `NA` may be a name."""
    try:
        return pd.read_csv(
            _existing(path), sep=None, engine="python", encoding="utf-8-sig", dtype=str, keep_default_na=False
        )
    except (UnicodeError, csv.Error, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise ValueError(
            f"Cannot read {path} ({error}). Save it as CSV or TSV in UTF-8, with the column names in the first line."
        ) from error


def read_columns(
    source: Table, what: str, names: Mapping[str, Sequence[str]], numbers: Mapping[str, Sequence[str]] | None = None
) -> pd.DataFrame:
    """Return the required text columns `names` and the optional `numbers` (1 if absent), found by their aliases."""
    table = source if isinstance(source, pd.DataFrame) else _read_table(source)
    result = pd.DataFrame(index=pd.RangeIndex(len(table)))
    for name, aliases in names.items():
        if (column := _find_column(table, aliases)) is None:
            raise ValueError(
                f"The table of {what} has no column {name!r}; it has {list(table.columns[:10])}. "
                f"Its first line must hold the column names, with one of {list(aliases)} among them."
            )
        result[name] = column.astype("string").fillna("").str.replace(_NO_BREAK_SPACE, " ").str.strip()
    result = result[(result != "").any(axis=1)]
    if len(gaps := result[(result == "").any(axis=1)]):
        raise ValueError(
            f"Row {gaps.index[0] + 1} of the {what} is incomplete: {gaps.iloc[0].to_dict()}. Fill it in or delete it."
        )
    if result.empty:
        raise ValueError(f"The table of {what} has no rows. Pass one with at least one entry.")
    result = result.astype(str)
    for name, aliases in (numbers or {}).items():
        column = _find_column(table, aliases)
        if column is None and table.shape[1] > len(names):
            warnings.warn(
                f"The table of {what} has none of the columns {list(aliases)}, so every row has {name} 1. "
                f"If one of {list(table.columns[:10])} holds it, rename that column.",
                stacklevel=3,
            )
        result[name] = 1.0 if column is None else _as_numbers(column[result.index], what)
    return result


def _existing(path: str | PathLike[str]) -> Path:
    if not isinstance(path, str | PathLike) or not Path(path).is_file():
        raise ValueError(f"{str(path)[:200]} is not a file. Pass a DataFrame or the path of a local file.")
    return Path(path)


def _read_gmt(path: Path) -> list[tuple[str, list[str]]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            lines = [
                [field.replace(_NO_BREAK_SPACE, " ").strip() for field in line]
                for line in csv.reader(file, delimiter="\t", strict=True)
            ]
    except (UnicodeError, csv.Error, EOFError, gzip.BadGzipFile) as error:
        raise ValueError(f"Cannot read {path} ({error}). Save it as tab-separated text in UTF-8.") from error
    for number, fields in enumerate(lines, start=1):
        if any(fields) and (len(fields) < 2 or not fields[0]):
            raise ValueError(
                f"Line {number} of {path} is not a gene set. Give a name, a description and genes, separated by tabs."
            )
    return [(fields[0], [_GENE_WEIGHT.sub("", gene) for gene in fields[2:] if gene]) for fields in lines if any(fields)]


def _find_column(table: pd.DataFrame, aliases: Sequence[str]) -> pd.Series | None:
    def simplified(name: object) -> str:
        return re.sub(r"[\W_]", "", str(name)).lower()

    headers = [simplified(header) for header in table.columns]
    found = [headers.index(simplified(alias)) for alias in aliases if simplified(alias) in headers]
    return table.iloc[:, found[0]].reset_index(drop=True) if found else None


def _as_numbers(column: pd.Series, what: str) -> pd.Series:
    values = pd.to_numeric(column, errors="coerce").astype(float)
    if len(bad := column[~np.isfinite(values)]):
        raise ValueError(
            f"Row {bad.index[0] + 1} of the {what} has {bad.iloc[0]!r} in the column {column.name!r}. "
            "Write a plain number, with a point for decimals."
        )
    return values
