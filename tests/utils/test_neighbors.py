import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from scvi_graph.utils import neighbors as _neighbors
from scvi_graph.utils.neighbors import nearest_neighbors


def cloud(n_points, n_dimensions, seed):
    return np.random.default_rng(seed).normal(size=(n_points, n_dimensions)).astype(np.float32)


clouds = st.builds(cloud, st.integers(1, 80), st.integers(1, 12), st.integers(0, 999))


def assert_nearest(points, distances, neighbors):
    squares = cdist(points, points, "sqeuclidean")
    assert_allclose(distances, np.sort(squares)[:, : neighbors.shape[1]], atol=1e-4)
    assert_allclose(distances, np.take_along_axis(squares, neighbors, axis=1), atol=1e-4)
    assert all(len(set(row)) == len(row) for row in neighbors)


@given(clouds, st.integers(1, 20))
def test_exact_neighbours(points, n_neighbors):
    distances, neighbors = nearest_neighbors(points, n_neighbors)
    assert neighbors.shape == (len(points), min(n_neighbors, len(points)))
    assert_array_equal(neighbors[:, 0], np.arange(len(points)))
    assert_nearest(points, distances, neighbors)


@given(clouds)
def test_brute_force_in_blocks(points):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_neighbors, "_DEVICE_CHUNK_ENTRIES", 500)
        assert_nearest(points, *_neighbors.brute_force(points, min(5, len(points)), torch.device("cpu")))


@pytest.mark.parametrize("n_twins", [2, 5, 30])
def test_a_point_comes_before_its_twins(n_twins):
    points = np.repeat(cloud(4, 3, 0), n_twins, axis=0)
    distances, neighbors = nearest_neighbors(points, 5)
    assert_array_equal(neighbors[:, 0], np.arange(len(points)))
    assert (distances >= 0).all()
    assert_nearest(points, distances, neighbors)


def test_the_inverted_file_finds_nearly_all_neighbours(monkeypatch):
    points = cloud(4000, 8, 0) + 2 * cloud(10, 8, 1)[np.arange(4000) % 10]
    exact = nearest_neighbors(points, 15)[1]
    monkeypatch.setattr(_neighbors, "_EXACT_UP_TO", 1000)
    monkeypatch.setattr(_neighbors, "_QUERY_CHUNK", 1500)
    distances, found = nearest_neighbors(points, 15)
    assert 0.95 < (exact[:, 1:, None] == found[:, None]).any(axis=2).mean() < 1
    assert_array_equal(found[:, 0], np.arange(4000))
    assert_allclose(distances, np.square(points[found] - points[:, None]).sum(axis=2), atol=1e-3)


def test_too_many_points_for_a_gpu_to_compare_go_to_the_inverted_file(monkeypatch):
    monkeypatch.setattr(_neighbors, "_EXACT_UP_TO", 100)
    monkeypatch.setattr(_neighbors, "_EXACT_ON_DEVICE_UP_TO", 500)
    points = cloud(501, 8, 0)
    assert_array_equal(nearest_neighbors(points, 15, torch.device("cuda"))[1], nearest_neighbors(points, 15)[1])


def test_a_point_stands_in_for_neighbours_that_the_inverted_file_misses(monkeypatch):
    monkeypatch.setattr(_neighbors, "_EXACT_UP_TO", 10)
    monkeypatch.setattr(_neighbors, "_N_PROBES", 1)
    points = cloud(100, 3, 0)
    distances, found = nearest_neighbors(points, 30)
    assert_array_equal(found[:, -1], np.arange(100))
    assert_allclose(distances, np.square(points[found] - points[:, None]).sum(axis=2), atol=1e-4)


def test_other_queries_find_their_nearest_points_in_an_inverted_file():
    points, queries = cloud(2000, 4, 0), cloud(300, 4, 1)
    distances, found = _neighbors.InvertedFile.of(points).search(queries, 5)
    squares = cdist(queries, points, "sqeuclidean")
    assert np.mean(found == squares.argsort(axis=1)[:, :5]) > 0.97
    assert_allclose(distances, np.take_along_axis(squares, found, axis=1), atol=1e-4)


def test_neighbours_on_a_device_do_not_depend_on_the_precision_of_products():
    points, before = cloud(300, 20, 0), torch.get_float32_matmul_precision()
    try:
        torch.set_float32_matmul_precision("medium")
        with torch.autocast("cpu", torch.bfloat16):
            assert_nearest(points, *_neighbors.brute_force(points, 5, torch.device("cpu")))
    finally:
        torch.set_float32_matmul_precision(before)
