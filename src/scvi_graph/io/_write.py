"""Write annotated cells, and tables that are safe to open in a spreadsheet."""

import csv
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import pandas as pd
from anndata import AnnData

from scvi_graph.io._folder import ANNOTATED
from scvi_graph.io._spreadsheets import protect
from scvi_graph.utils.h5ad import write_h5


def write_results(adata: AnnData, tables: Mapping[str, pd.DataFrame], folder: str | PathLike[str]) -> None:
    """Write `annotated.h5ad`, and a CSV file for each table.

    Parameters
    ----------
    adata
        The cells, whose names are kept exactly.
    tables
        Tables by name. Tuples of names are joined by semicolons. Text that a spreadsheet would run as a formula, or
        turn into a date or another number, gets an apostrophe in front.
    folder
        An existing folder, such as that of :func:`results_folder`.
    """
    for name, table in tables.items():
        texts = {heading: column.map(_as_field) for heading, column in table.select_dtypes(exclude="number").items()}
        text = table.assign(**texts).rename(columns=protect).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
        # Excel garbles other letters without a byte-order mark, which plain tables are spared.
        Path(folder, f"{name}.csv").write_text(text, "utf-8" if text.isascii() else "utf-8-sig", newline="")
    write_h5(adata, Path(folder, ANNOTATED))


def _as_field(value: object) -> object:
    return protect("; ".join(value) if isinstance(value, tuple) else value)
