import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

from scvi_graph.graph import _weights
from scvi_graph.graph._weights import gaussian_kernel, ppmi, proximity, scale_edges


def neighbor_distances(n_points, n_neighbors, seed, n_dimensions=3):
    """Distances to the nearest neighbours, with each point's own zero stored."""
    points = np.random.default_rng(seed).normal(size=(n_points, n_dimensions))
    graph = kneighbors_graph(points, min(n_neighbors, n_points), mode="distance", include_self=True)
    return sparse.csr_array((graph.data.astype(np.float32), graph.indices, graph.indptr), shape=graph.shape)


graphs = st.builds(neighbor_distances, st.integers(2, 60), st.integers(1, 8), st.integers(0, 999))


def pattern(graph):
    return sparse.csr_array((np.ones_like(graph.data), graph.indices.copy(), graph.indptr), shape=graph.shape)


def dense_ppmi(neighbors, n_steps, alpha):
    """scMGCA's equations 3 to 7, before rows are scaled."""
    home = np.eye(len(neighbors))
    step, visits = home, 0
    for _ in range(n_steps):
        step = alpha * step @ neighbors + (1 - alpha) * home
        visits = visits + step
    ratios = visits * visits.sum() / np.outer(visits.sum(axis=1), visits.sum(axis=0))
    return np.log(np.maximum(ratios, 1))


def dense_proximity(adjacency, order):
    """ZIGACL's equation 13."""
    transitions = adjacency.astype(float) / adjacency.sum(axis=1, keepdims=True)
    power, total = np.eye(len(adjacency)), 0
    for _ in range(order):
        power = power @ transitions
        total = total + power
    return total / order


@given(graphs, st.integers(1, 3), st.sampled_from([0.5, 0.9, 0.98]))
def test_ppmi_follows_the_paper(graph, n_steps, alpha):
    expected = dense_ppmi(pattern(graph).toarray(), n_steps, alpha)
    found = ppmi(pattern(graph), n_steps, alpha, max_degree=100).toarray()
    assert_allclose(found * expected.max(axis=1, keepdims=True), expected, atol=1e-5)
    assert_allclose(found.max(axis=1), 1, rtol=1e-6)


@given(graphs, st.integers(1, 3), st.integers(1, 10))
def test_pruning_keeps_the_strongest_edges_unchanged(graph, n_steps, max_degree):
    whole, pruned = (ppmi(pattern(graph), n_steps, 0.98, degree).toarray() for degree in (100, max_degree))
    assert ((pruned > 0).sum(axis=1) <= max_degree).all()
    assert_allclose(pruned[pruned > 0], whole[pruned > 0], rtol=1e-6)
    assert_allclose(np.sort(pruned)[:, -max_degree:], np.sort(whole)[:, -max_degree:], rtol=1e-6)


def test_a_cell_that_is_informative_of_none_keeps_itself():
    everyone = sparse.csr_array(np.ones((4, 4), dtype=np.float32))
    assert_allclose(ppmi(everyone, 1, 1.0, 10).toarray(), np.eye(4))


@pytest.mark.parametrize("weigh", [lambda graph: ppmi(graph, 2, 0.98, 100), lambda graph: proximity(graph, 3)])
def test_blocks_of_rows_do_not_change_the_weights(weigh, monkeypatch):
    graph = pattern(neighbor_distances(50, 5, 0))
    whole = weigh(graph).toarray()
    monkeypatch.setattr(_weights, "_CHUNK_ROWS", 7)
    assert_allclose(weigh(graph).toarray(), whole, rtol=1e-6)


@given(graphs)
def test_the_kernel_is_gaussian_on_neighbours_and_zero_elsewhere(graph):
    distances = graph.toarray()
    radii = np.maximum(distances.max(axis=1, keepdims=True), 1e-6)
    expected = np.exp(-(distances**2) / (2 * radii**2)) * pattern(graph).toarray()
    assert_allclose(gaussian_kernel(graph).toarray(), expected, rtol=1e-5)


@given(graphs, st.integers(1, 10))
def test_unpruned_proximity_follows_the_paper(graph, order):
    adjacency = gaussian_kernel(graph)
    before = adjacency.toarray()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_weights, "NEGLIGIBLE_WALK", 0)
        found = proximity(adjacency, order).toarray()
    assert_allclose(found, dense_proximity(before, order) * (before > 0), rtol=1e-4)
    assert_allclose(adjacency.toarray(), before)


def test_pruned_proximity_of_order_ten_is_a_little_low():
    adjacency = gaussian_kernel(neighbor_distances(800, 15, 0, n_dimensions=10))
    edges = adjacency.toarray() > 0
    errors = 1 - proximity(adjacency, 10).toarray()[edges] / dense_proximity(adjacency.toarray(), 10)[edges]
    assert errors.min() > -1e-5
    assert errors.mean() < 0.01
    assert errors.max() < 0.05


@given(graphs)
def test_edge_scalings(graph):
    adjacency = gaussian_kernel(graph)
    dense = adjacency.toarray()
    sums, roots = dense.sum(axis=1, keepdims=True), np.diag((np.eye(len(dense)) + dense).sum(axis=1) ** -0.5)
    expected = {
        "none": dense,
        "sum": dense / sums,
        "mean": dense / sums * (dense > 0).sum(axis=1, keepdims=True),
        "symmetric": roots @ dense @ roots,
    }
    for scaling, values in expected.items():
        assert_allclose(scale_edges(adjacency, scaling).toarray(), values, rtol=1e-5)
