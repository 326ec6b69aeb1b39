"""The saved folder: scvi-tools' own layout, written atomically and read without running any code."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import anndata
import mudata
import torch

from scvi_graph.data import Data
from scvi_graph.engine import FORMAT_VERSION, migrate
from scvi_graph.utils.h5ad import write_h5
from scvi_graph.utils.serialization import read_plain

MODEL_FILE, ADATA_FILE, MDATA_FILE = "model.pt", "adata.h5ad", "mdata.h5mu"
CARD_FILE, METADATA_FILE = "README.md", "_scvi_required_metadata.json"

#: The only classes that a saved model can name. Each model class adds itself.
MODEL_CLASSES: dict[str, Any] = {}


def write_model(
    folder: Path, prefix: str, saved: dict[str, Any], texts: Mapping[str, str], data: Data | None = None, **options: Any
) -> None:
    """Write `model.pt`, any cells, and text files by name."""
    writers: dict[str, Callable[[Path], Any]] = {
        name: partial(Path.write_text, data=text, encoding="utf-8") for name, text in texts.items()
    }
    data_file = None
    if data is not None:
        data_file = MDATA_FILE if isinstance(data, mudata.MuData) else ADATA_FILE
        writers[prefix + data_file] = partial(write_h5, data, **options)
    saved["attr_dict"] |= {"format_version_": FORMAT_VERSION, "data_file_": data_file}
    _write_all(folder, writers | {prefix + MODEL_FILE: partial(_write_model, saved)})


def read_model(folder: str | Path, prefix: str | None = None) -> dict[str, Any]:
    """Read `model.pt` in today's format, or raise a `ValueError` if this release cannot open it safely."""
    path = Path(folder) / f"{prefix or ''}{MODEL_FILE}"
    if not path.is_file():
        raise ValueError(f"There is no saved model at {path}. Pass the folder that `save` wrote.")
    saved = read_plain(path)
    attributes = saved.get("attr_dict") if isinstance(saved, dict) else None
    version = attributes.get("format_version_") if isinstance(attributes, dict) else None
    if not isinstance(version, int):
        raise ValueError(f"{path} is not a model saved by scvi-graph.")
    if not 1 <= version <= FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade it.")
    with refusing_incomplete():
        migrate(saved)
    return saved


def data_path(folder: str | Path, saved: Mapping[str, Any], prefix: str | None = None) -> Path | None:
    """Give the file of the cells that were saved with a model. One left by an earlier model does not count."""
    name = saved["attr_dict"].get("data_file_")
    path = Path(folder) / f"{prefix or ''}{name}"
    return path if name in (ADATA_FILE, MDATA_FILE) and path.is_file() else None


def read_data(folder: str | Path, saved: Mapping[str, Any], prefix: str | None) -> Data | None:
    """Read the cells that were saved with a model, if any."""
    if (path := data_path(folder, saved, prefix)) is None:
        return None
    return mudata.read_h5mu(path) if path.name.endswith(MDATA_FILE) else anndata.read_h5ad(path)


def load_model_class(dir_path: str | Path, prefix: str | None = None) -> Any:
    """Give the class, `SCMGCA` or `ZIGACL`, of the model saved in a folder."""
    with refusing_incomplete():
        if (name := read_model(dir_path, prefix)["attr_dict"]["registry_"]["model_name"]) not in MODEL_CLASSES:
            raise ValueError(f"The model in {dir_path} is a {name}, not an SCMGCA or a ZIGACL.")
    return MODEL_CLASSES[name]


@contextmanager
def refusing_incomplete() -> Iterator[None]:
    """Turn the failure to find a part of a saved model into a `ValueError`."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"The saved model is incomplete or was altered ({error!r}).") from error


def _write_all(folder: Path, writers: Mapping[str, Callable[[Path], Any]]) -> None:
    """Write every file beside its place, and move them in only once all are whole."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    pending = {name: folder / f".{uuid4().hex[:8]}-{name}" for name in writers}
    try:
        for name, write in writers.items():
            write(pending[name])
            with pending[name].open("rb+") as file:
                os.fsync(file.fileno())
        for name, path in pending.items():
            path.replace(folder / name)
    except BaseException:
        for path in pending.values():
            path.unlink(missing_ok=True)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
        raise


def _write_model(saved: dict[str, Any], path: Path) -> None:
    # Through a file object, a full disk is an OSError, and the temporary name stays out of the archive.
    with path.open("wb") as file:
        try:
            torch.save(saved, file)
        except RuntimeError as error:
            # torch fails again as it closes the archive, which hides the cause.
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None
