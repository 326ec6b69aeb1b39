"""The two models."""

from collections.abc import Sequence

import pandas as pd
from scipy import sparse

from scvi_graph.data import Data
from scvi_graph.model._arguments import Indices
from scvi_graph.model._base import GraphModel
from scvi_graph.nn import ZINBDecoder
from scvi_graph.train import attention_weights, quietly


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

    _method = "SCMGCA"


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

    _method = "ZIGACL"

    def get_dropout_probabilities(
        self, adata: Data | None = None, indices: Indices | None = None, gene_list: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Give π, the chance of an extra zero, cells x modelled genes. Arguments as in `get_normalized_expression`."""
        read = self._zinb().distribution
        return self._decode(lambda hidden: read(hidden)[2].sigmoid(), adata, indices, gene_list)

    def get_dispersions(
        self, adata: Data | None = None, indices: Indices | None = None, gene_list: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Give θ, for a variance of μ + μ²/θ, cells x modelled genes. Arguments as in `get_normalized_expression`."""
        read = self._zinb().distribution
        return self._decode(lambda hidden: read(hidden)[1].exp(), adata, indices, gene_list)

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
        graph = self._embed(adata).graph
        with quietly():
            weights = attention_weights(self.module, graph, depths[layer])[: graph.n_cells]
        to_landmarks = sparse.diags_array(weights[:, graph.n_cells :].sum(axis=1))
        return sparse.csr_array(weights[:, : graph.n_cells] + to_landmarks)

    def _zinb(self) -> ZINBDecoder:
        if not isinstance(self.module.decoder, ZINBDecoder):
            raise ValueError('Only a model with `likelihood="zinb"` has dropout probabilities and dispersions.')
        return self.module.decoder
