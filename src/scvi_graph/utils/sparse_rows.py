"""Sums and blocks of some rows of a CSR matrix. SciPy would first copy those rows, which takes longer."""

import numba
import numpy as np
from scipy import sparse

#: Compiles a loop once for each installation, and lets threads run it side by side.
compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


def group_moments(
    matrix: sparse.csr_array, groups: np.ndarray, rows: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Give groups x columns of the sums, and of the sums of squares, of all rows or of `rows`."""
    sums = np.zeros((groups.max() + 1, matrix.shape[1], 2), dtype=np.float32)
    rows = np.arange(len(groups)) if rows is None else rows
    _add_moments(*_parts(matrix), rows.astype(np.int64), groups.astype(np.int64), sums)
    return sums[..., 0], sums[..., 1]


def dense_block(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Give `matrix[rows][:, columns]` in dense form."""
    places = np.full(matrix.shape[1], len(columns), dtype=np.uint32)
    places[columns] = np.arange(len(columns))
    block = np.empty((len(rows), len(columns)), dtype=np.float32)
    _fill(*_parts(matrix), rows.astype(np.int64), places, block, np.empty(len(columns) + 1, dtype=np.float32))
    return block


def sparse_block(matrix: sparse.csr_array, rows: np.ndarray | None, columns: np.ndarray | None) -> sparse.csr_array:
    """Give `matrix[rows][:, columns]`, where `None` stands for all."""
    if columns is None or np.bincount(columns).max(initial=0) > 1:
        matrix = matrix if rows is None else matrix[rows]
        return matrix if columns is None else matrix[:, columns]
    rows = np.arange(matrix.shape[0]) if rows is None else rows.astype(np.int64)
    places = np.full(matrix.shape[1], -1, dtype=np.int32)
    places[columns] = np.arange(len(columns))
    room = int((matrix.indptr[rows + 1] - matrix.indptr[rows]).sum()) + 1
    values, indices = np.empty(room, matrix.dtype), np.empty(room, np.int32)
    starts = np.zeros(len(rows) + 1, dtype=np.int32)
    _keep(*_parts(matrix), rows, places, starts, indices, values)
    return sparse.csr_array((values[: starts[-1]], indices[: starts[-1]], starts), shape=(len(rows), len(columns)))


def _parts(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # Unsigned positions spare the loops a check for negative ones.
    return matrix.indptr.astype(np.uint64), matrix.indices.view(f"u{matrix.indices.itemsize}"), matrix.data


@compiled
def _add_moments(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, rows: np.ndarray, groups: np.ndarray, sums: np.ndarray
) -> None:
    for position in range(len(rows)):
        row, own = rows[position], sums[groups[position]]
        for entry in range(starts[row], starts[row + 1]):
            own[columns[entry], 0] += values[entry]
            own[columns[entry], 1] += values[entry] * values[entry]


@compiled
def _fill(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    places: np.ndarray,
    block: np.ndarray,
    line: np.ndarray,
) -> None:
    """Write each row into `line`, whose last place takes the unwanted columns, and copy the rest."""
    for position in range(len(rows)):
        line.fill(0)
        for entry in range(starts[rows[position]], starts[rows[position] + 1]):
            line[places[columns[entry]]] = values[entry]
        for column in range(block.shape[1]):
            block[position, column] = line[column]


@compiled
def _keep(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    places: np.ndarray,
    new_starts: np.ndarray,
    new_columns: np.ndarray,
    new_values: np.ndarray,
) -> None:
    """Write every entry, and move on only after a wanted one. A branch would be mispredicted all the time."""
    n_kept = np.uint64(0)
    for position in range(len(rows)):
        for entry in range(starts[rows[position]], starts[rows[position] + 1]):
            place = places[columns[entry]]
            new_columns[n_kept], new_values[n_kept] = place, values[entry]
            n_kept += np.uint64(place >= 0)
        new_starts[position + 1] = n_kept
