"""Exact inference, a layer at a time, so that no neighbourhood is expanded and no hidden layer is held whole."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from scipy import sparse

from scvi_graph.graph import GraphData
from scvi_graph.module import GraphModule
from scvi_graph.nn import Edges, GraphEncoder, State
from scvi_graph.utils.arrays import with_values
from scvi_graph.utils.parallel import limiting_threads, progress, slices

_CHUNK_NODES = 8192


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Run a module without gradients, noise or changes to its statistics."""
    was_training = module.training
    module.eval()
    try:
        with torch.no_grad(), limiting_threads():
            yield
    finally:
        module.train(was_training)


def embed(
    module: GraphModule, graph: GraphData, pretrained: bool = False, cells: np.ndarray | None = None
) -> np.ndarray:
    """Give the embedding of all cells or of some, as it is or as it was before self-training."""
    encoder = module.pretrained_encoder if pretrained else module.encoder
    n_rows = graph.weights.shape[0] if cells is None else len(cells)
    with evaluating(module):
        sent = _sent_to(len(encoder.layers) - 1, module, encoder, graph, with_attention=False)
        states = (encoder.layers[-1].receive(sent, edges) for edges in _edges(module, graph, cells))
        (latent,) = _joined(((encoder.embedding(state).cpu(),) for state in states), n_rows)
    return latent[: graph.n_cells].numpy()


def attention_weights(module: GraphModule, graph: GraphData, depth: int) -> sparse.csr_array:
    """Give the attention of one of ZIGACL's layers, nodes x nodes."""
    with evaluating(module):
        sent = _sent_to(depth, module, module.encoder, graph, with_attention=True)
        layer = module.encoder.layers[depth].neighbors
        weights = torch.cat([layer.attention(sent, edges).cpu() for edges in _edges(module, graph)])
    return with_values(graph.weights, weights.numpy())


def log_assignments(
    module: GraphModule, latent: np.ndarray, leaf_clusters: np.ndarray | None = None
) -> Iterator[torch.Tensor]:
    """Yield log Q for chunks of cells."""
    grouping = None if leaf_clusters is None else torch.from_numpy(leaf_clusters).to(module.device)
    for rows in slices(len(latent), _CHUNK_NODES):
        with torch.no_grad():
            found = module.head(torch.from_numpy(latent[rows]).to(module.device), grouping)
        yield found.cpu()


def _sent_to(depth: int, module: GraphModule, encoder: GraphEncoder, graph: GraphData, with_attention: bool) -> State:
    """Give what every node sends in one layer."""
    n_nodes = graph.weights.shape[0]

    def first_states() -> Iterator[State]:
        for rows in slices(n_nodes, _CHUNK_NODES):
            features = torch.from_numpy(graph.features[np.arange(rows.start, rows.stop)]).to(module.device)
            covariates = torch.from_numpy(graph.covariates[rows]).to(module.device)
            yield encoder.start(module.input_offsets(features, covariates), with_attention)

    sent = _joined(map(encoder.layers[0].send, first_states()), n_nodes)
    for layer, following in zip(encoder.layers[:depth], encoder.layers[1:], strict=False):
        sent = _joined((following.send(layer.receive(sent, edges)) for edges in _edges(module, graph)), n_nodes)
    return sent


def _edges(module: GraphModule, graph: GraphData, nodes: np.ndarray | None = None) -> Iterator[Edges]:
    for rows in progress(
        slices(graph.weights.shape[0] if nodes is None else len(nodes), _CHUNK_NODES), "Embedding cells"
    ):
        yield Edges.of_rows(graph.weights, rows if nodes is None else nodes[rows], module.device)


def _joined(chunks: Iterable[State], n_rows: int) -> State:
    """Concatenate as the chunks come. Parts that are one tensor in a chunk stay one."""
    whole: State = ()
    start = 0
    for chunk in chunks:
        if not whole:
            made = {id(part): part.new_empty((n_rows, *part.shape[1:])) for part in chunk}
            whole = tuple(made[id(part)] for part in chunk)
        for target, part in zip(whole, chunk, strict=True):
            target[start : start + len(part)] = part
        start += len(chunk[0])
    return whole
