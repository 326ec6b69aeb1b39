"""Write annotated cells, and tables that are safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import pandas as pd
from anndata import AnnData

from scvi_graph.io._folder import ANNOTATED
from scvi_graph.utils.h5ad import write_h5

# Whatever starts like a formula, except for a signed number.
_FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?\Z)\s*[-+=@]")


def write_results(adata: AnnData, tables: Mapping[str, pd.DataFrame], folder: str | PathLike[str]) -> None:
    """Write `annotated.h5ad`, and a CSV file for each table.

    Parameters
    ----------
    adata
        The cells, whose names are kept exactly.
    tables
        Tables by name. Text that a spreadsheet would run as a formula gets an apostrophe in front.
    folder
        An existing folder, such as that of :func:`results_folder`.
    """
    for name, table in tables.items():
        texts = {heading: column.map(_as_text) for heading, column in table.select_dtypes(exclude="number").items()}
        table = table.assign(**texts).rename(columns=_as_text)
        table.to_csv(Path(folder, f"{name}.csv"), index=False, quoting=csv.QUOTE_NONNUMERIC)
    write_h5(adata, Path(folder, ANNOTATED))


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
