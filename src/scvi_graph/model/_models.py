"""The two models."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import pandas as pd
from scipy import sparse

from scvi_graph.model._core import Data, Indices
from scvi_graph.model._files import read_model
from scvi_graph.model._hub import HubMixin
from scvi_graph.model._presets import SCMGCA_PAPER_WITH_BATCHES, SCMGCA_PRESETS, ZIGACL_PRESETS
from scvi_graph.model._query import QueryMixin
from scvi_graph.model._training import TrainingMixin
from scvi_graph.module import SCMGCAModule, ZIGACLModule
from scvi_graph.nn import ZINBDecoder
from scvi_graph.train import attention_weights, quietly


class GraphModel(TrainingMixin, HubMixin, QueryMixin):
    """Every method that both models have."""


class SCMGCA(GraphModel):
    """A graph convolutional autoencoder with a multinomial decoder (Yu et al., Nature Communications, 2023).

    Parameters
    ----------
    adata
        Cells that went through `setup_anndata` or `setup_mudata`.
    n_clusters
        How many clusters to find. The model chooses by default.
    preset
        `"default"` for the best settings that we measure, or `"paper"` for the published ones.
    genes
        Names or a mask of the genes to model. The model chooses by default.
    settings
        Changes to the preset: any field of :class:`scvi_graph.model.Settings`.

    Examples
    --------
    >>> SCMGCA.setup_anndata(adata, batch_key="donor")
    >>> model = SCMGCA(adata)
    >>> model.train()
    >>> adata.obs["cluster"] = model.predict()
    """

    _module_class = SCMGCAModule
    _presets = SCMGCA_PRESETS
    _changes_with_batches: ClassVar = {"paper": SCMGCA_PAPER_WITH_BATCHES}


class ZIGACL(GraphModel):
    """A ZINB autoencoder fused with graph attention (Shi and Li, Briefings in Bioinformatics, 2025).

    Parameters
    ----------
    adata
        Cells that went through `setup_anndata` or `setup_mudata`.
    n_clusters
        How many clusters to find. The model chooses by default.
    preset
        `"default"` for the best settings that we measure, or `"paper"` for the published ones.
    genes
        Names or a mask of the genes to model. The model chooses by default.
    settings
        Changes to the preset: any field of :class:`scvi_graph.model.Settings`.
    """

    _module_class = ZIGACLModule
    _presets = ZIGACL_PRESETS

    def get_dropout_probabilities(
        self, adata: Data | None = None, indices: Indices | None = None, gene_list: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Give π, the chance of an extra zero, cells x modelled genes. Arguments as in `get_normalized_expression`."""
        read = self._zinb().distribution
        return self._decoded(self._embedded(adata), indices, None, gene_list, lambda hidden: read(hidden)[2].sigmoid())

    def get_dispersions(
        self, adata: Data | None = None, indices: Indices | None = None, gene_list: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Give θ, for a variance of μ + μ²/θ, cells x modelled genes. Arguments as in `get_normalized_expression`."""
        read = self._zinb().distribution
        return self._decoded(self._embedded(adata), indices, None, gene_list, lambda hidden: read(hidden)[1].exp())

    def get_attention(self, adata: Data | None = None, layer: int = -1) -> sparse.csr_array:
        """Give the attention that each cell (row) pays to each other (column), with rows that sum to one.

        What a cell pays to its landmark, the average of cells like it, is counted on the diagonal.

        Parameters
        ----------
        adata
            Any cells of known batches; the model's own by default.
        layer
            Which of the encoder's layers; the last by default.
        """
        depths = range(len(self.module.encoder.layers))
        if layer not in range(-len(depths), len(depths)):
            raise ValueError(f"`layer` must be from 0 to {depths[-1]}, not {layer!r}.")
        nodes = self._embedded(adata).nodes
        with quietly():
            weights = attention_weights(self.module, nodes, depths[layer])[: nodes.n_cells]
        to_landmarks = sparse.diags_array(weights[:, nodes.n_cells :].sum(axis=1))
        return sparse.csr_array(weights[:, : nodes.n_cells] + to_landmarks)

    def _zinb(self) -> ZINBDecoder:
        if not isinstance(self.module.decoder, ZINBDecoder):
            raise ValueError('Only a model with `likelihood="zinb"` has dropout probabilities and dispersions.')
        return self.module.decoder


def load_model_class(dir_path: str | Path, prefix: str | None = None) -> type[GraphModel]:
    """Give the class, `SCMGCA` or `ZIGACL`, of the model saved in a folder."""
    registry = read_model(dir_path, prefix)["attr_dict"].get("registry_")
    name = registry.get("model_name") if isinstance(registry, dict) else None
    for model_class in (SCMGCA, ZIGACL):
        if name == model_class.__name__:
            return model_class
    raise ValueError(f"The model in {dir_path} is a {name}, not an SCMGCA or a ZIGACL.")
