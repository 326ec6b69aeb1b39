"""The saved folder: scvi-tools' own layout, written atomically and read without running any code."""

import os
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch

FORMAT_VERSION = 1
MODEL_FILE, ADATA_FILE, MDATA_FILE = "model.pt", "adata.h5ad", "mdata.h5mu"


def write_files(folder: Path, writers: Mapping[str, Callable[[Path], None]]) -> None:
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
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError(
            f"{path} was not loaded: it is damaged, or holds Python objects that could run code. "
            "A model saved by scvi-graph holds only numbers and text."
        ) from None
    except (RuntimeError, EOFError, OSError, IndexError, KeyError) as error:
        raise ValueError(f"{path} cannot be read; it may be damaged or incomplete ({error}).") from None
    attributes = saved.get("attr_dict") if isinstance(saved, dict) else None
    version = attributes.get("format_version_") if isinstance(attributes, dict) else None
    if not isinstance(version, int):
        raise ValueError(f"{path} is not a model saved by scvi-graph.")
    if version != FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, and this release reads format {FORMAT_VERSION}. Upgrade it.")
    return saved
