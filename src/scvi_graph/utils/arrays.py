"""Small array operations that several layers share."""

import warnings
from inspect import currentframe
from itertools import takewhile
from traceback import walk_stack

import numpy as np
from scipy import sparse

# Fitted state is published with a model, so it only ever holds averages over at least this many cells.
FEWEST_CELLS_AVERAGED = 10


def notice(message: str) -> None:
    """Tell the user something about their data that they can act on."""
    # The warning points at the user's own line.
    ours = takewhile(
        lambda step: step[0].f_globals.get("__name__", "").startswith("scvi_graph."), walk_stack(currentframe())
    )
    warnings.warn(message, UserWarning, stacklevel=1 + len(list(ours)))


def unit_rows(values: np.ndarray) -> np.ndarray:
    """Scale each row to length one. Rows of zeros stay."""
    lengths = np.sqrt(np.einsum("ij,ij->i", values, values))
    return values / np.maximum(lengths, 1e-12)[:, None]


def indicator(groups: np.ndarray, n_groups: int, weights: np.ndarray | None = None) -> sparse.csr_array:
    """Give the groups x rows matrix whose product with another sums that one's rows by group."""
    values = np.ones(len(groups), dtype=np.float32) if weights is None else weights.astype(np.float32)
    starts = np.arange(len(groups) + 1, dtype=np.int32)
    return sparse.csc_array((values, groups.astype(np.int32), starts), shape=(n_groups, len(groups))).tocsr()


def group_means(values: np.ndarray | sparse.csr_array, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """Average rows by group. An empty group gives zeros."""
    sums = indicator(groups, n_groups) @ values
    sizes = np.maximum(np.bincount(groups, minlength=n_groups), 1).astype(np.float32)
    return (sums if isinstance(sums, np.ndarray) else sums.toarray()) / sizes[:, None]


def cross_table(first: np.ndarray, second: np.ndarray, n_first: int = 0) -> np.ndarray:
    """Count the rows that have each pair of labels. The table has at least `n_first` rows."""
    shape = max(n_first, int(first.max()) + 1), int(second.max()) + 1
    return np.bincount(first.astype(np.int64) * shape[1] + second, minlength=shape[0] * shape[1]).reshape(shape)


def group_rows(groups: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """List each group that occurs, with its rows."""
    order = np.argsort(groups, kind="stable")
    present, starts = np.unique(groups[order], return_index=True)
    return list(zip(present.tolist(), np.split(order, starts[1:]), strict=False))


def entry_rows(matrix: sparse.csr_array) -> np.ndarray:
    """Give the row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def with_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """Give a matrix with the same pattern and other values."""
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def scale_rows(matrix: sparse.csr_array, factors: np.ndarray) -> sparse.csr_array:
    """Multiply each row by its factor."""
    values = np.repeat(factors.astype(matrix.dtype), np.diff(matrix.indptr))
    return with_values(matrix, np.multiply(values, matrix.data, out=values))


def sample_of(rows: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Give all of `rows`, or a sorted random sample of `limit` of them."""
    return rows if len(rows) <= limit else np.sort(rng.choice(rows, limit, replace=False))


def consecutive(labels: np.ndarray) -> np.ndarray:
    """Renumber labels from 0 without gaps, in their order."""
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
