"""The output folder. Results are written aside, and replace nothing until all of them are complete."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

__all__ = ["ANNOTATED", "MODEL", "PICTURE", "REPORT", "TABLES", "WEIGHTS", "staged_output"]

ANNOTATED = "annotated.h5ad"
MODEL = "model"
WEIGHTS = "model.pt"
PICTURE = "embedding.png"
REPORT = "report.html"
TABLES = {name: f"{name}.csv" for name in ("cells", "clusters", "markers", "ranked_genes", "enrichment", "scores")}

# The only files that are ever replaced or removed. The report comes last, as the sign that all is there.
_RESULTS = (f"{MODEL}/{WEIGHTS}", ANNOTATED, *TABLES.values(), PICTURE, REPORT)


@contextmanager
def staged_output(out: Path, overwrite: bool, sources: Sequence[Path]) -> Iterator[Path]:
    """Give a folder to write to, and move its files to `out` on success.

    After a failure, earlier results are as they were, and whatever was finished, such as a trained model, is kept.
    """
    _check_destination(out, overwrite, sources)
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    out.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix="incomplete-", dir=out))
    try:
        yield staging
        _check_destination(out, overwrite, sources)  # Another run may have finished meanwhile.
        _publish(staging, out)
    except BaseException as error:
        if any(path.is_file() for path in staging.rglob("*")):
            error.add_note(f"What was written before that is in {out / staging.name}.")
        else:
            shutil.rmtree(staging)
            for folder in created:
                if not any(folder.iterdir()):
                    folder.rmdir()
        raise


def _check_destination(out: Path, overwrite: bool, sources: Sequence[Path]) -> None:
    for folder in (out, out / MODEL):
        if folder.exists() and not folder.is_dir():
            raise ValueError(f"{folder} is a file, where a folder is needed. Choose another --out.")
    existing = [out / name for name in _RESULTS if (out / name).exists()]
    read = [path for source in sources for path in (source, source / WEIGHTS, source / MODEL / WEIGHTS)]
    for path in existing:
        if path.is_dir():
            raise ValueError(f"{path} is a folder, where a file is to be written. Choose another --out.")
        if any(source.exists() and source.samefile(path) for source in read):
            raise ValueError(f"{path} is one of the inputs, and the results would replace it. Choose another --out.")
    if existing and not overwrite:
        raise ValueError(f"{existing[-1]} already exists. Choose another --out, or pass --overwrite.")


def _publish(staging: Path, out: Path) -> None:
    for name in _RESULTS:
        if (staging / name).exists():
            (out / name).parent.mkdir(exist_ok=True)
            (staging / name).replace(out / name)
        else:
            (out / name).unlink(missing_ok=True)  # An earlier run's file would pass as this one's.
    shutil.rmtree(staging)
