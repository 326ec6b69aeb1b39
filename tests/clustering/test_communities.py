import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from scvi_graph.clustering._communities import communities, links_between, shared_neighbor_graph


def neighbors_of(n_cells, n_neighbors, seed):
    points = np.random.default_rng(seed).normal(size=(n_cells, 3))
    return cdist(points, points).argsort(axis=1)[:, :n_neighbors].astype(np.int32)


@given(st.integers(8, 40), st.integers(2, 8), st.integers(0, 1000))
def test_an_edge_weighs_as_much_as_the_two_neighbourhoods_overlap(n_cells, n_neighbors, seed):
    neighbors, expected = neighbors_of(n_cells, n_neighbors, seed), np.zeros((n_cells, n_cells))
    for cell, own in enumerate(map(set, neighbors)):
        for other in own - {cell}:
            expected[cell, other] = (len(own & set(neighbors[other])) + 0.5) / len(own | set(neighbors[other]))
    graph, labels = shared_neighbor_graph(neighbors), np.arange(n_cells) % 3
    np.testing.assert_allclose(graph.toarray(), expected + expected.T, rtol=1e-5)
    members = np.eye(3)[labels]
    np.testing.assert_allclose(links_between(graph, labels).toarray(), members.T @ graph.toarray() @ members, 1e-5)


@pytest.mark.parametrize("resolution", [1.0, 2.0])
@pytest.mark.parametrize("seed", range(2))
def test_communities_are_as_modular_as_those_of_networkx(resolution, seed):
    graph = shared_neighbor_graph(neighbors_of(500, 12, seed))
    labels, theirs = communities(graph, resolution, np.random.default_rng(seed)), nx.Graph(graph)
    ours = [set(np.flatnonzero(labels == label)) for label in range(labels.max() + 1)]
    best = nx.community.louvain_communities(theirs, resolution=resolution, seed=seed)
    scores = [nx.community.modularity(theirs, parts, resolution=resolution) for parts in (ours, best)]
    assert scores[0] > scores[1] - 0.01


@given(st.integers(10, 80), st.integers(0, 1000))
def test_no_community_has_fewer_than_ten_cells(n_cells, seed):
    labels = communities(shared_neighbor_graph(neighbors_of(n_cells, 3, seed)), 5.0, np.random.default_rng(seed))
    assert np.bincount(labels).min() >= 10
