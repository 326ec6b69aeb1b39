import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, special

from scvi_graph.nn import AttentionEncoder, ConvolutionEncoder, Edges, GraphAttention

CPU = torch.device("cpu")
seeds = st.integers(0, 999)
# Layers order their products by whether they narrow or widen.
width_lists = st.lists(st.integers(1, 7), min_size=2, max_size=4)


def problem(seed, n_features, rows=slice(0, 12)):
    """Features and a directed, weighted graph: as arrays, and as the layers take them."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    graph = rng.uniform(0.1, 2, (12, 12)) * ((rng.random((12, 12)) < 0.3) | np.eye(12, dtype=bool))
    features = rng.normal(size=(12, n_features))
    return features, graph, torch.from_numpy(features), Edges.of_rows(sparse.csr_array(graph), rows, CPU)


def array(tensor):
    return tensor.detach().numpy()


def linear(layer, values):
    return values @ array(layer.weight).T + (0 if layer.bias is None else array(layer.bias))


def leaky(values):
    return np.where(values > 0, values, 0.2 * values)


def dense_attention(layer, values, proximity):
    """ZIGACL's equations 14 and 15, and the sum in equation 12."""
    mapped, a = linear(layer.linear, values), array(layer.scorers).ravel()
    scores = np.array([[a @ np.concatenate([own, other]) for other in mapped] for own in mapped])
    weights = special.softmax(np.where(proximity > 0, leaky(proximity * scores), -np.inf), axis=1)
    return weights, weights @ mapped


@given(seeds, width_lists)
def test_convolutions_follow_equation_8_with_a_skip_term(seed, widths):
    expected, graph, features, edges = problem(seed, widths[0])
    encoder = ConvolutionEncoder(widths).double()
    for layer in encoder.layers:
        expected = graph @ linear(layer.neighbors, expected) + linear(layer.own, expected)
        expected = expected if layer is encoder.layers[-1] else np.maximum(expected, 0)
    found = encoder.embedding(encoder(features, [edges] * len(encoder.layers)))
    assert_allclose(array(found), expected, atol=1e-10)


@given(seeds, st.integers(1, 6), st.integers(1, 6), st.sampled_from([slice(0, 12), slice(3, 8)]))
def test_attention_follows_equations_12_to_15(seed, n_in, n_out, rows):
    values, graph, features, edges = problem(seed, n_in, rows)
    layer = GraphAttention(n_in, n_out).double()
    weights, expected = dense_attention(layer, values, graph)
    sent = layer.send(features)
    assert_allclose(array(layer.attention(sent, edges)), weights[rows][graph[rows] > 0], atol=1e-10)
    assert_allclose(array(layer.receive(sent, edges)), expected[rows], atol=1e-10)


def test_uniform_attention_averages_the_neighbours_and_learns_no_scores():
    values, graph, features, edges = problem(0, 4)
    layer = GraphAttention(4, 3, is_uniform=True).double()
    found = layer.receive(layer.send(features), edges)
    averaging = (graph > 0) / (graph > 0).sum(axis=1, keepdims=True)
    assert_allclose(array(found), averaging @ linear(layer.linear, values), atol=1e-10)
    found.sum().backward()
    assert layer.scorers.grad is None


@given(seeds, width_lists, st.sampled_from([0.0, 0.4, 1.0]), st.booleans())
def test_fusion_follows_equations_16_and_17(seed, widths, fusion, is_fused):
    h, graph, features, edges = problem(seed, widths[0])
    encoder = AttentionEncoder(widths, fusion, is_uniform=False, is_fused=is_fused).double()
    z = h
    for layer in encoder.layers:
        z = dense_attention(layer.neighbors, (1 - fusion) * z + fusion * h, graph)[1]
        h = linear(layer.own, h)
        if layer is not encoder.layers[-1]:
            z, h = leaky(z), np.maximum((h - h.mean(axis=0)) / np.sqrt(h.var(axis=0) + 1e-5), 0)
    all_edges = [edges] * len(encoder.layers)
    assert_allclose([array(part) for part in encoder(features, all_edges, with_attention=True)], [h, z], atol=1e-8)
    expected = (1 - fusion) * z + fusion * h if is_fused else h
    assert_allclose(array(encoder.embedding(encoder(features, all_edges))), expected, atol=1e-8)


def test_gradients_reach_features_through_messages_and_attention():
    _, _, features, edges = problem(0, 3)
    for encoder in (ConvolutionEncoder([3, 4, 2]), AttentionEncoder([3, 4, 2], 0.4, is_uniform=False, is_fused=True)):

        def embed(values, encoder=encoder):
            return encoder.embedding(encoder.double()(values, [edges] * 2))

        assert torch.autograd.gradcheck(embed, features.requires_grad_())
