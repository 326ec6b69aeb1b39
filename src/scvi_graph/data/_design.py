"""The genes, proteins and batches that a model knows, and how other data are matched to them by name."""

import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from anndata import AnnData

from scvi_graph.data._counts import get_counts
from scvi_graph.data._source import Source
from scvi_graph.preprocessing import Observations
from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, notice

logger = logging.getLogger(__name__)

#: Column of `var` that marks the genes which `prepare_query_anndata` added.
PADDED = "_scvi_graph_padded"
_LEAST_OVERLAP = 0.5
_N_NAMED = 10


@dataclass(frozen=True)
class Categories:
    """A covariate's values as text. The corrected ones are coded from 1, and those with too few cells as 0."""

    corrected: tuple[str, ...] = ()
    too_small: tuple[str, ...] = ()

    def extended(self, column: pd.Series | None) -> Self:
        """Add a column's new values, in the order of their first cells, so that the column's type does not matter."""
        if column is None:
            return self
        codes, names = _factorize(column)
        known = {*self.corrected, *self.too_small}
        new = {name: size for name, size in zip(names, np.bincount(codes), strict=True) if name not in known}
        small = [name for name, size in new.items() if size < FEWEST_CELLS_AVERAGED]
        if small:
            notice(
                f"{len(small)} of the values of obs[{column.name!r}] have fewer than {FEWEST_CELLS_AVERAGED} cells, "
                f"too few to correct, and their cells are left as they are: {_some(small)}."
            )
        large = [name for name, size in new.items() if size >= FEWEST_CELLS_AVERAGED]
        return type(self)((*self.corrected, *large), (*self.too_small, *small))

    def codes(self, column: pd.Series) -> np.ndarray:
        """Code a column, or raise a `ValueError` that names its unknown values."""
        codes, names = _factorize(column)
        lookup = dict.fromkeys(self.too_small, 0) | {name: code for code, name in enumerate(self.corrected, 1)}
        if unseen := [name for name in names if name not in lookup]:
            raise ValueError(
                f"The model has not seen these values of {column.name!r}: {_some(unseen)}. It knows "
                f"{_some(list(lookup))}. Map new batches with `load_query_data`."
            )
        return np.array([lookup[name] for name in names], dtype=np.int64)[codes]


@dataclass(frozen=True)
class Design:
    """Names of all genes and proteins at setup, and the categories of the batch and each further covariate."""

    gene_names: tuple[str, ...]
    protein_names: tuple[str, ...]
    categories: tuple[Categories, ...]

    @classmethod
    def of(cls, source: Source) -> Self:
        """Describe the training data."""
        proteins = () if source.protein is None else _names(source.protein)
        return cls(_names(source.rna), proteins, (Categories(),) * len(source.covariates)).extended(source)

    @property
    def n_categories(self) -> tuple[int, ...]:
        """For each covariate, one more than its highest code."""
        return tuple(len(categories.corrected) + 1 for categories in self.categories)

    def extended(self, source: Source) -> Self:
        """Add the categories that are new in `source`."""
        pairs = zip(self.categories, source.covariates, strict=True)
        return replace(self, categories=tuple(categories.extended(column) for categories, column in pairs))

    def covariates(self, source: Source) -> np.ndarray:
        """Code the cells' covariates."""
        codes = np.zeros((source.rna.n_obs, len(self.categories)), dtype=np.int64)
        for position, (categories, column) in enumerate(zip(self.categories, source.covariates, strict=True)):
            if column is not None:
                codes[:, position] = categories.codes(column)
        return codes

    def observe(self, source: Source, modelled: np.ndarray | None) -> Observations:
        """Check the cells and put them in the model's terms. `modelled` are the genes that matter, if chosen yet."""
        columns = self.gene_columns(source.rna, modelled)
        covariates = self.covariates(source)
        proteins = None
        if source.protein is not None:
            found = match_names(self.protein_names, source.protein, None, "proteins")
            if missing := [name for name, column in zip(self.protein_names, found, strict=True) if column < 0]:
                raise ValueError(f"The model needs all of its proteins, but these are missing: {_some(missing)}.")
            proteins = get_counts(source.protein, source.protein_layer).take(None, found)
        return Observations(get_counts(source.rna, source.layer), columns, covariates, self.n_categories, proteins)

    def gene_columns(self, rna: AnnData, modelled: np.ndarray | None) -> np.ndarray:
        """Give each known gene's column in `rna`, or -1. Report the overlap, and refuse one that is too low."""
        columns = match_names(self.gene_names, rna, modelled, "genes")
        if PADDED in rna.var:
            columns[(columns >= 0) & np.asarray(rna.var[PADDED], dtype=bool)[columns]] = -1
        needed = np.arange(len(columns)) if modelled is None else modelled
        n_found = int((columns[needed] >= 0).sum())
        overlap = f"The data have {n_found:,} of the model's {len(needed):,} genes ({n_found / len(needed):.0%})."
        if n_found < _LEAST_OVERLAP * len(needed):
            raise ValueError(
                f"{overlap} The model's are named like {[self.gene_names[gene] for gene in needed[:3]]} and the "
                f"data's like {list(rna.var_names[:3])}. Use the same species and kind of names, and all genes."
            )
        if n_found < len(needed):
            notice(f"{overlap} The missing ones are taken to be at their mean.")
        elif not np.array_equal(columns, np.arange(rna.n_vars)):
            logger.info(f"{overlap} They are matched by name.")
        return columns


def match_names(known: tuple[str, ...], data: AnnData, needed: np.ndarray | None, what: str) -> np.ndarray:
    """Give each known name's position in `data.var_names`, or -1. A repeated name is refused, or -1 if not needed."""
    given = _names(data)
    if given == known:
        return np.arange(len(known))
    ours, theirs = pd.Index(known), pd.Index(given)
    repeated = ours.duplicated(keep=False) & ours.isin(theirs) | ours.isin(theirs[theirs.duplicated()])
    if len(ambiguous := (ours[repeated] if needed is None else ours[needed][repeated[needed]]).unique()):
        raise ValueError(
            f"The {what} cannot be matched by name, because these names are repeated: {_some(list(ambiguous))}. Call "
            "`var_names_make_unique()` on the training data and on these, or keep the same order."
        )
    first = np.flatnonzero(~theirs.duplicated())
    return np.where(repeated, -1, np.append(first, -1)[theirs[first].get_indexer(ours)])


def _names(data: AnnData) -> tuple[str, ...]:
    return tuple(map(str, data.var_names.tolist()))


def _factorize(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    codes, values = pd.factorize(column)
    # 1 and "1" are one batch.
    merged, names = pd.factorize(np.array([str(value) for value in values], dtype=object))
    return merged[codes], list(names)


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:_N_NAMED])) + ", …" * (len(names) > _N_NAMED)
