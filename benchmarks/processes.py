"""Fits and commands in processes of their own. Memory is measured and capped as Linux does it."""

import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import anndata

from benchmarks import fits
from benchmarks.study import Case, Run


def fit_file(run: Run, case: Case, path: Path, cap: int | None = None) -> tuple[fits.Fit, float]:
    """Give a fresh process's fit and its peak resident GB. Under a cap in bytes, the file stays on disk."""
    return in_fresh_process(_fit_file, run, case, path, cap)


def in_fresh_process[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@contextmanager
def timed() -> Iterator[dict[str, float]]:
    """Fill in the seconds of a block, and the CPU seconds of the processes that it ran."""
    costs: dict[str, float] = {}
    start = os.times()
    yield costs
    _, _, user, system, elapsed = (after - before for after, before in zip(os.times(), start, strict=True))
    costs |= {"seconds": elapsed, "CPU_seconds": user + system}


def command_seconds(*arguments: Any) -> float:
    """Time `scvi-graph` from start to exit."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "scvi_graph.cli", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def training_options(run: Run, case: Case) -> list[Any]:
    """Give the options with which `scvi-graph` trains a case's model."""
    name, _, preset = case.method.partition("-")
    shortened = ["--max-epochs", run.max_epochs] if run.max_epochs else []
    return ["--model", name, "--preset", preset or "default", "--seed", case.seed, "--quiet", *shortened]


def _fit_file(run: Run, case: Case, path: Path, cap: int | None) -> tuple[fits.Fit, float]:
    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    fits.warm_up(run, case)
    adata = anndata.read_h5ad(path, backed="r" if cap else None)
    found = fits.fit(run, case, adata, **({"in_place": True} if case.method == "scanpy" else {}))
    # `getrusage` would count the peak of the process that started this one.
    kilobytes = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]
    return found, int(kilobytes) * 1024 / 1e9
