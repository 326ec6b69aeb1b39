"""A process's share of the machine, within the caps of its container, its job and its shell."""

import math
import os
import warnings
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIPS, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def free_memory() -> int:
    """Give the bytes that this process can still take."""
    with warnings.catch_warnings(action="ignore"):  # about statistics that some containers lack
        room = [psutil.virtual_memory().available + psutil.swap_memory().free]
    for group in _control_groups("memory"):
        if cap := _numbers(group, "memory.max", "memory.limit_in_bytes"):
            # The group's usage would include the cache of files, which gives way.
            used = dict(line.split() for line in _text(group / "memory.stat").splitlines())
            kinds = ("total_rss", "total_shmem") if "total_rss" in used else ("anon", "shmem")
            room.append(cap[0] - max(sum(int(used.get(kind, 0)) for kind in kinds), _resident()))
    if psutil.LINUX:
        process = psutil.Process()
        memory = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, memory.vms), (psutil.RLIMIT_DATA, memory.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - taken)
    return max(min(room), 0)


def n_cpus() -> int:
    """Count the CPUs that this process may run on, or as many as its quota of time is worth."""
    quotas = (_numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for group in _control_groups("cpu"))
    return min([os.process_cpu_count() or 1, *(math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2)])


def _resident() -> int:
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def _control_groups(controller: str) -> list[Path]:
    """Give the folders of the process's own group and of all above it, in either version of Linux's control groups."""
    folders = []
    for line in _text(_MEMBERSHIPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(path.lstrip("/"))
            folders += [_MOUNT / controllers / group for group in (own, *own.parents)]
    return folders


def _numbers(group: Path, *names: str) -> list[int]:
    """Read some files' numbers. "max" and -1, which lift a cap, are left out."""
    return [int(word) for name in names for word in _text(group / name).split() if word.isdigit()]


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""
