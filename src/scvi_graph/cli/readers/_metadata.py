"""A table about the cells, which GEO and R workflows keep apart from the counts."""

import logging
from pathlib import Path

import pandas as pd
from anndata import AnnData

from scvi_graph.cli.readers._annotations import listed, parse_column, set_column
from scvi_graph.cli.readers._grid import open_grid

__all__ = ["add_metadata"]

logger = logging.getLogger(__name__)


def add_metadata(adata: AnnData, path: Path) -> None:
    """Add the table's columns to ``obs``, matching its first column with the cells' names."""
    with open_grid(path) as (header, rows):
        first, *columns = zip(*(row.fields for row in rows), strict=True)
    names = pd.Index([name.strip() for name in first])
    for index, place in ((names, "this table"), (adata.obs_names, "the counts")):
        if not index.is_unique:
            raise ValueError(f"cells cannot be matched: {listed(index[index.duplicated()], 3)} repeat in {place}.")
    positions = names.get_indexer(adata.obs_names)
    n_missing = (positions < 0).sum()
    if n_missing == adata.n_obs:
        raise ValueError(
            f"its first column ({listed(names, 2)}) names none of the cells ({listed(adata.obs_names, 2)})."
        )
    if n_missing:
        logger.info(f"{path.name} says nothing of {n_missing} of the {adata.n_obs} cells.")
    for heading, texts in zip(header.fields[1:], columns, strict=True):
        set_column(adata.obs, heading or "unnamed", parse_column([texts[at] if at >= 0 else "" for at in positions]))
