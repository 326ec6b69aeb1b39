"""scvi-tools' `HubModel`, without its trust in what a folder holds."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import huggingface_hub
from scvi.hub import HubModel

from scvi_graph.data import Data
from scvi_graph.model._files import (
    ADATA_FILE,
    CARD_FILE,
    MDATA_FILE,
    METADATA_FILE,
    MODEL_FILE,
    data_path,
    load_model_class,
    read_model,
)


class GraphHubModel(HubModel):
    """A `scvi.hub.HubModel` of an `SCMGCA` or a `ZIGACL`, as `to_hub_model` gives it.

    Unlike its base, it loads a model that has no cells, never imports the module that the metadata name, and uploads
    only the model's own files.

    Parameters
    ----------
    local_dir
        A folder that `to_hub_model` wrote, or a download of one.
    args, kwargs
        As for `scvi.hub.HubModel`.
    """

    def __init__(self, local_dir: str | Path, *args: Any, **kwargs: Any):
        self._data_path = data_path(local_dir, read_model(local_dir))
        super().__init__(str(local_dir), *args, **kwargs)
        # The base class would read and upload any file of these names.
        name = self._data_path and self._data_path.name
        self._adata_path, self._mudata_path = (
            str(self._data_path) if name == candidate else "" for candidate in (ADATA_FILE, MDATA_FILE)
        )

    def load_model(
        self, adata: Data | None = None, accelerator: str = "auto", device: int | str | None = "auto"
    ) -> None:
        """Load `model`, with `adata`, the cells saved with it, or none."""
        self._model = load_model_class(self.local_dir).load(self.local_dir, adata, accelerator, device)

    def read_large_training_adata(self) -> None:
        """Download the cells if the metadata give their address. scvi-tools' own store has none of these models'."""
        if self.metadata.training_data_url is not None:
            super().read_large_training_adata()

    def push_to_huggingface_hub(
        self,
        repo_name: str,
        repo_token: str | None = None,
        repo_create: bool = False,
        repo_create_kwargs: dict[str, Any] | None = None,
        collection_name: str | None = None,
        push_anndata: bool = True,
        **kwargs: Any,
    ) -> None:
        """Upload the weights, the card and the metadata in one commit. Other files in the repository stay.

        Parameters
        ----------
        repo_name
            `"owner/repository"`.
        repo_token
            A token that may write, or a file that holds one; by default that of `hf auth login`.
        repo_create
            Create the repository first.
        repo_create_kwargs
            Passed to `HfApi.create_repo`, such as `{"private": True}`.
        collection_name
            The slug of a collection to add the model to.
        push_anndata
            Also upload the cells, if they were saved with the model.
        kwargs
            Passed to `HfApi.create_commit`: `commit_message`, `revision` and so on.
        """
        if repo_token is not None and os.path.isfile(repo_token):
            repo_token = Path(repo_token).read_text().strip()
        files: dict[str, Path | bytes] = {
            MODEL_FILE: Path(self.local_dir) / MODEL_FILE,
            CARD_FILE: str(self.model_card).encode(),
            METADATA_FILE: json.dumps(asdict(self.metadata), indent=4).encode(),
        }
        if push_anndata and self._data_path is not None:
            files[self._data_path.name] = self._data_path
        operations = [huggingface_hub.CommitOperationAdd(name, content) for name, content in files.items()]
        api = huggingface_hub.HfApi(token=repo_token)
        if repo_create:
            api.create_repo(repo_name, **(repo_create_kwargs or {}))
        api.create_commit(repo_name, operations, **{"commit_message": "Upload the model", **kwargs})
        self._repo_name = repo_name
        if collection_name is not None:
            api.add_collection_item(collection_name, repo_name, "model", exists_ok=True)

    def push_to_s3(self, s3_bucket: str, s3_path: str, push_anndata: bool = True, **kwargs: Any) -> None:
        """Upload as scvi-tools does, with the cells only if they were saved with the model."""
        super().push_to_s3(s3_bucket, s3_path, push_anndata and self._data_path is not None, **kwargs)

    @classmethod
    def pull_from_huggingface_hub(
        cls,
        repo_name: str,
        cache_dir: str | Path | None = None,
        revision: str | None = None,
        pull_anndata: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Download a model of either class, with its card and metadata, all at one revision.

        Parameters
        ----------
        repo_name
            `"owner/repository"`.
        cache_dir
            Where the files are kept; Hugging Face's cache by default.
        revision
            A branch, tag or commit; the latest by default.
        pull_anndata
            Also download the cells, if they were shared.
        kwargs
            Passed to `huggingface_hub.snapshot_download`.
        """
        names = [MODEL_FILE, CARD_FILE, METADATA_FILE, *(ADATA_FILE, MDATA_FILE) * pull_anndata]
        folder = huggingface_hub.snapshot_download(
            repo_name, allow_patterns=names, cache_dir=cache_dir, revision=revision, **kwargs
        )
        return cls(folder, repo_name=repo_name)
