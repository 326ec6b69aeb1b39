"""Find a model's genes and proteins among the columns of an AnnData."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scvi_graph.data._gene_names import GeneNames
from scvi_graph.utils.arrays import notice

logger = logging.getLogger(__name__)

#: Column of `var` that marks the genes which `prepare_query_anndata` added.
PADDED = "_scvi_graph_padded"
_LEAST_OVERLAP = 0.5
_N_NAMED = 10


def gene_columns(known: GeneNames, rna: AnnData, modelled: np.ndarray | None) -> np.ndarray:
    """Give each known gene's column in `rna`, or -1. Report the overlap, and refuse one that is too low."""
    needed = np.arange(len(known.names)) if modelled is None else modelled
    columns, ambiguous = match_names(known, rna.var, needed, "genes")
    if PADDED in rna.var:
        columns[(columns >= 0) & np.asarray(rna.var[PADDED], dtype=bool)[columns]] = -1
    n_found = int((columns[needed] >= 0).sum())
    overlap = f"The data have {n_found:,} of the model's {len(needed):,} genes ({n_found / len(needed):.0%})."
    if ambiguous:
        overlap += f" These are not counted, since their symbol or id fits several genes: {list_some(ambiguous)}."
    if n_found < _LEAST_OVERLAP * len(needed):
        raise ValueError(
            f"{overlap} The model's are named like {list(known.names[needed[:3]])} and the data's like "
            f"{list(rna.var_names[:3])}. Use the same species, and all genes. If one side has only symbols and the "
            "other only Ensembl ids, add the model's kind to the data, as `var['gene_symbols']` or `var['gene_ids']`."
        )
    if n_found < len(needed):
        notice(f"{overlap} The missing ones are taken to be at their mean.")
    elif not np.array_equal(columns, np.arange(rna.n_vars)) or var_names(rna) != tuple(known.names):
        logger.info(f"{overlap} They are matched by id or by name.")
    return columns


def match_names(known: GeneNames, var: Any, needed: np.ndarray | slice, what: str) -> tuple[np.ndarray, list[str]]:
    """Give each known feature's row in `var` or -1, and the `needed` ones that are left out as ambiguous.

    One that is ambiguous because `var_names` repeat is refused, since users can mend that.
    """
    given = GeneNames.of(var)
    columns, is_ambiguous = known.match(given)
    is_repeated = known.names.duplicated(keep=False) | known.names.isin(given.names[given.names.duplicated()])
    if len(repeated := known.names[needed][(is_ambiguous & is_repeated)[needed]].unique()):
        raise ValueError(
            f"The {what} cannot be matched by name, because these names are repeated: {list_some(list(repeated))}. "
            "Call `var_names_make_unique()` on the training data and on these, or keep the same order."
        )
    return columns, list(known.shown[needed][is_ambiguous[needed]])


def gene_positions(genes: Any, known: GeneNames) -> np.ndarray:
    """Give the positions of the genes that a user chose, by any of their names or by a mask."""
    wanted = np.atleast_1d(np.asarray(genes))
    if wanted.dtype == bool and len(wanted) == len(known.names):
        chosen = np.flatnonzero(wanted)
    else:
        found = known.find(wanted)
        if unknown := [str(name) for name, places in zip(wanted, found, strict=True) if not places]:
            raise ValueError(f"{len(unknown)} of `genes` are not in var_names, such as {unknown[:5]}.")
        chosen = np.unique([place for places in found for place in places])
    if not len(chosen):
        raise ValueError("`genes` is empty. Pass names or a mask, or None to let the model choose.")
    return chosen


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
