"""A study is a grid of cases, a way to measure one, and a way to show them all."""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

import scvi_graph

MODELS = ("SCMGCA", "ZIGACL")
PAPERS = ("SCMGCA-paper", "ZIGACL-paper")
SIMULATED = "simulated"
#: How the name of a simulated atlas starts.
ATLAS = "atlas-"

Record = dict[str, Any]


@cache
def code_version() -> str:
    """Give a digest of the code that a fit runs."""
    package = Path(scvi_graph.__file__).parent
    files = [
        file for file in sorted(package.rglob("*.py")) if file.relative_to(package).parts[0] not in ("cli", "pl", "tl")
    ]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:10]


def written_once(path: Path, write: Callable[[Path], Any]) -> Path:
    """Make a file unless it exists. Another process sees it whole or not at all."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}{path.suffix}")
        write(unfinished)
        unfinished.replace(path)
    return path


class Case(NamedTuple):
    set: str
    method: str
    condition: str
    seed: int

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.set, self.method, self.condition, f"seed {self.seed}"]))


@dataclass(frozen=True)
class Run:
    """The command's options. An empty selection means the study's own."""

    data: Path
    out: Path
    sets: Sequence[str] = ()
    methods: Sequence[str] = ()
    conditions: Sequence[str] = ()
    seeds: Sequence[int] = ()
    cells: Sequence[int] = ()
    held_out: bool = False
    outside_atlas: bool = False
    peers_csv: Path | None = None
    accelerator: str = "cpu"
    precision: str = "32-true"
    max_epochs: int | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:8])
    code: str = field(default_factory=code_version)

    @property
    def training(self) -> dict[str, Any]:
        """Arguments of `train`, for the models and their peers alike."""
        chosen = {"accelerator": self.accelerator, "precision": self.precision, "max_epochs": self.max_epochs}
        return chosen | {"enable_progress_bar": False}

    def selects(self, case: Case) -> bool:
        selections = self.sets, self.methods, self.conditions, self.seeds
        is_sized = not self.cells or not case.condition.isdecimal() or int(case.condition) in self.cells
        return is_sized and all(not wanted or value in wanted for value, wanted in zip(case, selections, strict=True))


@dataclass(frozen=True, kw_only=True)
class Study:
    """One part of an experiment.

    Attributes
    ----------
    measure
        Gives a case's record or records, or None if the case does not apply.
    report
        Gives Markdown from a row for each record, with the case's fields as columns.
    plot
        Gives a figure from the same rows.
    on_request
        Methods that run only if they are named.
    """

    title: str
    measure: Callable[[Run, Case], Record | list[Record] | None]
    report: Callable[[Run, pd.DataFrame], str]
    plot: Callable[[pd.DataFrame], Figure] | None = None
    sets: Sequence[str] | Callable[[Run], Sequence[str]] = (SIMULATED,)
    methods: Sequence[str] = (*MODELS, "scanpy")
    on_request: Sequence[str] = PAPERS
    conditions: Sequence[str] | Callable[[Run, str], Sequence[str]] = ("",)
    seeds: Sequence[int] = (0, 1, 2)

    def all_sets(self, run: Run) -> list[str]:
        names = self.sets(run) if callable(self.sets) else self.sets
        return [name for name in names if name.startswith((SIMULATED, ATLAS)) or any(run.data.glob(f"{name}.h5*"))]

    def all_conditions(self, run: Run, name: str) -> Sequence[str]:
        return self.conditions(run, name) if callable(self.conditions) else self.conditions

    def cases(self, run: Run) -> Iterator[Case]:
        """Go seed by seed, so that a run that is cut short still covers every set."""
        methods = (*self.methods, *self.on_request) if run.methods else self.methods
        for seed in run.seeds or self.seeds:
            for name in self.all_sets(run):
                for condition in self.all_conditions(run, name):
                    yield from filter(run.selects, (Case(name, method, condition, seed) for method in methods))


def sizes(*default: int) -> Callable[[Run, str], list[str]]:
    """Make numbers of cells a study's conditions."""
    return lambda run, _: [str(n_cells) for n_cells in run.cells or default]
