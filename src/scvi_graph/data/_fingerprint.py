"""Recognise a model's own cells after they were changed in place, as scanpy does, without a copy of their counts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from xxhash import xxh3_64_intdigest as digest

from scvi_graph.data._fields import SAVED_COUNTS, first_cells, is_whole, matrix_of
from scvi_graph.data._manager import CellManager
from scvi_graph.preprocessing import Cells, Counts
from scvi_graph.utils.arrays import scale_rows, with_values
from scvi_graph.utils.lazy import is_lazy

_N_PROBES = 16
_CELLS_INSPECTED = 200


class Fingerprint:
    """Checksums of the cells' matrices, and their counts of a few genes that about half of them express."""

    def __init__(self, manager: CellManager, cells: Cells):
        self._cells, self._genes, self._checksums = cells, manager.rna.var_names, _checksums(manager)
        self._names = manager.adata.obs_names
        self._proteins = [Counts(matrix).take().copy() for matrix in _matrices(manager)[1:]]
        if self._checksums[0] is not None and not is_lazy(cells.counts.matrix):
            rows = np.linspace(0, len(cells) - 1, _CELLS_INSPECTED).astype(int)
            detected = (cells.counts.take(rows) > 0).mean(axis=0)
            self._probes = np.argsort(np.abs(detected - 0.5), kind="stable")[:_N_PROBES]
            self._probe_counts = cells.counts.take(None, self._probes).copy()

    def matches(self, manager: CellManager) -> bool:
        """Tell whether these are still the same cells in the same order, be their counts raw or normalised."""
        covariates = (manager.covariates(), self._cells.covariates), (manager.continuous(), self._cells.continuous)
        if not (manager.rna.var_names.equals(self._genes) and all(np.array_equal(*pair) for pair in covariates)):
            return False
        matrices, changed = _matrices(manager), self._changed(manager)
        if any(is_whole(matrix) for matrix, is_changed in zip(matrices, changed, strict=True) if is_changed):
            return False
        if not changed[0] or (genes := matrices[0]) is None:
            return True
        if is_lazy(self._cells.counts.matrix):  # It still leads to the counts, whatever was made of it since.
            return is_lazy(genes) and np.array_equal(_first_zeros(genes), _first_zeros(self._cells.counts.matrix))
        return self._checksums[0] is not None and (self._has_same_zeros(genes) or self._undo(genes) is not None)

    def includes(self, names: pd.Index, cells: Cells) -> np.ndarray:
        """Tell which of some cells are among these, by their names and their total counts."""
        own = pd.MultiIndex.from_arrays([self._names, self._cells.counts.totals])
        return pd.MultiIndex.from_arrays([names, cells.counts.totals]).isin(own)

    def raw(self, manager: CellManager) -> Cells | None:
        """Give the raw counts of cells that match, or `None` if they can no longer be worked out."""
        rna, layer = manager.counts[0].locate(manager.adata)
        if self._checksums[0] is None:  # anndata closes and reopens a backed file as it sees fit.
            return replace(self._cells, counts=self._cells.counts.reopened(matrix_of(rna, layer)))
        if is_lazy(self._cells.counts.matrix) or not self._changed(manager)[0]:
            return self._cells
        for matrix in (matrix_of(rna, layer), *rna.layers.values(), getattr(rna.raw, "X", None)):
            if matrix is not None and matrix.shape == rna.shape and (counts := self._undo(matrix)) is not None:
                return replace(self._cells, counts=Counts(counts))
        return None

    @contextmanager
    def with_saved_counts(self, manager: CellManager, cells: Cells) -> Iterator[None]:
        """Put the raw counts of each matrix that was changed into a layer, for as long as the cells are written."""
        matrices = zip(manager.counts, [cells.counts.matrix, *self._proteins], self._changed(manager), strict=True)
        changed = [(field.locate(manager.adata)[0], counts) for field, counts, is_changed in matrices if is_changed]
        try:
            for part, counts in changed:
                part.layers[SAVED_COUNTS] = counts
            yield
        finally:
            for part, _ in changed:
                part.layers.pop(SAVED_COUNTS, None)

    def _changed(self, manager: CellManager) -> list[bool]:
        return [now != then for now, then in zip(_checksums(manager), self._checksums, strict=True)]

    def _has_same_zeros(self, matrix: Any) -> bool:
        """Normalising, taking logarithms and scaling all leave a gene's zeros as its lowest values."""
        is_zero = self._probe_counts.toarray() == 0
        values, telling = (
            sparse.csr_array(matrix[:, self._probes]).toarray(),
            is_zero.any(axis=0) & ~is_zero.all(axis=0),
        )
        return bool(telling.any()) and np.array_equal((values == values.min(axis=0))[:, telling], is_zero[:, telling])

    def _undo(self, matrix: Any) -> sparse.csr_array | None:
        """Undo any logarithm, and scale each cell back to its total. The probes tell whether that gave the counts."""
        if not matrix.min() >= 0:
            return None
        values, original, expected = sparse.csr_array(matrix, dtype=np.float64), self._cells.counts, self._probe_counts
        for base in (None, np.e, 2, 10):
            with np.errstate(all="ignore"):
                counts = values if base is None else with_values(values, np.expm1(values.data * np.log(base)))
                counts = scale_rows(counts, original.totals / np.maximum(counts.sum(axis=1), 1e-30))
            if np.allclose(counts[:, self._probes].toarray(), expected.toarray(), rtol=1e-3):
                found = counts.data if original.is_fractional else np.rint(counts.data)
                return with_values(counts, found.astype(np.float32)).copy()
        return None


def _matrices(manager: CellManager) -> list[Any]:
    return [matrix_of(*field.locate(manager.adata)) for field in manager.counts]


def _first_zeros(matrix: Any) -> np.ndarray:
    return sparse.csr_array(first_cells(matrix)).toarray() == 0


def _checksums(manager: CellManager) -> list[list[int] | None]:
    """Give one for each matrix in memory. A Dask array has its name, and a backed file is taken not to change."""
    found: list[list[int] | None] = []
    for matrix in _matrices(manager):
        if is_lazy(matrix):
            found.append([digest(matrix.name.encode())])
            continue
        parts = (matrix.data, matrix.indices, matrix.indptr) if sparse.issparse(matrix) else (matrix,)
        found.append([digest(part.ravel("K")) for part in parts] if isinstance(parts[0], np.ndarray) else None)
    return found
