"""What the models refuse at once, instead of failing after a long wait."""

import os
import warnings
from pathlib import Path

import psutil

MAX_CELLS = 20_000_000
MAX_GENES = 1_000_000
MAX_MODELLED_GENES = 40_000
MAX_LABELS = 1_000
MAX_CATEGORIES = 5_000
MAX_CLUSTERS = 1_000

_CONTROL_GROUPS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_limit(count: int, limit: int, what: str, remedy: str) -> None:
    """Raise a `ValueError` if there are more of something than the limit."""
    if count > limit:
        raise ValueError(f"{count:,} {what} are more than the limit of {limit:,}. {remedy}")


def check_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Raise a `ValueError` if a job's estimated memory is not free."""
    if n_bytes > (free := free_memory()):
        raise ValueError(f"{job} needs about {n_bytes / 1e9:.1f} GB more, but {free / 1e9:.1f} GB are free. {remedy}")


def free_memory() -> int:
    """Give the bytes that this process can still take, within the caps of its container and its shell."""
    process = psutil.Process()
    used = process.memory_info()
    with warnings.catch_warnings(action="ignore"):  # about statistics that some containers lack
        room = [psutil.virtual_memory().available + psutil.swap_memory().free]
    for path in _CONTROL_GROUPS:
        if os.access(path, os.R_OK) and (cap := path.read_text().strip()).isdigit():
            room.append(int(cap) - used.rss)
    if psutil.LINUX:
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - taken)
    return max(min(room), 0)
