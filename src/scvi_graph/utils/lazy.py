"""Dask arrays, read a block of rows at a time: on the user's cluster if there is one, and else on threads."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, pairwise
from operator import call
from typing import Any

from scipy import sparse

from scvi_graph.utils.parallel import n_threads, progress, slices, worker_threads

_BLOCKS_PER_THREAD = 8  # in one computation, whose results are all held at once


def is_lazy(matrix: Any) -> bool:
    """Tell whether this is a Dask array, without importing Dask."""
    return hasattr(matrix, "__dask_graph__")


def in_memory(matrix: Any) -> Any:
    """Compute a Dask array, and give any other matrix back."""
    return matrix.compute() if is_lazy(matrix) else matrix


def in_row_blocks(matrix: Any, most_rows: int) -> Any:
    """Give a Dask array in blocks of whole rows. One that is stored by column has to be read whole, as CSR."""
    if sparse.issparse(matrix._meta) and matrix._meta.format == "csc":
        return matrix.compute().tocsr()
    # Other cuts than the array's own would read some of its blocks twice.
    heights = [piece.stop - piece.start for height in matrix.chunks[0] for piece in slices(height, most_rows)]
    return matrix.rechunk((tuple(heights) or -1, -1))


def rows_of_blocks(matrix: Any) -> list[slice]:
    """Give the rows of each block of a Dask array."""
    return [slice(*bounds) for bounds in pairwise(accumulate(matrix.chunks[0], initial=0))]


def map_blocks[Result](
    work: Callable[[slice, Any], Result], matrix: Any, numbers: list[int], description: str
) -> Iterator[Result]:
    """Yield `work(rows, block)` for the numbered blocks of whole rows, in order."""
    import dask

    client = getattr(dask.base.get_scheduler(), "__self__", None)
    if client is None:
        n_workers, shared = n_threads(), work
    else:
        client.wait_for_workers(1)  # Their jobs may still be queued.
        n_workers, (shared,) = sum(client.nthreads().values()), client.scatter([work], broadcast=True, hash=False)
    pieces = rows_of_blocks(matrix)
    with worker_threads(n_threads()) as pool:
        for window in progress(slices(len(numbers), _BLOCKS_PER_THREAD * n_workers), description):
            blocks = zip(numbers[window], matrix.blocks[numbers[window]].to_delayed().ravel(), strict=True)
            tasks = [dask.delayed(call)(shared, pieces[number], block) for number, block in blocks]
            for result in dask.compute(*tasks, pool=pool):
                if result is None:
                    raise TypeError("Work on a block must return its result, as it may run in another process.")
                yield result


def stack_rows(matrices: list[Any], columns: Any) -> Any:
    """Stack some columns of each matrix as CSR, which is a Dask array if any of them is."""
    if not any(map(is_lazy, matrices)):
        return sparse.vstack(list(map(_columns_of, columns, matrices, strict=True)), format="csr")
    import dask.array

    parts = []
    for matrix, kept in zip(matrices, columns, strict=True):
        if not is_lazy(matrix):
            matrix = dask.array.from_array(sparse.csr_matrix(matrix), chunks=-1, asarray=False, name=False)
        matrix = matrix.rechunk({1: -1})
        meta, chunks = sparse.csr_matrix((0, 0), dtype=matrix.dtype), (matrix.chunks[0], (len(kept),))
        parts.append(matrix.map_blocks(partial(_columns_of, kept), meta=meta, dtype=meta.dtype, chunks=chunks))
    return dask.array.concatenate(parts)


def _columns_of(kept: Any, block: Any) -> sparse.csr_matrix:
    return sparse.csr_matrix(block)[:, kept]
