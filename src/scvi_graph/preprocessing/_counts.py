"""One reader for every way that a count matrix is stored."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, Self

import numpy as np
from scipy import sparse

from scvi_graph.utils.lazy import in_row_blocks, is_lazy, map_blocks, rows_of_blocks
from scvi_graph.utils.parallel import map_pieces, slices
from scvi_graph.utils.sparse_rows import sparse_block

_CHUNK_ENTRIES = 16_000_000  # cells x genes in a chunk: 64 MB if it is dense


class Counts:
    """A checked cells x genes matrix, read in float32 CSR chunks.

    Parameters
    ----------
    matrix
        Dense, sparse, backed or a Dask array. It is never written to.

    Attributes
    ----------
    totals
        Each cell's sum over all genes.
    is_fractional
        Whether any value is not a whole number.
    n_entries
        The number of values that are stored in sparse form.
    maximum
        The largest value.
    """

    def __init__(self, matrix: Any):
        if getattr(matrix, "format", "csr") != "csr":
            # Rows of a column-major matrix cannot be read in chunks.
            matrix = (matrix if sparse.issparse(matrix) else matrix.to_memory()).tocsr()
        if np.dtype(matrix.dtype).kind not in "biuf":
            raise ValueError(f"The counts must be numbers, but their type is {matrix.dtype}.")
        self.matrix = matrix
        self.shape: tuple[int, int] = matrix.shape
        if 0 in self.shape:
            raise ValueError(f"The counts are empty: {self.shape[0]} cells x {self.shape[1]} genes.")
        self._chunk_rows = max(1, _CHUNK_ENTRIES // self.shape[1])
        if is_lazy(matrix):
            self.matrix = in_row_blocks(matrix, self._chunk_rows)
        scans = self.map(lambda rows, chunk: (chunk.nnz, *_scan(rows, chunk)), "Checking counts")
        n_entries, totals, maxima, fractional, invalid = zip(*scans, strict=True)
        _refuse_invalid([found for found in invalid if found is not None])
        self.totals: np.ndarray = np.concatenate(totals)
        self.n_entries: int = sum(n_entries)
        self.maximum: float = max(maxima)
        self.is_fractional: bool = any(fractional)

    def map[Result](
        self, work: Callable[[slice, sparse.csr_array], Result], description: str, wanted: np.ndarray | None = None
    ) -> Iterator[Result]:
        """Yield `work(rows, chunk)` in order, for all chunks or for those that hold any of the `wanted` rows.

        Chunks may share memory with the matrix. `work` must return its result and write nowhere, since on a Dask
        cluster it runs in other processes.
        """
        pieces = rows_of_blocks(self.matrix) if is_lazy(self.matrix) else slices(self.shape[0], self._chunk_rows)
        numbers = list(range(len(pieces)))
        if wanted is not None:
            numbers = np.unique(np.searchsorted([rows.stop for rows in pieces], wanted, side="right")).tolist() or [0]
        if is_lazy(self.matrix):
            return map_blocks(lambda rows, block: work(rows, _as_csr(block)), self.matrix, numbers, description)
        return map_pieces(lambda rows: work(rows, self._read(rows)), [pieces[at] for at in numbers], description)

    def collect(
        self, work: Callable[[slice, sparse.csr_array], tuple[np.ndarray, ...]], description: str
    ) -> list[np.ndarray]:
        """Give the arrays of `work` for all cells. Each chunk's rows go into place as they come."""
        wholes: list[np.ndarray] = []
        for rows, parts in self.map(lambda rows, chunk: (rows, work(rows, chunk)), description):
            wholes = wholes or [np.empty((self.shape[0], *part.shape[1:]), part.dtype) for part in parts]
            for whole, part in zip(wholes, parts, strict=True):
                whole[rows] = part
        return wholes

    def reopened(self, matrix: Any) -> Self:
        """Read the same counts through another handle of their file, without checking them again."""
        counts = copy(self)
        if not (sparse.issparse(self.matrix) or is_lazy(self.matrix)):
            counts.matrix = matrix
        return counts

    def chunks(self) -> Iterator[tuple[slice, sparse.csr_array]]:
        """Yield each slice of rows with its counts."""
        return self.map(lambda rows, chunk: (rows, chunk), "Reading counts")

    def take(self, rows: np.ndarray | None = None, genes: np.ndarray | None = None) -> sparse.csr_array:
        """Give some rows and genes, by position, in memory. The result may share memory with the matrix."""
        if genes is not None and np.array_equal(genes, np.arange(self.shape[1])):
            genes = None
        if sparse.issparse(self.matrix) and genes is None:
            return _as_csr(self.matrix if rows is None else self.matrix[rows])
        wanted, order = (None, None) if rows is None else np.unique(np.arange(self.shape[0])[rows], return_inverse=True)

        def cut(piece: slice, chunk: sparse.csr_array) -> sparse.csr_array:
            if wanted is None:
                return sparse_block(chunk, None, genes)
            first, last = np.searchsorted(wanted, [piece.start, piece.stop])
            return sparse_block(chunk, wanted[first:last] - piece.start, genes)

        taken = sparse.vstack(list(self.map(cut, "Reading counts", wanted)), format="csr")
        return taken if order is None or np.array_equal(order, np.arange(taken.shape[0])) else taken[order]

    def _read(self, rows: slice) -> sparse.csr_array:
        matrix = self.matrix
        if not sparse.issparse(matrix):
            return _as_csr(matrix[rows])
        # Slicing would copy the entries.
        starts = matrix.indptr[rows.start : rows.stop + 1]
        chunk = sparse.csr_array((rows.stop - rows.start, self.shape[1]), dtype=matrix.dtype)
        chunk.data, chunk.indices = matrix.data[starts[0] : starts[-1]], matrix.indices[starts[0] : starts[-1]]
        chunk.indptr = starts - starts[0]
        if matrix.has_canonical_format:  # SciPy remembers that of the whole, and would check each chunk at each pass.
            chunk.has_canonical_format = True
        return _as_csr(chunk)


def _as_csr(block: Any) -> sparse.csr_array:
    """Give float32 CSR with sorted, distinct entries, copying only if needed."""
    if not sparse.issparse(block):
        return sparse.csr_array(np.asarray(block, dtype=np.float32))
    block = block if isinstance(block, sparse.csr_array) else sparse.csr_array(block)
    if not block.has_canonical_format:
        block = block.astype(np.float32)
        block.sum_duplicates()
    return block.astype(np.float32, copy=False)


def _scan(rows: slice, chunk: sparse.csr_array) -> tuple[np.ndarray, float, bool, tuple[int, int, int, float] | None]:
    values = chunk.data
    lowest, highest = values.min(initial=0), values.max(initial=0)
    if lowest >= 0 and np.isfinite(highest):
        totals = chunk @ np.ones(chunk.shape[1], dtype=np.float32)
        return totals, float(highest), bool((values != np.rint(values)).any()), None
    bad = np.flatnonzero(~np.isfinite(values) | (values < 0))
    row = rows.start + int(np.searchsorted(chunk.indptr, bad[0], side="right")) - 1
    return np.empty(0), 0, False, (len(bad), row, int(chunk.indices[bad[0]]), float(values[bad[0]]))


def _refuse_invalid(found: list[tuple[int, int, int, float]]) -> None:
    if found:
        _, row, column, value = found[0]
        raise ValueError(
            f"The counts hold {sum(chunk[0] for chunk in found)} negative, NaN or infinite values; the first is "
            f"{value:g}, at cell {row}, gene {column}. Pass raw counts, not scaled data: `layer=` picks a layer."
        )
