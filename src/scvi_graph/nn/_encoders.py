"""The two models' encoders."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from scvi_graph.nn._edges import Edges
from scvi_graph.nn._layers import FusedAttention, GraphConvolution, State


class GraphEncoder(nn.Module):
    """A stack of graph layers of one kind."""

    def __init__(self, layer: type[nn.Module], widths: Sequence[int], **options: Any):
        super().__init__()
        steps = list(pairwise(widths))
        self.layers: Any = nn.ModuleList(
            layer(n_in, n_out, is_last=depth == len(steps) - 1, **options) for depth, (n_in, n_out) in enumerate(steps)
        )

    def start(self, features: Tensor, with_attention: bool = False) -> State:
        """Give the state that the first layer reads."""
        return (features,)

    def embedding(self, state: State) -> Tensor:
        """Give the embedding, from the last layer's state."""
        return state[0]

    def forward(self, features: Tensor, edges: Sequence[Edges], with_attention: bool = False) -> State:
        """Give the last layer's state."""
        state = self.start(features, with_attention)
        for layer, layer_edges in zip(self.layers, edges, strict=True):
            state = layer.receive(layer.send(state), layer_edges)
        return state


class ConvolutionEncoder(GraphEncoder):
    """scMGCA's graph convolutions."""

    def __init__(self, widths: Sequence[int]):
        super().__init__(GraphConvolution, widths)


class AttentionEncoder(GraphEncoder):
    """ZIGACL's autoencoder and attention, fused layer by layer."""

    def __init__(self, widths: Sequence[int], fusion: float, is_uniform: bool, is_fused: bool):
        super().__init__(FusedAttention, widths, fusion=fusion, is_uniform=is_uniform)
        self.is_fused = is_fused

    def start(self, features: Tensor, with_attention: bool = False) -> State:
        """Give the state that the first layer reads. Attention runs only where something reads it."""
        return (features, features) if self.is_fused or with_attention else (features,)

    def embedding(self, state: State) -> Tensor:
        """Give the fused last layer, or the autoencoder's alone as the paper does."""
        return self.layers[-1].fuse(state) if self.is_fused else state[0]
