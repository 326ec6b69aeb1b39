"""A study's results, in a file that only grows and that several processes can share."""

import fcntl
import json
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from benchmarks.study import MODELS, Case, Record, Run, Study


class Results:
    """A line of JSON for each finished case. A case's last line counts."""

    def __init__(self, path: Path):
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)

    def read(self) -> dict[Case, Record]:
        # What follows the last line break is still being written.
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        latest = {Case(*entry["case"]): entry for entry in map(json.loads, lines)}
        return {case: entry for case, entry in latest.items() if entry["records"]}

    def add(self, run: Run, case: Case, records: list[Record]) -> None:
        self._append({"case": case, "records": records, "run": run.id, "code": run.code})

    def drop(self, cases: Iterable[Case]) -> None:
        for case in cases:
            self._append({"case": case, "records": []})

    @contextmanager
    def claim(self, case: Case) -> Iterator[bool]:
        """Tell whether a case is still to do, and meanwhile keep other processes from it."""
        with self._path.with_suffix(".lock").open("w") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, zlib.crc32(str(case).encode()))
                is_free = True
            except OSError:
                is_free = False
            yield is_free and case not in self.read()

    def table(self, run: Run, study: Study) -> pd.DataFrame:
        """Give a row for each selected record, in the study's order of methods and conditions."""
        entries = {case: entry for case, entry in self.read().items() if run.selects(case)}
        if n_stale := sum(
            case.method.startswith(MODELS) and entry["code"] != run.code for case, entry in entries.items()
        ):
            print(f"{study.title}: {n_stale} results are of other code; --fresh redoes them.", file=sys.stderr)
        methods = [*study.methods, *study.on_request]
        conditions = {name: study.all_conditions(run, name) for name in study.all_sets(run)}

        def place(case: Case) -> tuple[int, int, str, int]:
            condition = case.condition
            order = int(condition) if condition.isdecimal() else _position(condition, conditions.get(case.set, ()))
            return _position(case.method, methods), order, case.set, case.seed

        return pd.DataFrame(
            case._asdict() | record | {"run": entries[case]["run"]}
            for case in sorted(entries, key=place)
            for record in entries[case]["records"]
        )

    def _append(self, entry: Record) -> None:
        with self._path.open("ab", buffering=0) as file:
            file.write(json.dumps(entry, default=lambda number: number.item()).encode() + b"\n")


def _position(value: str, values: Sequence[str]) -> int:
    return values.index(value) if value in values else len(values)
