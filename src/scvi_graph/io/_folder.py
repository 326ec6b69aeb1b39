"""The output folder. Results are written aside, and replace nothing until all of them are complete."""

import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path

ANNOTATED, PICTURE, REPORT = "annotated.h5ad", "embedding.png", "report.html"
MODEL, WEIGHTS = "model", "model.pt"
RECORD, PROPOSED_NAMES = "run.json", "proposed_names.csv"
_TABLES = (
    *("cells", "clusters", "splits", "batches", "quality", "markers", "ranked_genes"),
    *("enrichment", "scores", "changed_genes", "changed_sizes", "learnt_labels", "predicted_labels"),
)
_RESULTS = (ANNOTATED, *(f"{name}.csv" for name in _TABLES), PROPOSED_NAMES, RECORD, PICTURE, REPORT)


@contextmanager
def results_folder(
    out: str | PathLike[str], overwrite: bool = False, inputs: Sequence[str | PathLike[str]] = ()
) -> Iterator[Path]:
    """Give an empty folder to write to, whose files move to `out` when the `with` block succeeds.

    After a failure, earlier results are as they were, and whatever was finished, such as a trained model, is kept.

    Parameters
    ----------
    out
        The folder for the results.
    overwrite
        Replace earlier results. An earlier model is kept, unless a new one takes its place.
    inputs
        Files and model folders that must not be replaced.
    """
    out, known = Path(out), (f"{MODEL}/{WEIGHTS}", *_RESULTS)
    _check_destination(out, known, overwrite, inputs)
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    out.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix="incomplete-", dir=out))
    try:
        yield staging
        # Another run may have finished meanwhile.
        _check_destination(out, (*known, *_files_in(staging)), overwrite, inputs)
        with _uninterrupted():
            _publish(staging, out)
    except BaseException as error:
        if _files_in(staging):
            error.add_note(f"What was written before that is in {out / staging.name}.")
        else:
            shutil.rmtree(staging, ignore_errors=True)
            for folder in created:
                if not any(folder.iterdir()):
                    folder.rmdir()
        raise


def _files_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def _check_destination(out: Path, names: Sequence[str], overwrite: bool, inputs: Sequence[str | PathLike[str]]) -> None:
    for folder in (out, out / MODEL):
        if folder.exists() and not folder.is_dir():
            raise ValueError(f"{folder} is a file, where a folder is needed. Choose another `out`.")
    existing = [out / name for name in names if (out / name).exists()]
    read = [Path(source, *inner) for source in inputs for inner in ((), (WEIGHTS,), (MODEL, WEIGHTS))]
    for path in existing:
        if path.is_dir():
            raise ValueError(f"{path} is a folder, where a file is to be written. Choose another `out`.")
        if any(source.exists() and source.samefile(path) for source in read):
            raise ValueError(f"{path} is one of the inputs. Choose another `out` for the results.")
    if existing and not overwrite:
        raise ValueError(f"{existing[-1]} already exists. Choose another `out`, or pass `overwrite=True`.")


def _publish(staging: Path, out: Path) -> None:
    written = _files_in(staging)
    for name in sorted(written, key=REPORT.__eq__):  # The report comes last, as the sign that all is there.
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).replace(out / name)
    for name in set(_RESULTS).difference(written):
        (out / name).unlink(missing_ok=True)  # An earlier run's file would pass as this one's.
    shutil.rmtree(staging)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and SIGTERM, which would leave a mixture of old and new results."""
    with ExitStack() as later, ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for kind in (signal.SIGINT, signal.SIGTERM):
                previous = signal.signal(kind, lambda number, _: later.callback(signal.raise_signal, number))
                handlers.callback(signal.signal, kind, previous)
        yield
