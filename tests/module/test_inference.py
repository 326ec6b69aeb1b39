import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from scvi_graph.nn import Edges
from scvi_graph.train import _inference, attention_weights, embed


def whole_graph(graph):
    n_nodes = graph.weights.shape[0]
    edges = Edges.of_rows(graph.weights, slice(0, n_nodes), torch.device("cpu"))
    return torch.from_numpy(graph.features[np.arange(n_nodes)]), edges


@pytest.mark.parametrize("chunk", [7, 1000])
def test_layer_by_layer_inference_equals_one_pass_over_the_whole_graph(assemble, variant, chunk, monkeypatch):
    monkeypatch.setattr(_inference, "_CHUNK_NODES", chunk)
    parts = assemble(*variant)
    module, (features, edges) = parts.module.requires_grad_(False), whole_graph(parts.graph)
    offsets = module.input_offsets.tables[0].weight.normal_()
    shifted = features + offsets[parts.graph.covariates[:, 0]]
    expected = module.inference(shifted, [edges] * len(module.encoder.layers))["z"]
    assert_allclose(embed(module.train(), parts.graph), expected[:60], atol=1e-4)
    some = np.random.default_rng(0).permutation(60)[:20]
    assert_allclose(embed(module, parts.graph, cells=some), expected[some], atol=1e-4)
    assert module.training


def test_reported_attention_is_that_of_the_forward_pass(assemble, monkeypatch):
    monkeypatch.setattr(_inference, "_CHUNK_NODES", 7)
    parts = assemble("ZIGACL", "paper")
    encoder, (features, edges) = parts.module.encoder.requires_grad_(False), whole_graph(parts.graph)
    state = encoder.start(features, with_attention=True)
    for depth, layer in enumerate(encoder.layers):
        found, sent = attention_weights(parts.module, parts.graph, depth), layer.send(state)
        assert_allclose(found.data, layer.neighbors.attention(sent, edges), atol=1e-5)
        assert_allclose(found.sum(axis=1), 1, atol=1e-5)
        state = layer.receive(sent, edges)
