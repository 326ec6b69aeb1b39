"""scMGCA's networks."""

from collections.abc import Sequence

from scvi_graph import nn
from scvi_graph.module._base import GraphModule


class SCMGCAModule(GraphModule):
    """Graph convolutions, trained through the graph, the counts and the cluster head."""

    def _make_encoder(self, widths: Sequence[int]) -> nn.GraphEncoder:
        return nn.ConvolutionEncoder(widths)
