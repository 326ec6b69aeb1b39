import numpy as np
import pytest
from numpy.testing import assert_allclose


def first_layer_error(parts, n_repeats):
    """Compare the mean of many sampled neighbour sums with the exact one, relative to the size of the features."""
    minibatch = parts.sampler.minibatch(np.tile(np.arange(60), n_repeats), is_noisy=False)
    edges = minibatch["edges"][0]
    sampled = edges.gather(minibatch["features"], edges.weights)[: 60 * n_repeats].reshape(n_repeats, 60, -1)
    exact = (parts.graph.weights @ parts.graph.features)[:60]
    return np.linalg.norm(sampled.mean(dim=0).numpy() - exact) / np.linalg.norm(parts.graph.features[:60])


@pytest.mark.parametrize("fan_out", [1, 3])
def test_sampling_equal_edges_is_unbiased(assemble, fan_out):
    parts = assemble("SCMGCA", graph="knn", edge_scaling="sum", fan_out=fan_out, edge_dropout=0, n_pcs=20)
    assert first_layer_error(parts, 400) < 1 / np.sqrt(400 * fan_out)


def test_sampling_weighted_edges_nears_the_exact_sum_as_the_fan_out_grows(assemble):
    parts = assemble("SCMGCA", graph="ppmi", edge_scaling="sum", fan_out=25, edge_dropout=0, n_pcs=20)
    assert first_layer_error(parts, 40) < 0.04


def test_trees_hold_the_cells_and_only_true_neighbours(assemble):
    parts = assemble("SCMGCA", fan_out=2, edge_dropout=0)
    positions = np.array([5, 3, 40, 17])
    minibatch = parts.sampler.minibatch(positions, is_noisy=False)
    nodes = (minibatch["features"].numpy()[:, None] == parts.graph.features).all(axis=2).argmax(axis=1)
    assert nodes[minibatch["cells"]].tolist() == positions.tolist()
    graph = parts.graph.weights.toarray()
    assert graph[positions, nodes[minibatch["partners"]]].all()
    for edges in minibatch["edges"]:
        receivers, senders = nodes[edges.index.as_tensor().numpy()]
        assert graph[receivers, senders].all()


def test_dropped_edges_go_to_the_landmark(assemble):
    parts = assemble("SCMGCA", edge_scaling="sum", edge_dropout=1)
    minibatch = parts.sampler.minibatch(np.arange(60), is_noisy=False)
    edges = minibatch["edges"][0]
    received = edges.gather(minibatch["features"], edges.weights)[:60]
    assert_allclose(received, parts.graph.features[parts.graph.nearest_landmarks[:60]], atol=1e-5)
