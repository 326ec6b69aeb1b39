"""The cells that a model is given, in the model's own order of genes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from scvi_graph.preprocessing._counts import Counts
from scvi_graph.utils.sparse_rows import sparse_block


@dataclass(frozen=True)
class Cells:
    """Counts and covariates."""

    #: Cells x genes, as the user holds them.
    counts: Counts
    #: For each gene that the model was set up with, its column in `counts`, or -1.
    columns: np.ndarray
    #: Cells x covariates, the batch first. Categories count from 1; 0 is for those too small to correct.
    covariates: np.ndarray
    #: For each covariate, one more than its highest code.
    n_categories: tuple[int, ...]
    #: Cells x continuous covariates.
    continuous: np.ndarray
    #: Cells x proteins in the model's order, if it has any.
    proteins: sparse.csr_array | None = None
    #: Whether each column of `counts` is a mitochondrial gene.
    is_mitochondrial: np.ndarray | np.bool = np.False_
    #: The cells that nothing may be fitted on, and those of them that are no cell's neighbour either.
    is_excluded: np.ndarray | np.bool = np.False_
    is_droplet: np.ndarray | np.bool = np.False_

    def __len__(self) -> int:
        return self.counts.shape[0]

    @property
    def usable(self) -> np.ndarray:
        """The rows that have counts and are not excluded."""
        return np.flatnonzero((self.counts.totals > 0) & ~self.is_excluded)

    @property
    def n_usable_entries(self) -> int:
        """About how many values those rows store."""
        totals = self.counts.totals
        return round(self.counts.n_entries * totals[self.usable].sum(dtype=float) / max(totals.sum(dtype=float), 1))

    def subset(self, rows: np.ndarray) -> Self:
        """Give some of the cells, in memory and without marks."""
        counts, proteins = Counts(self.counts.take(rows)), None if self.proteins is None else self.proteins[rows]
        cut = replace(self, counts=counts, proteins=proteins, is_excluded=np.False_, is_droplet=np.False_)
        return replace(cut, covariates=self.covariates[rows], continuous=self.continuous[rows])

    def select(self, chunk: sparse.csr_array, genes: np.ndarray) -> sparse.csr_array:
        """Give the model's `genes` from some rows of `counts`. Missing genes are zero."""
        columns = self.columns[genes]
        if np.array_equal(columns, np.arange(chunk.shape[1])):
            return chunk
        return _placed(sparse_block(chunk, None, columns[columns >= 0]), columns)

    def take(self, rows: np.ndarray | None, genes: np.ndarray) -> sparse.csr_array:
        """Read some cells' counts of the model's `genes`."""
        columns = self.columns[genes]
        return _placed(self.counts.take(rows, columns[columns >= 0]), columns)


def _placed(found: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    if found.shape[1] == len(columns):
        return found
    positions = np.flatnonzero(columns >= 0).astype(found.indices.dtype)
    return sparse.csr_array((found.data, positions[found.indices], found.indptr), (found.shape[0], len(columns)))
