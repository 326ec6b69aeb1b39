"""Chunked work on threads. NumPy and SciPy release the GIL in the loops that matter here."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

_MAX_THREADS = 8  # each holds a chunk in memory
_progress_shown = ContextVar("progress_shown", default=True)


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
    n_threads = min(os.cpu_count() or 1, _MAX_THREADS, len(pieces))
    if n_threads <= 1:
        yield from map(work, progress(pieces, description))
        return
    with ThreadPoolExecutor(n_threads) as pool, threadpool_limits(1, "blas"):
        running: deque[Future[Result]] = deque()
        for piece in progress(pieces, description):
            running.append(pool.submit(work, piece))
            if len(running) > n_threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
