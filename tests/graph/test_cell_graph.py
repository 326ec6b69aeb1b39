import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from scvi_graph.graph._cell_graph import _REACH, build_graph
from scvi_graph.settings import Settings
from scvi_graph.utils.kmeans import small_groups

KINDS = ["ppmi", "knn", "proximity"]


def build(points, landmarks, is_empty=None, **changes):
    is_empty = np.zeros(len(points), dtype=bool) if is_empty is None else is_empty
    settings = Settings().updated({"metric": "euclidean", "n_neighbors": 6} | changes)
    points, landmarks = points.astype(np.float32), landmarks.astype(np.float32)
    graph, homes = build_graph(points, is_empty, landmarks, settings, settings.metric, torch.device("cpu"))
    return graph.toarray(), homes


@given(st.integers(1, 50), st.integers(1, 5), st.integers(0, 999))
def test_cells_link_to_neighbours_in_reach_and_else_to_their_landmark(n_cells, n_landmarks, seed):
    points, landmarks = np.split(np.random.default_rng(seed).normal(size=(n_cells + n_landmarks, 4)), [n_cells])
    distances, to_landmarks = cdist(points, points), cdist(points, landmarks)
    expected = np.eye(n_cells + n_landmarks)
    for cell in range(n_cells):
        nearest = np.argsort(distances[cell])[:6]
        kept = nearest[distances[cell, nearest] <= _REACH * to_landmarks[cell].min()]
        expected[cell, kept] = 1
        expected[cell, n_cells + to_landmarks[cell].argmin()] = len(kept) < 6
    graph, homes = build(points, landmarks, graph="knn")
    assert_array_equal(graph, expected)
    assert_array_equal(homes, n_cells + np.r_[to_landmarks.argmin(axis=1), np.arange(n_landmarks)])


@pytest.mark.parametrize("kind", KINDS)
def test_a_few_cells_among_strangers_hear_only_their_own_kind(kind):
    landmarks = np.array([np.zeros(5), np.full(5, 20)])
    points = np.random.default_rng(0).normal(size=(43, 5)) + landmarks[[0] * 40 + [1] * 3]
    graph, _ = build(points, landmarks, graph=kind)
    assert not graph[40:43, :40].any()
    assert not graph[:40, 40:43].any()
    assert graph[40:43, 44].all()


@pytest.mark.parametrize("kind", KINDS)
def test_empty_cells_and_landmarks_hear_only_themselves(kind):
    points = np.random.default_rng(0).normal(size=(30, 4))
    is_empty = np.arange(30) % 7 == 0
    graph, homes = build(points, points[:3] / 2, is_empty, graph=kind)
    alone = np.r_[is_empty, [True] * 3]
    assert_array_equal(graph[alone] > 0, np.eye(33)[alone])
    assert not graph[~alone][:, np.flatnonzero(is_empty)].any()
    assert_array_equal(homes[alone], np.flatnonzero(alone))
    assert np.isfinite(graph).all()
    assert graph.any(axis=1).all()


@pytest.mark.parametrize("kind", KINDS)
def test_the_graph_does_not_depend_on_the_order_of_cells(kind):
    rng = np.random.default_rng(0)
    points, landmarks, order = rng.normal(size=(40, 4)), rng.normal(size=(3, 4)), rng.permutation(40)
    graph, shuffled = (build(cells, landmarks, graph=kind, max_degree=50)[0] for cells in (points, points[order]))
    order = np.r_[order, 40:43]
    assert_allclose(shuffled, graph[order][:, order], atol=1e-5)


def test_the_kernel_reads_cosine_distances():
    points = np.random.default_rng(0).normal(size=(20, 5))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    graph, _ = build(points, np.full((1, 5), 9), graph="proximity", metric="cosine", n_steps=1)
    distances = cdist(points, points, "cosine")
    radii = np.sort(distances)[:, 5:6]
    kernel = np.exp(-(distances**2) / (2 * radii**2)) * (distances <= radii)
    assert_allclose(graph[:20, :20], kernel / kernel.sum(axis=1, keepdims=True), atol=1e-5)


def test_no_graph_and_no_counts_leave_every_node_alone():
    points = np.random.default_rng(0).normal(size=(10, 3))
    assert_array_equal(build(points, points[:2], graph="none")[0], np.eye(12))
    assert_array_equal(build(points, points[:2], np.ones(10, dtype=bool))[0], np.eye(12))


@given(st.integers(10, 400), st.integers(0, 999))
def test_a_landmark_averages_at_least_ten_cells(n_cells, seed):
    rng = np.random.default_rng(seed)
    groups = small_groups(rng.standard_cauchy((n_cells, 3)).astype(np.float32), 400, 15, rng)
    assert np.bincount(groups).min() >= 10
