"""What the two models' modules share."""

from abc import abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from scvi.module.base import BaseModuleClass, LossOutput
from torch import Tensor

from scvi_graph import nn
from scvi_graph.settings import ModuleSettings


@dataclass(frozen=True)
class Sizes:
    """The widths of a module, which are saved with its weights."""

    n_input: int
    n_latent: int
    n_genes: int
    n_proteins: int
    n_categories: tuple[int, ...]
    max_leaves: int


class Minibatch(TypedDict):
    """Some cells, with the neighbourhood that the encoder needs for them."""

    #: Of every node that the first layer reads.
    features: Tensor
    node_covariates: Tensor
    #: One for each layer, and one more from the encoder's output to the cells.
    edges: list[nn.Edges]
    #: The encoder's output rows that are the cells, and those that are a neighbour of each.
    cells: Tensor
    partners: Tensor
    covariates: Tensor
    counts: nn.Entries
    proteins: NotRequired[nn.Entries]
    #: Cells x cells, for the inner-product decoder.
    adjacency: NotRequired[Tensor]
    #: The cells' rows in the self-training target, and that target.
    positions: Tensor
    targets: NotRequired[Tensor]


class GraphModule(BaseModuleClass):
    """A graph encoder, decoders of counts and of the graph, and a cluster head."""

    def __init__(self, sizes: Sizes, settings: ModuleSettings):
        super().__init__()
        self.sizes, self.settings = sizes, settings
        #: Zero for the reference's batches; a query's batches learn theirs.
        self.input_offsets = nn.CovariateOffsets(sizes.n_categories, sizes.n_input).requires_grad_(False)
        self.encoder = self._make_encoder([sizes.n_input, *settings.encoder_layers, sizes.n_latent])
        #: The encoder as it was before self-training.
        self.pretrained_encoder = deepcopy(self.encoder).requires_grad_(False)

        def decoder(kind: type[nn.Decoder], n_features: int) -> nn.Decoder:
            return kind(sizes.n_latent, settings.decoder_layers, n_features, sizes.n_categories)

        self.decoder = decoder(
            nn.ZINBDecoder if settings.likelihood == "zinb" else nn.MultinomialDecoder, sizes.n_genes
        )
        self.protein_decoder = decoder(nn.ZINBDecoder, sizes.n_proteins) if sizes.n_proteins else None
        self.graph_decoder = nn.InnerProductDecoder(sizes.n_latent) if settings.graph_loss == "inner_product" else None
        self.head = nn.ClusterHead(sizes.max_leaves, sizes.n_latent, settings.degrees_of_freedom)

    @abstractmethod
    def _make_encoder(self, widths: Sequence[int]) -> nn.GraphEncoder: ...

    def covariate_offsets(self) -> list[nn.CovariateOffsets]:
        """List the parameters that belong to single batches."""
        return [module for module in self.modules() if isinstance(module, nn.CovariateOffsets)]

    def _get_inference_input(self, tensors: Minibatch) -> dict[str, Any]:
        return {
            "features": self.input_offsets(tensors["features"], tensors["node_covariates"]),
            "edges": tensors["edges"][:-1],
            "is_self_training": "targets" in tensors,
        }

    def inference(self, features: Tensor, edges: list[nn.Edges], is_self_training: bool = False) -> dict[str, Any]:
        """Encode the nodes, and give the embedding `z` with the last layer's `state`."""
        state = self.encoder(features, edges, with_attention=is_self_training)
        return {"z": self.encoder.embedding(state), "state": state}

    def _get_generative_input(self, tensors: Minibatch, inference_outputs: dict[str, Any]) -> dict[str, Any]:
        return {"z": inference_outputs["z"].index_select(0, tensors["cells"]), "covariates": tensors["covariates"]}

    def generative(self, z: Tensor, covariates: Tensor) -> dict[str, Tensor]:
        """Give the cells' embedding with the decoders' last hidden layers."""
        outputs = {"z": z, "genes": self.decoder(z, covariates)}
        if self.protein_decoder is not None:
            outputs["proteins"] = self.protein_decoder(z, covariates)
        return outputs

    def loss(
        self, tensors: Minibatch, inference_outputs: dict[str, Any], generative_outputs: dict[str, Tensor]
    ) -> LossOutput:
        """Give the weighted sum of the losses, and each one unweighted in `extra_metrics`."""
        terms = self._terms(tensors, inference_outputs, generative_outputs)
        return LossOutput(
            loss=sum(weight * value for weight, value in terms.values()),
            n_obs_minibatch=len(tensors["cells"]),
            extra_metrics={name: value.detach() for name, (_, value) in terms.items()},
        )

    def _terms(
        self, tensors: Minibatch, encoded: dict[str, Any], decoded: dict[str, Tensor]
    ) -> dict[str, tuple[float, Tensor]]:
        """Name each loss, with its weight."""
        settings, z = self.settings, decoded["z"]
        nll = self.decoder.nll(decoded["genes"], tensors["counts"])
        terms = {"reconstruction_loss": (settings.reconstruction_weight, nll)}
        if self.protein_decoder is not None:
            nll = self.protein_decoder.nll(decoded["proteins"], tensors["proteins"])
            terms["protein_loss"] = settings.protein_weight, nll
        if self.graph_decoder is not None:
            terms["graph_loss"] = settings.graph_weight, self.graph_decoder(z, tensors["adjacency"])
        elif settings.graph_loss == "contrastive":
            partners = encoded["z"].index_select(0, tensors["partners"])
            contrast = nn.contrastive_loss(z, partners, tensors["covariates"])
            terms["graph_loss"] = settings.graph_weight, contrast
        if "targets" in tensors:
            terms["cluster_loss"] = settings.cluster_weight, nn.cluster_loss(self.head(z), tensors["targets"])
        return terms
