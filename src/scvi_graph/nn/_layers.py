"""Graph layers in two halves: what a node sends, and what it makes of what it receives.

Training chains the halves over sampled neighbours. Inference runs each over the whole graph in chunks.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.utils import softmax

from scvi_graph.nn._edges import Edges

State = tuple[Tensor, ...]

_SLOPE = 0.2


class NarrowLinear(nn.Linear):
    """A linear map applied before or after a step between nodes, whichever keeps that step narrower."""

    def before(self, values: Tensor) -> Tensor:
        """Apply the map if it narrows."""
        return self(values) if self.out_features < self.in_features else values

    def after(self, values: Tensor) -> Tensor:
        """Apply the map unless `before` did."""
        return values if self.out_features < self.in_features else self(values)


class GraphConvolution(nn.Module):
    """σ(Ā X W + X W' + b): scMGCA's equation 8 with a skip term."""

    def __init__(self, n_in: int, n_out: int, is_last: bool):
        super().__init__()
        self.own = NarrowLinear(n_in, n_out)
        self.neighbors = NarrowLinear(n_in, n_out, bias=False)
        self.activation = nn.Identity() if is_last else nn.ReLU()

    def effective_weight(self) -> Tensor:
        """Give the map that acts on a cell among neighbours like it, outputs x inputs."""
        return self.own.weight + self.neighbors.weight

    def send(self, state: State) -> State:
        """Give each node's own part and its message."""
        return self.own.before(state[0]), self.neighbors.before(state[0])

    def receive(self, sent: State, edges: Edges) -> State:
        """Give the targets' next state."""
        own, messages = sent
        received = self.neighbors.after(edges.gather(messages, edges.weights))
        return (self.activation(self.own.after(own[edges.targets]) + received),)


class GraphAttention(nn.Module):
    """ZIGACL's equations 12 to 15, before the activation. The edge weights R multiply the logits."""

    def __init__(self, n_in: int, n_out: int, is_uniform: bool = False):
        super().__init__()
        self.linear = NarrowLinear(n_in, n_out, bias=False)
        #: The two halves of the paper's a: for the receiver, and for the sender.
        self.scorers = nn.Parameter(nn.init.xavier_uniform_(torch.empty(2, n_out)), requires_grad=not is_uniform)
        if is_uniform:
            nn.init.zeros_(self.scorers)

    def send(self, values: Tensor) -> State:
        """Give each node's message, and its two halves of the logits."""
        return self.linear.before(values), values @ (self.scorers @ self.linear.weight).T

    def attention(self, sent: State, edges: Edges) -> Tensor:
        """Give each edge's share of its receiver's attention."""
        receivers, senders = edges.index.as_tensor()
        as_receiver, as_sender = sent[-1].unbind(dim=1)
        logits = as_receiver[edges.targets].index_select(0, receivers) + as_sender.index_select(0, senders)
        logits = functional.leaky_relu(edges.weights * logits, _SLOPE)
        return softmax(logits, receivers, num_nodes=edges.index.num_rows)

    def receive(self, sent: State, edges: Edges) -> Tensor:
        """Give Σ α W z for the targets."""
        return self.linear.after(edges.gather(sent[0], self.attention(sent, edges)))


class FusedAttention(nn.Module):
    """One layer of ZIGACL's autoencoder, H, beside one of attention, Z, which reads (1 - λ) Z + λ H.

    The state is (H, Z), or (H,) to run the autoencoder alone.
    """

    def __init__(self, n_in: int, n_out: int, is_last: bool, fusion: float, is_uniform: bool):
        super().__init__()
        self.own = NarrowLinear(n_in, n_out)
        self.own_activation = nn.Identity() if is_last else nn.Sequential(nn.BatchNorm1d(n_out), nn.ReLU())
        self.neighbors = GraphAttention(n_in, n_out, is_uniform)
        self.activation = nn.Identity() if is_last else nn.LeakyReLU(_SLOPE)
        self.fusion = fusion

    def effective_weight(self) -> Tensor:
        """Give the autoencoder's map, outputs x inputs."""
        return self.own.weight

    def fuse(self, state: State) -> Tensor:
        """Give (1 - λ) Z + λ H (equation 16)."""
        own, attended = state
        return own if attended is own else (1 - self.fusion) * attended + self.fusion * own

    def send(self, state: State) -> State:
        """Give each node's own part, then what its attention sends."""
        own = self.own.before(state[0])
        return (own,) if len(state) == 1 else (own, *self.neighbors.send(self.fuse(state)))

    def receive(self, sent: State, edges: Edges) -> State:
        """Give the targets' next state."""
        own = self.own_activation(self.own.after(sent[0][edges.targets]))
        return (own,) if len(sent) == 1 else (own, self.activation(self.neighbors.receive(sent[1:], edges)))
