"""Chunked work on threads. NumPy and SciPy release the GIL in the loops that matter here."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache

import torch
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from scvi_graph.utils.machine import n_cpus

_progress_shown = ContextVar("progress_shown", default=True)


def n_threads() -> int:
    """Give the process's share of the CPUs, or fewer if `scvi.settings.num_threads` or `OMP_NUM_THREADS` says so."""
    return min(torch.get_num_threads(), n_cpus())


@contextmanager
def limiting_threads() -> Iterator[None]:
    """Hold torch and BLAS to that number. By themselves they take no notice of a container's quota."""
    limit = n_threads()
    with ExitStack() as stack:
        for pool in _thread_pools().lib_controllers:
            if pool.num_threads > limit:
                stack.enter_context(_thread_pools().select(filepath=pool.filepath).limit(limits=limit))
        yield


@contextmanager
def showing_progress(shown: bool) -> Iterator[None]:
    """Turn the progress bars of long phases on or off."""
    token = _progress_shown.set(shown)
    try:
        yield
    finally:
        _progress_shown.reset(token)


def progress[Piece](pieces: Sequence[Piece], description: str) -> Iterator[Piece]:
    """Iterate with a progress bar that appears only if there are several pieces, and they take a while."""
    is_shown = _progress_shown.get() and len(pieces) > 1
    yield from tqdm(pieces, desc=description, delay=2, leave=False, disable=not is_shown)


def slices(n_rows: int, size: int) -> list[slice]:
    """Cut `n_rows` rows into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def map_pieces[Piece, Result](
    work: Callable[[Piece], Result], pieces: Sequence[Piece], description: str
) -> Iterator[Result]:
    """Yield `work(piece)` in order, keeping only a few results in flight."""
    n_workers = min(n_threads(), len(pieces))
    if n_workers <= 1:
        yield from map(work, progress(pieces, description))
        return
    with worker_threads(n_workers) as pool:
        running: deque[Future[Result]] = deque()
        for piece in progress(pieces, description):
            running.append(pool.submit(work, piece))
            if len(running) > n_workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@contextmanager
def worker_threads(n_workers: int) -> Iterator[ThreadPoolExecutor]:
    """Give a pool whose workers start no threads of their own."""
    with (
        _thread_pools().limit(limits=1, user_api="blas"),
        ThreadPoolExecutor(n_workers, initializer=_work_alone) as pool,
    ):
        yield pool


def _work_alone() -> None:
    """Limit OpenMP, whose setting holds for the calling thread only."""
    torch.get_num_threads()  # torch would overwrite the limit at its first call in a thread.
    _thread_pools().select(user_api="openmp").limit(limits=1)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()  # It searches all loaded libraries, which takes longer than many a piece of work.
