import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from scvi_graph.utils import kmeans as _kmeans
from scvi_graph.utils.kmeans import kmeans, nearest


@given(st.integers(0, 60), st.integers(1, 9), st.integers(0, 999))
def test_nearest_centres_in_chunks(n_points, n_centres, seed):
    points, centres = np.split(np.random.default_rng(seed).normal(size=(n_points + n_centres, 4)), [n_points])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_kmeans, "_CHUNK_ENTRIES", 50)
        assert_array_equal(nearest(points, centres), cdist(points, centres).argmin(axis=1))


@given(st.integers(10, 120), st.integers(1, 10), st.integers(1, 15), st.integers(0, 999))
def test_labels_are_consecutive_large_enough_and_repeatable(n_points, n_clusters, min_size, seed):
    points = np.random.default_rng(seed).standard_cauchy((n_points, 3)).astype(np.float32)
    labels, again = (kmeans(points, n_clusters, np.random.default_rng(seed), min_size) for _ in range(2))
    assert labels.max() < n_clusters
    assert np.bincount(labels).min() >= min(min_size, n_points)
    assert_array_equal(labels, again)


@pytest.mark.parametrize("seed", range(3))
def test_distant_groups_are_found_whatever_their_size(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(4), [200, 50, 20, 5])
    points = (100 * np.eye(4)[groups] + rng.normal(size=(275, 4))).astype(np.float32)
    assert adjusted_rand_score(groups, kmeans(points, 4, rng)) == 1


def test_identical_points_form_one_cluster():
    assert not kmeans(np.ones((20, 3), dtype=np.float32), 5, np.random.default_rng(0)).any()
