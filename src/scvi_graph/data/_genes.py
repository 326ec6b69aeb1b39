"""Match genes and proteins by name."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scvi_graph.utils.arrays import notice

logger = logging.getLogger(__name__)

#: Column of `var` that marks the genes which `prepare_query_anndata` added.
PADDED = "_scvi_graph_padded"
_LEAST_OVERLAP = 0.5
_N_NAMED = 10


def gene_columns(known: tuple[str, ...], rna: AnnData, modelled: np.ndarray | None) -> np.ndarray:
    """Give each known gene's column in `rna`, or -1. Report the overlap, and refuse one that is too low."""
    columns = match_names(known, rna, modelled, "genes")
    if PADDED in rna.var:
        columns[(columns >= 0) & np.asarray(rna.var[PADDED], dtype=bool)[columns]] = -1
    needed = np.arange(len(columns)) if modelled is None else modelled
    n_found = int((columns[needed] >= 0).sum())
    overlap = f"The data have {n_found:,} of the model's {len(needed):,} genes ({n_found / len(needed):.0%})."
    if n_found < _LEAST_OVERLAP * len(needed):
        raise ValueError(
            f"{overlap} The model's are named like {[known[gene] for gene in needed[:3]]} and the "
            f"data's like {list(rna.var_names[:3])}. Use the same species and kind of names, and all genes."
        )
    if n_found < len(needed):
        notice(f"{overlap} The missing ones are taken to be at their mean.")
    elif not np.array_equal(columns, np.arange(rna.n_vars)):
        logger.info(f"{overlap} They are matched by name.")
    return columns


def match_names(known: tuple[str, ...], data: AnnData, needed: np.ndarray | None, what: str) -> np.ndarray:
    """Give each known name's position in `data.var_names`, or -1. A repeated name that is needed is refused."""
    given = var_names(data)
    if given == known:
        return np.arange(len(known))
    ours, theirs = pd.Index(known), pd.Index(given)
    repeated = ours.duplicated(keep=False) & ours.isin(theirs) | ours.isin(theirs[theirs.duplicated()])
    if len(ambiguous := (ours[repeated] if needed is None else ours[needed][repeated[needed]]).unique()):
        raise ValueError(
            f"The {what} cannot be matched by name, because these names are repeated: {list_some(list(ambiguous))}. "
            "Call `var_names_make_unique()` on the training data and on these, or keep the same order."
        )
    first = np.flatnonzero(~theirs.duplicated())
    return np.where(repeated, -1, np.append(first, -1)[theirs[first].get_indexer(ours)])


def gene_positions(genes: Any, names: pd.Index) -> np.ndarray:
    """Give the positions of the genes that a user chose, by name or by a mask."""
    wanted = np.atleast_1d(np.asarray(genes))
    if wanted.dtype == bool and len(wanted) == len(names):
        chosen = wanted
    elif len(unknown := pd.Index(wanted).difference(names)):
        raise ValueError(f"{len(unknown)} of `genes` are not in var_names, such as {list(unknown[:5])}.")
    else:
        chosen = names.isin(wanted)
    if not chosen.any():
        raise ValueError("`genes` is empty. Pass names or a mask, or None to let the model choose.")
    return np.flatnonzero(chosen)


def reindex_genes(adata: AnnData, columns: np.ndarray, names: pd.Index) -> AnnData:
    """Give a copy with these columns under these names. A column of -1 becomes zeros, and is marked in `var`."""
    if adata.isbacked:
        raise ValueError("A backed file cannot be changed. Pass it straight to `load_query_data`.")
    is_padded = columns < 0
    is_in_order = np.array_equal(columns, np.arange(adata.n_vars))
    with warnings.catch_warnings(action="ignore"):  # about the stand-ins' repeated names
        prepared: Any = (adata if is_in_order else adata[:, np.maximum(columns, 0)]).copy()
    var = prepared.var.set_axis(names).mask(np.broadcast_to(is_padded[:, None], prepared.var.shape))
    for key in var:
        if var[key].dtype == object:  # Text and flags with gaps are writable only as categories.
            var[key] = var[key].astype("category")
    prepared.var = var.assign(**{PADDED: is_padded})
    if not is_padded.any():
        return prepared
    prepared.varm, prepared.varp = {}, {}
    for matrix in (prepared.X, *prepared.layers.values()):
        if sparse.issparse(matrix):
            matrix.data[is_padded[matrix.tocoo(copy=False).col]] = 0
            matrix.eliminate_zeros()
        elif matrix is not None:
            matrix[:, is_padded] = 0
    return prepared


def var_names(data: AnnData) -> tuple[str, ...]:
    """Give the names of the columns as text."""
    return tuple(map(str, data.var_names.tolist()))


def list_some(names: Sequence[str]) -> str:
    """Quote the first few names, for a message."""
    return ", ".join(map(repr, names[:_N_NAMED])) + ", …" * (len(names) > _N_NAMED)
