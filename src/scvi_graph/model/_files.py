"""The saved folder: scvi-tools' own layout, written atomically and read without running any code."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

from scvi_graph.utils.serialization import read_plain

FORMAT_VERSION = 1
MODEL_FILE, ADATA_FILE, MDATA_FILE = "model.pt", "adata.h5ad", "mdata.h5mu"
CARD_FILE, METADATA_FILE = "README.md", "_scvi_required_metadata.json"


def write_files(folder: Path, writers: Mapping[str, Callable[[Path], Any]]) -> None:
    """Write every file beside its place, and move them in only once all are whole."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    partial = {name: folder / f".{uuid4().hex[:8]}-{name}" for name in writers}
    try:
        for name, write in writers.items():
            write(partial[name])
            with partial[name].open("rb+") as file:
                os.fsync(file.fileno())
        for name, path in partial.items():
            path.replace(folder / name)
    except BaseException:
        for path in partial.values():
            path.unlink(missing_ok=True)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
        raise


def read_model(folder: str | Path, prefix: str | None = None) -> dict[str, Any]:
    """Read `model.pt`, or raise a `ValueError` if it is not a model that this release can open safely."""
    path = Path(folder) / f"{prefix or ''}{MODEL_FILE}"
    if not path.is_file():
        raise ValueError(f"There is no saved model at {path}. Pass the folder that `save` wrote.")
    saved = read_plain(path)
    attributes = saved.get("attr_dict") if isinstance(saved, dict) else None
    version = attributes.get("format_version_") if isinstance(attributes, dict) else None
    if not isinstance(version, int):
        raise ValueError(f"{path} is not a model saved by scvi-graph.")
    if version != FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, and this release reads format {FORMAT_VERSION}. Upgrade it.")
    return saved


def data_path(folder: str | Path, saved: Mapping[str, Any], prefix: str | None = None) -> Path | None:
    """Give the file of the cells that were saved with a model. One left by an earlier model does not count."""
    name = saved["attr_dict"].get("data_file_")
    path = Path(folder) / f"{prefix or ''}{name}"
    return path if name in (ADATA_FILE, MDATA_FILE) and path.is_file() else None
