import os

import psutil
import pytest

from scvi_graph.utils import machine

GB = 10**9


@pytest.fixture
def control_groups(tmp_path, monkeypatch):
    """Give a function that lays out a process's memberships and the groups' files, on a large machine."""

    def write(memberships, files):
        for name, text in (files | {"memberships": memberships}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    memory = psutil.virtual_memory()._replace(available=1000 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(machine, "_MOUNT", tmp_path)
    return write


def test_without_control_groups_the_machine_is_the_limit(control_groups):
    assert (machine.n_cpus(), machine.free_memory() >= 1000 * GB) == (16, True)


def test_the_cap_of_a_job_holds_for_its_steps_and_cached_files_do_not_count(control_groups):
    job = {"memory.max": 100 * GB, "memory.stat": f"anon {60 * GB}\nfile {39 * GB}\nshmem {GB}", "cpu.max": "350 100"}
    step = {"job/step/memory.max": "max", "job/step/cpu.max": "max 100"}
    control_groups("0::/job/step", step | {f"job/{name}": text for name, text in job.items()})
    assert (machine.n_cpus(), machine.free_memory()) == (4, 39 * GB)


def test_the_first_version_of_control_groups_is_read_too(control_groups):
    files = {"memory/job/memory.limit_in_bytes": 100 * GB, "memory/job/memory.stat": f"total_rss {70 * GB}"}
    quotas = {
        "job/cpu.cfs_quota_us": -1,
        "job/cpu.cfs_period_us": 100,
        "cpu.cfs_quota_us": 200,
        "cpu.cfs_period_us": 100,
    }
    control_groups(
        "4:memory:/job\n2:cpu,cpuacct:/job\n0::/",
        files | {f"cpu,cpuacct/{name}": text for name, text in quotas.items()},
    )
    assert (machine.n_cpus(), machine.free_memory()) == (2, 30 * GB)


@pytest.mark.skipif(not psutil.LINUX, reason="caps are read on Linux")
def test_free_memory_respects_the_cap_of_the_shell():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    try:
        process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 200_000_000, before[1]))
        assert 0 < machine.free_memory() < 250_000_000
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
