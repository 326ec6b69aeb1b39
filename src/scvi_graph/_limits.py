"""What the models refuse at once, instead of failing after a long wait."""

from pathlib import Path

import psutil

MAX_CELLS = 20_000_000
MAX_GENES = 1_000_000
MAX_MODELLED_GENES = 40_000
MAX_CATEGORIES = 5_000
MAX_CLUSTERS = 1_000

_CONTROL_GROUP = Path("/sys/fs/cgroup/memory.max")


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
    room = [psutil.virtual_memory().available + psutil.swap_memory().free]
    if _CONTROL_GROUP.exists() and (cap := _CONTROL_GROUP.read_text().strip()).isdigit():
        room.append(int(cap) - used.rss)
    if psutil.LINUX:
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - taken)
    return max(min(room), 0)
