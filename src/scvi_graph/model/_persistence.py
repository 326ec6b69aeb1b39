"""`save` and `load`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import anndata
import mudata
import numpy as np
import pandas as pd
import torch
from scvi.data import AnnDataManager
from scvi.model.base import BaseModelClass

from scvi_graph.model._core import Data
from scvi_graph.model._files import (
    ADATA_FILE,
    FORMAT_VERSION,
    MDATA_FILE,
    MODEL_FILE,
    data_path,
    read_model,
    write_files,
)
from scvi_graph.model._inherited import InheritedMixin
from scvi_graph.model._state import Blueprint, Fitted
from scvi_graph.train import Devices
from scvi_graph.utils.serialization import from_plain, to_plain


class PersistenceMixin(InheritedMixin):
    """Saving and loading, in place of scvi-tools' methods, which run pickles."""

    def save(
        self,
        dir_path: str | Path,
        prefix: str | None = None,
        overwrite: bool = False,
        save_anndata: bool = False,
        **anndata_write_kwargs: Any,
    ) -> None:
        """Write the model to a folder. If writing fails, what was there survives.

        Parameters
        ----------
        dir_path
            The folder, which gets `model.pt`. That file holds weights and averages, and nothing of any one cell.
        prefix
            Put before each file's name.
        overwrite
            Replace a model in an existing folder. Other files there are kept, but an earlier model's cells are no
            longer loaded.
        save_anndata
            Also write the cells, as `adata.h5ad` or `mdata.h5mu`.
        anndata_write_kwargs
            Passed to the data's `write`.
        """
        folder = Path(dir_path)
        write_files(folder, self._writers(folder, prefix or "", overwrite, save_anndata, anndata_write_kwargs))

    @classmethod
    def load(
        cls,
        dir_path: str | Path,
        adata: Data | None = None,
        accelerator: str = "auto",
        device: int | str | None = "auto",
        prefix: str | None = None,
    ) -> Self:
        """Open a saved model. A file that could run code is refused.

        Parameters
        ----------
        dir_path
            The folder that `save` wrote.
        adata
            The model's cells, or others of the same batches; by default those saved with it. With none, pass cells
            to each method.
        accelerator, device
            Where the model runs.
        prefix
            As in `save`.
        """
        saved = read_model(dir_path, prefix)
        model = cls._restored(saved, accelerator, device)
        if adata is None and (path := data_path(dir_path, saved, prefix)) is not None:
            adata = (mudata.read_h5mu if path.name.endswith(MDATA_FILE) else anndata.read_h5ad)(path)
        if adata is not None:
            model.adata = adata
        return model

    @staticmethod
    def load_registry(dir_path: str | Path, prefix: str | None = None) -> dict[str, Any]:
        """Give a saved model's scvi-tools registry, with the arguments of its setup."""
        return read_model(dir_path, prefix)["attr_dict"]["registry_"]

    @staticmethod
    def view_setup_args(dir_path: str | Path, prefix: str | None = None) -> None:
        """Print the arguments of a saved model's setup."""
        AnnDataManager.view_setup_method_args(PersistenceMixin.load_registry(dir_path, prefix))

    def _writers(
        self, folder: Path, prefix: str, overwrite: bool, save_anndata: bool, options: dict[str, Any]
    ) -> dict[str, Callable[[Path], Any]]:
        """Give the function that writes each file."""
        if folder.exists() and not (overwrite and folder.is_dir()):
            raise ValueError(f"{folder} already exists. Choose another folder, or pass `overwrite=True`.")
        if not save_anndata:
            return {prefix + MODEL_FILE: lambda path: _write_model(self._saved(), path)}
        data = self._data(None)
        name = MDATA_FILE if isinstance(data, mudata.MuData) else ADATA_FILE
        return {
            prefix + name: lambda path: _write_data(data, path, options),
            prefix + MODEL_FILE: lambda path: _write_model(self._saved(name), path),
        }

    def _saved(self, data_file: str | None = None) -> dict[str, Any]:
        """Give the contents of `model.pt`."""
        history = {name: frame[name].to_dict() for name, frame in (self.history_ or {}).items()}
        attributes = {
            "format_version_": FORMAT_VERSION,
            "data_file_": data_file,
            "registry_": _with_lists(self.registry_),
            "init_params_": {"non_kwargs": {"n_clusters": self._blueprint.n_clusters}, "kwargs": {}},
            "is_trained_": self.is_trained_,
            "history_": history,
            "blueprint_": self._blueprint,
            "fitted_": self._fitted,
        }
        return {
            "model_state_dict": {name: value.cpu().clone() for name, value in self.module.state_dict().items()},
            "var_names": list(self._blueprint.design.gene_names),
            "attr_dict": to_plain(attributes),
        }

    @classmethod
    def _restored(cls, saved: dict[str, Any], accelerator: str, device: int | str | None) -> Self:
        """Rebuild a model, without data, from the contents of `model.pt`."""
        attributes = saved["attr_dict"]
        placement = Devices.single(accelerator, device)
        with _complete():
            name = attributes["registry_"]["model_name"]
        if name != cls.__name__:
            raise ValueError(f"The saved model is a {name}, not a {cls.__name__}. Open it with `{name}.load`.")
        model = cls.__new__(cls)
        with _complete():
            BaseModelClass.__init__(model, None, attributes["registry_"])
            model._assemble(from_plain(attributes["blueprint_"], Blueprint))
            model.module.load_state_dict(saved["model_state_dict"])
            model._fitted, model.is_trained_ = from_plain(attributes["fitted_"], Fitted), attributes["is_trained_"]
            model.init_params_ = attributes["init_params_"]
            frames = {name: pd.DataFrame({name: values}) for name, values in attributes["history_"].items()}
            model.history_ = {name: frame.rename_axis("epoch") for name, frame in frames.items()} or None
        model.module.to(placement)
        return model


def _with_lists(value: Any) -> Any:
    """Turn a registry's arrays into lists, so that names and numbers come back alike."""
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" else value


@contextmanager
def _complete() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"The saved model is incomplete or was altered ({error!r}).") from error


def _write_model(saved: dict[str, Any], path: Path) -> None:
    # Through a file object, a full disk is an OSError, and the temporary name stays out of the archive.
    with path.open("wb") as file:
        try:
            torch.save(saved, file)
        except RuntimeError as error:
            # torch fails again as it closes the archive, which hides the cause.
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None


def _write_data(data: Data, path: Path, options: dict[str, Any]) -> None:
    with anndata.settings.override(allow_write_nullable_strings=True):
        # Writing a backed object would bind it to the temporary file.
        (data.to_memory() if isinstance(data, anndata.AnnData) and data.isbacked else data).write(path, **options)
