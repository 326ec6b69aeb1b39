"""Read the gene sets, regulons, networks and ligand-receptor pairs that users supply."""

import csv
import gzip
import re
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from scvi_graph.data import GeneNames
from scvi_graph.tl._arguments import as_names
from scvi_graph.utils.arrays import notice

type Table = pd.DataFrame | str | PathLike[str]
type GeneSets = Mapping[str, Iterable[str]] | Table

_NO_BREAK_SPACE = "\xa0"  # It comes with text pasted from the web, and would split a set in two.
_GENE_WEIGHT = re.compile(r",[-\d.]+$")  # Enrichr's files have "CD3E,1.0".
_GENE_SET_COLUMNS = {
    "term": ["term", "gene_set", "gs_name", "pathway", "cell_name", "cell_type", "group", "cluster", "source", "tf"],
    "gene": ["gene", "gene_symbol", "official_gene_symbol", "symbol", "marker", "target"],
}


def read_gene_sets(gene_sets: GeneSets, adata: AnnData | None = None) -> dict[str, list[str]]:
    """Read gene sets once, to pass them to several tools.

    Parameters
    ----------
    gene_sets
        A GMT file (`.gmt` or `.gmt.gz`), a mapping from names to genes, or a table or text file with one
        row for each member and the columns `term` (or `gene_set`, `gs_name`, `pathway`, `cell_name`, `cell_type`,
        `group`, `cluster`, `source`, `tf`) and `gene` (or `gene_symbol`, `symbol`, `marker`, `target`).
    adata
        Cells whose `var` has both symbols and Ensembl ids. Members of either kind then get the names that results
        on these cells show.

    Returns
    -------
    Each set's genes, without repeats. Sets of the same name are merged.
    """
    if isinstance(gene_sets, Mapping):
        pairs = list(gene_sets.items())
    elif not isinstance(gene_sets, pd.DataFrame) and str(gene_sets).lower().endswith((".gmt", ".gmt.gz")):
        pairs = _read_gmt(_existing(gene_sets))
    else:
        pairs = list(_read_members(_as_table(gene_sets)).groupby("term", sort=False)["gene"])
    members: dict[str, list[str]] = {}
    for term, genes in pairs:
        members.setdefault(str(term), []).extend(as_names(genes))
    if not any(members.values()):
        raise ValueError("The gene sets hold no genes. Pass at least one set with members.")
    if adata is not None:
        given = as_names([gene for genes in members.values() for gene in genes])
        shown = dict(zip(given, GeneNames.of(adata.var).translate(given), strict=True))
        members = {term: [shown[gene] for gene in genes] for term, genes in members.items()}
    return {term: as_names(genes) for term, genes in members.items() if genes}


def _read_members(table: pd.DataFrame) -> pd.DataFrame:
    terms, genes = (_find_column(table, aliases) for aliases in _GENE_SET_COLUMNS.values())
    if terms is not None and genes is not None:
        if _simplified(terms.name) == "cellname":
            # CellMarker lists several genes in a field, and leaves it blank for a marker that is not a gene.
            listed = genes.astype("string").str.findall(r"[^\s,\[\]]+")
            table = pd.DataFrame({"term": terms, "gene": listed}).explode("gene").dropna(subset="gene")
        elif _simplified(terms.name) == "celltype" and terms.nunique() == 1:
            n_values = table.select_dtypes(exclude="number").astype(str).nunique()
            if others := list(n_values.index[n_values.between(2, genes.nunique() - 1)]):
                raise ValueError(f"{terms.name!r} never varies. Name the types' column 'term': is it in {others}?")
    return read_columns(table, "gene sets", _GENE_SET_COLUMNS)


def _as_table(path: Table) -> pd.DataFrame:
    """Read a delimited text file with a header, keeping every field as text: `NA` may be a name."""
    if isinstance(path, pd.DataFrame):
        return path
    try:
        return pd.read_csv(_existing(path), sep=None, engine="python", encoding="utf-8-sig", dtype=str, na_filter=False)
    except (UnicodeError, csv.Error, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise ValueError(
            f"Cannot read {path} ({error}). Save it as CSV or TSV in UTF-8, with the column names in the first line."
        ) from error


def read_columns(
    source: Table, what: str, names: Mapping[str, Sequence[str]], numbers: Mapping[str, Sequence[str]] | None = None
) -> pd.DataFrame:
    """Return the required text columns `names` and the optional `numbers` (1 if absent), found by their aliases."""
    table = _as_table(source)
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
            notice(f"Every row has {name} 1. If a column of the {what} holds it, name that one of {list(aliases)}.")
        result[name] = 1.0 if column is None else _as_numbers(column[result.index], what)
    return result


def _existing(path: str | PathLike[str]) -> Path:
    if not isinstance(path, str | PathLike) or not Path(path).is_file():
        raise ValueError(f"{str(path)[:200]} is not a file. Pass a DataFrame or the path of a local file.")
    return Path(path)


def _read_gmt(path: Path) -> list[tuple[str, Iterable[str]]]:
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


def _simplified(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name)).lower()


def _find_column(table: pd.DataFrame, aliases: Sequence[str]) -> pd.Series | None:
    headers = [_simplified(header) for header in table.columns]
    found = [headers.index(alias) for alias in map(_simplified, aliases) if alias in headers]
    return table.iloc[:, found[0]].reset_index(drop=True) if found else None


def _as_numbers(column: pd.Series, what: str) -> pd.Series:
    values = pd.to_numeric(column, errors="coerce").astype(float)
    if len(bad := column[~np.isfinite(values)]):
        raise ValueError(
            f"Row {bad.index[0] + 1} of the {what} has {bad.iloc[0]!r} in the column {column.name!r}. "
            "Write a plain number, with a point for decimals."
        )
    return values
