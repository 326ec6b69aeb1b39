"""`to_hub_model` and `pull_from_hub`."""

import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from scvi_graph.model._card import write_card
from scvi_graph.model._core import Data
from scvi_graph.model._expression import ExpressionMixin
from scvi_graph.model._files import CARD_FILE, METADATA_FILE, write_files
from scvi_graph.model._persistence import PersistenceMixin
from scvi_graph.utils.extras import require

if TYPE_CHECKING:
    from scvi_graph.model._hub_model import GraphHubModel


class HubMixin(ExpressionMixin, PersistenceMixin):
    """Sharing through the Hugging Face Hub. It needs the `hub` extra."""

    def to_hub_model(
        self,
        dir_path: str | Path,
        *,
        license: str = "unknown",
        description: str | None = None,
        save_anndata: bool = False,
        overwrite: bool = False,
    ) -> GraphHubModel:
        """Save a trained model with scvi-tools' metadata and a model card. Nothing is uploaded yet.

        Parameters
        ----------
        dir_path
            The folder, which gets `model.pt`, `README.md` and `_scvi_required_metadata.json`.
        license
            The hub's identifier of the model's licence, such as `"cc-by-4.0"`.
        description
            Plain text for the top of the card: the tissue, the protocol, whom to cite.
        save_anndata
            Also save the cells, with all their annotations, to be uploaded with the model.
        overwrite
            Replace those files in an existing folder. Other files there are kept, and never uploaded.

        Examples
        --------
        >>> hub_model = model.to_hub_model("atlas", license="cc-by-4.0", description="Blood of eight donors.")
        >>> hub_model.push_to_huggingface_hub("owner/atlas", repo_create=True)
        """
        hub_class = hub_model_class()
        card = write_card(self, license, description, save_anndata)
        metadata = require("scvi.hub", "hub").HubMetadata(
            version("scvi-tools"), version("anndata"), type(self).__name__, model_parent_module="scvi_graph"
        )
        writers = self._writers(Path(dir_path), "", overwrite, save_anndata, {})
        writers[CARD_FILE] = lambda path: path.write_text(card, encoding="utf-8")
        writers[METADATA_FILE] = lambda path: path.write_text(json.dumps(asdict(metadata), indent=4))
        write_files(Path(dir_path), writers)
        return hub_class(dir_path)

    @classmethod
    def pull_from_hub(
        cls,
        repo_name: str,
        adata: Data | None = None,
        *,
        revision: str | None = None,
        pull_anndata: bool = True,
        accelerator: str = "auto",
        device: int | str = "auto",
        **download_kwargs: Any,
    ) -> Self:
        """Download a model and open it. Nothing in the repository can run code.

        Parameters
        ----------
        repo_name
            `"owner/repository"` on the Hugging Face Hub.
        adata
            Cells of the model's batches; by default those shared with it, if any.
        revision
            A branch, tag or commit; the latest by default.
        pull_anndata
            Download the cells that were shared with the model, unless `adata` is given.
        accelerator, device
            Where the model runs.
        download_kwargs
            Passed to `huggingface_hub.snapshot_download`: `token`, `cache_dir` and so on.
        """
        pulled = hub_model_class().pull_from_huggingface_hub(
            repo_name, revision=revision, pull_anndata=pull_anndata and adata is None, **download_kwargs
        )
        return cls.load(pulled.local_dir, adata, accelerator, device)


def hub_model_class() -> type[GraphHubModel]:
    """Import `GraphHubModel`, whose base class needs the `hub` extra."""
    require("huggingface_hub", "hub")
    from scvi_graph.model._hub_model import GraphHubModel

    return GraphHubModel
