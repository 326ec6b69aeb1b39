"""The names that genes go by, and the one way in which two lists of genes are matched."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

_SYMBOL_HEADING = re.compile(
    r"((gene|hgnc|mgi)[ _.]?)?symbols?|((external[ _.])?gene([ _.]short)?|feature)[ _.]?names?|genes?|_index",
    re.IGNORECASE,
)
_ID_HEADING = re.compile(r"(gene|feature)[ _.]?ids?|accession", re.IGNORECASE)
# Ensembl's ids, and those that it takes over from WormBase, FlyBase and TAIR. A bare number may be a row's.
_STABLE_ID = r"ENS[A-Z]*G\d+(?:\.\d+)?(?:_PAR_Y)?|WBGene\d+|FBgn\d+|AT[1-5CM]G\d{5}"
_ANY_ID = r"\d+|\D*\d{6,}.*"
_GENES_INSPECTED = 200


@dataclass(frozen=True, eq=False)
class GeneNames:
    """Each gene's entry in `var_names`, its stable id without a version, and its symbol. An unknown one is ""."""

    names: pd.Index
    ids: pd.Index
    symbols: pd.Index

    @classmethod
    def of(cls, var: Any) -> Self:
        """Gather the names from the index and the columns of a `var`."""
        names = _as_text(var.index)
        usual_first = sorted(var, key=lambda heading: not _ID_HEADING.fullmatch(str(heading)))
        columns = [names, *(var[heading] for heading in usual_first if var[heading].dtype.kind not in "biufc")]
        ids = next((_as_text(column) for column in columns if _are_mostly(f".*({_STABLE_ID})", column)), names)
        heading = symbol_heading(var)
        return cls.from_lists(names, ids, None if heading is None else var[heading])

    @classmethod
    def from_lists(cls, names: Any, ids: Any = None, symbols: Any = None) -> Self:
        """Take each gene's id or symbol from its name, where no other is given."""
        names = _as_text(names)
        ids = names if ids is None else _or_else(_as_text(ids), names)
        ids = ids.str.replace(rf"^.*?({_STABLE_ID})$|^.*$", r"\1", regex=True)
        own = names.str.replace(rf"(^|_)(?:{_STABLE_ID})$|^\d+$", "", regex=True)  # Also undoes `tell_apart`.
        return cls(names, without_versions(ids), own if symbols is None else _or_else(_as_text(symbols), own))

    @cached_property
    def shown(self) -> pd.Index:
        """The names that results use: the symbols if `var_names` are identifiers, and else those."""
        if not are_identifiers(self.names):
            return self.names
        return tell_apart(_or_else(self.symbols, self.names), _or_else(self.ids, self.names))

    @property
    def is_mitochondrial(self) -> np.ndarray:
        """Whether each gene's symbol is like `MT-CO1`, `mt-Co1` or `mt:CoI`, after any genome's prefix."""
        return np.asarray(self.symbols.str.contains(r"(?:^|_)mt[-:.]", case=False), dtype=bool)

    def match(self, theirs: GeneNames) -> tuple[np.ndarray, np.ndarray]:
        """Give each gene's position among `theirs` or -1, and the mask of those left out as ambiguous.

        Ids go first, since symbols are renamed and reused. A name that two genes of either side have matches nothing.
        """
        positions, is_ambiguous = np.full(len(self.names), -1), np.zeros(len(self.names), dtype=bool)
        kinds = (self.ids, theirs.ids), (self.symbols, theirs.symbols)
        if self.names.equals(theirs.names) and all(((a == b) | (a == "") | (b == "")).all() for a, b in kinds):
            return np.arange(len(positions)), is_ambiguous
        names = self.names
        if all((genes.symbols != "").any() for genes in (self, theirs)):  # Then numbers are only those of rows.
            names = names.where(~names.str.isdigit(), "")
        is_free, pairs = np.ones(len(theirs.names) + 1, dtype=bool), [kinds[0], (names, theirs.names), kinds[1]]
        for a, b in pairs:
            single = np.flatnonzero(~b.duplicated(keep=False) & (b != ""))
            found = np.append(single, -1)[b[single].get_indexer(a)]
            is_new = (positions < 0) & (found >= 0) & is_free[found] & ~a.duplicated(keep=False)
            positions[is_new], is_free[found[is_new]] = found[is_new], False
        for a, b in pairs:
            is_ambiguous |= (positions < 0) & (a != "") & a.isin(b[is_free[:-1]])
        return positions, is_ambiguous

    def find(self, wanted: Iterable[str]) -> list[list[int]]:
        """Give, for each name of any kind, the positions of all genes that have it."""
        given = _as_text(list(wanted))
        plain = without_versions(given).tolist()
        return [self._places.get(name) or self._places.get(bare, []) for name, bare in zip(given, plain, strict=True)]

    def translate(self, wanted: Sequence[str]) -> list[str]:
        """Give the names that results use for these. One that fits no gene, or several, stays as it is."""
        shown, found = self.shown.tolist(), self.find(wanted)
        return [shown[places[0]] if len(places) == 1 else name for name, places in zip(wanted, found, strict=True)]

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for kind in (self.symbols, self.ids, self.shown, self.names):  # A later kind overrules an earlier one.
            of_kind: dict[str, list[int]] = {}
            for position, name in enumerate(kind.tolist()):
                of_kind.setdefault(name, []).append(position)
            places |= of_kind
        return places | {"": []}


def shown_names(adata: Any) -> pd.Index:
    """Give the names that results use for an AnnData's genes."""
    return GeneNames.of(adata.var).shown if are_identifiers(adata.var_names) else adata.var_names


def symbol_heading(var: Any) -> str | None:
    """Give the column of a `var` that holds symbols, if any."""
    headings = (heading for heading in var if _SYMBOL_HEADING.fullmatch(str(heading)))
    return next((key for key in headings if var[key].dtype.kind not in "biufc" and not are_identifiers(var[key])), None)


def are_identifiers(names: Any) -> bool:
    """Tell whether most of some genes' names are ids or numbers."""
    return _are_mostly(f"{_ANY_ID}|{_STABLE_ID}", names)


def without_versions(names: pd.Index) -> pd.Index:
    """Cut the version from Ensembl ids, which changes from one release of the annotation to the next."""
    return names.str.replace(r"^(ENS[A-Z]*G\d+)\.\d+(_PAR_Y)?$", r"\1\2", regex=True)


def tell_apart(symbols: pd.Index, ids: pd.Index) -> pd.Index:
    """Add its id to a symbol that several genes share. A running number would differ from file to file."""
    return symbols.where(~symbols.duplicated(keep=False) | ids.duplicated(keep=False), symbols + "_" + ids)


def _are_mostly(pattern: str, names: Any) -> bool:
    some = _as_text(pd.Index(names)[:: max(len(names) // _GENES_INSPECTED, 1)])
    return bool(2 * some.str.fullmatch(pattern).sum() > (some != "").sum())


def _as_text(names: Any) -> pd.Index:
    return pd.Index(pd.Index(names, dtype=object).fillna(""), dtype=str).rename(None)


def _or_else(names: pd.Index, others: pd.Index) -> pd.Index:
    return names.where(names != "", others)
