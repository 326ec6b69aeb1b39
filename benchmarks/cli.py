"""`python -m benchmarks`: run what is missing of an experiment, and print its tables."""

import argparse
import logging
import sys
import time
import traceback
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pandas as pd

from benchmarks import sets
from benchmarks.experiments import NAMES
from benchmarks.results import Results
from benchmarks.study import Run, Study
from benchmarks.tables import over_seeds

_CACHE = Path(__file__).parent / "cache"


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = vars(parser.parse_args(argv))
    name, parts, fresh, only_tables, publish = map(options.pop, ("experiment", "parts", "fresh", "table", "publish"))
    run = Run(**options | {"data": options["data"].absolute()})
    if not run.data.is_dir():
        parser.error(f"there is no folder {run.data}")
    if (run.max_epochs or run.precision != "32-true") and run.out.resolve() == _CACHE.resolve():
        parser.error("shortened or mixed-precision fits need an --out of their own")
    if run.outside_atlas and not (run.data.parent / "atlas.py").exists():
        parser.error(f"there is no atlas.py in {run.data.parent}")
    run = replace(run, sets=[name for given in run.sets for name in sets.of_panel(run, given) or [given]])
    studies = import_module(f"benchmarks.experiments.{name}").STUDIES
    _check_choices(parser, "--parts", parts, list(studies))
    studies = {part: study for part, study in studies.items() if not parts or part in parts}
    methods = [method for study in studies.values() for method in (*study.methods, *study.on_request)]
    known_sets = [(study, name) for study in studies.values() for name in study.all_sets(run)]
    _check_choices(parser, "--methods", run.methods, methods)
    _check_choices(parser, "--fresh", fresh, methods)
    _check_choices(parser, "--sets", run.sets, [name for _, name in known_sets])
    if run.conditions:
        known = [condition for study, name in known_sets for condition in study.all_conditions(run, name)]
        _check_choices(parser, "--conditions", run.conditions, known)

    warnings.filterwarnings("ignore", "Some counts are fractional|The data have .* of the model's")
    warnings.filterwarnings("ignore", module="lightning")
    for library in ("lightning.fabric.utilities.seed", "lightning.pytorch.utilities.rank_zero"):
        logging.getLogger(library).disabled = True
    results = {part: Results(run.out / f"{name}.{part}.{run.accelerator}.jsonl") for part in studies}
    for stored in results.values():
        stored.drop([case for case in stored.read() if case.method in fresh and run.selects(case)])
    n_failed = 0 if only_tables else sum(_complete(run, studies[part], results[part]) for part in studies)
    for part, study in studies.items():
        rows = results[part].table(run, study)
        if len(rows):
            print(f"### {study.title}\n\n{study.report(run, rows)}\n")
            _write(study, rows, publish or run.out, f"{name}-{part}")
    if n_failed:
        print(f"{n_failed} cases failed, and are missing from the tables.", file=sys.stderr)
    return int(n_failed > 0)


def _complete(run: Run, study: Study, results: Results) -> int:
    """Measure the cases that have no result yet, and give how many failed."""
    n_failed = 0
    for case in study.cases(run):
        with results.claim(case) as is_ours:
            if not is_ours:
                continue
            start = time.perf_counter()
            try:
                with redirect_stdout(sys.stderr):  # Peers log to the output, which is for the tables.
                    found = study.measure(run, case)
            except Exception:  # One failure should not cost the rest of a long run.
                print(f"FAILED {case}\n{traceback.format_exc()}", file=sys.stderr)
                n_failed += 1
                continue
            if found:
                results.add(run, case, [found] if isinstance(found, dict) else found)
                print(f"{study.title}: {case} ({time.perf_counter() - start:.1f} s)", file=sys.stderr)
    return n_failed


def _write(study: Study, rows: pd.DataFrame, folder: Path, name: str) -> None:
    """Write the means over seeds for each set, and any plot."""
    folder.mkdir(parents=True, exist_ok=True)
    over_seeds(rows).to_csv(folder / f"{name}.csv", index=False, float_format="%.4g")
    if study.plot:
        study.plot(rows).savefig(folder / f"{name}.png")


def _check_choices(parser: argparse.ArgumentParser, option: str, given: Sequence[str], known: list[str]) -> None:
    if unknown := [value for value in given if value not in known]:
        parser.error(f"{option}: {unknown} not among {list(dict.fromkeys(known))}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Measure the models beside their peers.")
    add = parser.add_argument
    add("experiment", nargs="?", default="quality", choices=NAMES)
    add("--data", type=Path, required=True, metavar="FOLDER", help="h5ad files of counts with obs['cell_type']")
    add("--out", type=Path, default=_CACHE, metavar="FOLDER", help="results and caches (default: benchmarks/cache)")
    add("--publish", type=Path, metavar="FOLDER", help="where each set's rows and the plots go (default: --out)")
    for option in ("parts", "sets", "methods", "conditions"):
        add(f"--{option}", nargs="+", default=(), metavar="NAME", help=f"only these {option}")
    add("--seeds", nargs="+", default=(), type=int, metavar="N", help="default: 0 1 2, or 0 for timings")
    add("--cells", nargs="+", default=(), type=int, metavar="N", help="other sizes for inputs that are generated")
    add("--fresh", nargs="+", default=(), metavar="METHOD", help="first drop these methods' selected results")
    add("--table", action="store_true", help="print what exists, and run nothing")
    add("--held-out", action="store_true", help="also the sets on which no default was tuned, reported apart")
    add("--outside-atlas", action="store_true", help="also atlases from `atlas()` in the atlas.py beside --data")
    add("--peers-csv", type=Path, metavar="FILE", help="scVI's recorded scores, to show in `quality`")
    add("--accelerator", default="cpu", choices=["cpu", "gpu"])
    add("--precision", default="32-true", choices=["32-true", "bf16-mixed"])
    add("--max-epochs", type=int, help=argparse.SUPPRESS)
    return parser
