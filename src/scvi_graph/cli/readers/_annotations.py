"""What travels with the counts: columns about cells, and antibody counts."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

__all__ = ["PROTEIN_COUNTS", "PROTEIN_NAMES", "attach_proteins", "listed", "parse_column", "set_column"]

logger = logging.getLogger(__name__)

PROTEIN_COUNTS = "protein_counts"
PROTEIN_NAMES = "protein_names"


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names for a message."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest or "none"


def attach_proteins(adata: AnnData, counts: Any, names: Iterable[str]) -> None:
    """Keep antibody counts beside the genes. Not as a DataFrame: h5ad cannot store a column named ``HLA-A/B/C``."""
    adata.obsm[PROTEIN_COUNTS] = counts.toarray() if sparse.issparse(counts) else np.asarray(counts)
    adata.uns[PROTEIN_NAMES] = np.array(list(names), dtype=object)


def set_column(frame: pd.DataFrame, name: str, values: Any) -> str:
    """Add a column by position. Any column of that name is kept under another, which is returned."""
    kept = name
    if name in frame:
        kept = f"{name}_original"
        while kept in frame:
            kept += "_"
        frame[kept] = frame.pop(name).array
        logger.info(f"The input's column {name!r} is kept as {kept!r}.")
    frame[name] = values.array if isinstance(values, pd.Series) else values
    return kept


def parse_column(texts: Sequence[str]) -> np.ndarray | pd.Categorical:
    """Give numbers if nothing is lost by it, and else categories. Only an empty field is missing: ``NA`` is a name."""
    column = pd.Series([text.strip() or None for text in texts], dtype=object)
    filled = column.dropna()
    numbers = pd.to_numeric(filled, errors="coerce")
    is_numeric = numbers.notna().all() and numbers.nunique() == filled.nunique()
    if is_numeric and not filled.str.match(r"0\d").any():
        return numbers.reindex(column.index).to_numpy()
    return pd.Categorical(column)
