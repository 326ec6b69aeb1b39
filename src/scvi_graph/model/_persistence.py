"""`save` and `load`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, Self

import anndata
import mudata
import pandas as pd
import torch
from scvi.data import AnnDataManager
from scvi.model.base import BaseModelClass

from scvi_graph._plain import from_plain, to_plain
from scvi_graph.model._core import Data, ModelCore
from scvi_graph.model._files import ADATA_FILE, FORMAT_VERSION, MDATA_FILE, MODEL_FILE, read_model, write_files
from scvi_graph.model._state import Blueprint, Fitted
from scvi_graph.train import Devices


class PersistenceMixin(ModelCore):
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
            Replace a model in an existing folder. Other files there are kept.
        save_anndata
            Also write the cells, as `adata.h5ad` or `mdata.h5mu`.
        anndata_write_kwargs
            Passed to the data's `write`.
        """
        folder, prefix = Path(dir_path), prefix or ""
        if folder.exists() and not (overwrite and folder.is_dir()):
            raise ValueError(f"{folder} already exists. Choose another folder, or pass `overwrite=True`.")
        saved = self._saved()
        writers: dict[str, Any] = {}
        if save_anndata:
            data = self._data(None)
            name = MDATA_FILE if isinstance(data, mudata.MuData) else ADATA_FILE
            writers[prefix + name] = lambda path: _write_data(data, path, anndata_write_kwargs)
        writers[prefix + MODEL_FILE] = lambda path: _write_model(saved, path)
        write_files(folder, writers)

    @classmethod
    def load(
        cls,
        dir_path: str | Path,
        adata: Data | None = None,
        accelerator: str = "auto",
        device: int | str = "auto",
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
        if adata is None:
            for name, read in ((ADATA_FILE, anndata.read_h5ad), (MDATA_FILE, mudata.read_h5mu)):
                if (path := Path(dir_path) / f"{prefix or ''}{name}").exists():
                    adata = read(path)
        model = cls._restored(saved, accelerator, device)
        if adata is not None:
            source, design = model._source(adata), model._blueprint.design
            design.covariates(source)
            with warnings.catch_warnings(action="ignore"):  # The overlap is reported when the cells are embedded.
                design.gene_columns(source.rna, model._fitted and model._fitted.preprocessor.genes)
            model._attach(adata)
        return model

    @staticmethod
    def load_registry(dir_path: str | Path, prefix: str | None = None) -> dict[str, Any]:
        """Give a saved model's scvi-tools registry, with the arguments of its setup."""
        return read_model(dir_path, prefix)["attr_dict"]["registry_"]

    @staticmethod
    def view_setup_args(dir_path: str | Path, prefix: str | None = None) -> None:
        """Print the arguments of a saved model's setup."""
        AnnDataManager.view_setup_method_args(PersistenceMixin.load_registry(dir_path, prefix))

    @classmethod
    def convert_legacy_save(cls, *_: Any, **__: Any) -> NoReturn:
        """Refuse: no model of this package was saved in scvi-tools' old format, whose files run code."""
        raise ValueError(f"{cls.__name__} has no legacy format. Open a saved model with `load`.")

    def _saved(self) -> dict[str, Any]:
        """Give the contents of `model.pt`."""
        history = {name: frame[name].to_dict() for name, frame in (self.history_ or {}).items()}
        attributes = {
            "format_version_": FORMAT_VERSION,
            "registry_": self.registry_,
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
    def _restored(cls, saved: dict[str, Any], accelerator: str, device: int | str) -> Self:
        """Rebuild a model, without data, from the contents of `model.pt`."""
        attributes = saved["attr_dict"]
        placement = Devices.resolve(accelerator, [device] if isinstance(device, int) else device, 1, "auto")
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
        model.module.to(placement.preparing)
        return model

    def _attach(self, data: Data) -> None:
        """Set cells up as the model's were, and make them its own."""
        setup = self.setup_mudata if self.registry_["setup_args"].get("modalities") else self.setup_anndata
        setup(data, **self.registry_["setup_args"])  # type: ignore[operator]
        manager = self._get_most_recent_anndata_manager(data, required=True)
        self._register_manager_for_instance(manager)
        self._adata, self._adata_manager, self._own = data, manager, None
        self.registry_, self.summary_stats = manager.registry, manager.summary_stats


@contextmanager
def _complete() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"The saved model is incomplete or was altered ({error!r}).") from error


def _write_model(saved: dict[str, Any], path: Path) -> None:
    # Through a file object, a full disk is an OSError, and the temporary name stays out of the archive.
    with path.open("wb") as file:
        torch.save(saved, file)


def _write_data(data: Data, path: Path, options: dict[str, Any]) -> None:
    with anndata.settings.override(allow_write_nullable_strings=True):
        # Writing a backed object would bind it to the temporary file.
        (data.to_memory() if isinstance(data, anndata.AnnData) and data.isbacked else data).write(path, **options)
