"""ZIGACL's networks."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from scvi_graph import nn
from scvi_graph.module._base import GraphModule, Minibatch, Sizes
from scvi_graph.settings import ModuleSettings


class ZIGACLModule(GraphModule):
    """An autoencoder fused with graph attention, whose last layer learns the clusters beside the head."""

    def __init__(self, sizes: Sizes, settings: ModuleSettings):
        super().__init__(sizes, settings)
        self.classifier = nn.GraphAttention(sizes.n_latent, sizes.max_leaves, settings.attention == "uniform")

    def _make_encoder(self, widths: Sequence[int]) -> nn.GraphEncoder:
        settings = self.settings
        return nn.AttentionEncoder(
            widths, settings.fusion, settings.attention == "uniform", settings.embedding == "fused"
        )

    def _terms(
        self, tensors: Minibatch, encoded: dict[str, Any], decoded: dict[str, Tensor]
    ) -> dict[str, tuple[float, Tensor]]:
        """Add KL(P‖Z) (equations 17 and 22)."""
        terms = super()._terms(tensors, encoded, decoded)
        if "targets" in tensors:
            sent = self.classifier.send(self.encoder.layers[-1].fuse(encoded["state"]))
            logits = self.classifier.receive(sent, tensors["edges"][-1])[tensors["cells"], : self.head.n_clusters]
            divergence = nn.cluster_loss(logits.float().log_softmax(dim=1), tensors["targets"])
            terms["attention_cluster_loss"] = self.settings.attention_cluster_weight, divergence
        return terms
