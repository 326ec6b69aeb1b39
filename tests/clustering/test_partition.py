from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from scvi_graph.clustering import partition, stability
from scvi_graph.clustering._hierarchy import SUBTYPE
from scvi_graph.clustering._starts import spectral_labels


def cluster(data, n_clusters=None, method="merge", latent=None):
    found = partition(data.points if latent is None else latent, data, method, n_clusters, 0)
    return found.hierarchy.cut()[found.leaves], found.hierarchy


@pytest.mark.parametrize("sizes", [[600], [300, 300], [1500, 100, 15], [60] * 10])
def test_the_number_of_types_is_found_whatever_their_sizes(populations, sizes):
    data, types = populations(sizes)
    labels, hierarchy = cluster(data)
    assert hierarchy.n_clusters() == len(sizes)
    assert adjusted_rand_score(types, labels) > 0.99
    assert np.count_nonzero(hierarchy.separations >= 1) == len(sizes) - 1


def test_a_faint_clump_is_no_type_however_many_other_cells_there_are(populations):
    data, types = populations([9000, 9000])
    counts, points, groups = data.counts.toarray(), data.points.copy(), data.groups.copy()
    counts[:12, 10:12], points[:12, 5], groups[:12] = 1, points[:12, 5] + 8, groups.max() + 1
    points[:12] = points[:12].mean(axis=0) + 0.1 * points[:12]
    labels, hierarchy = cluster(replace(data, counts=sparse.csr_array(counts), points=points, groups=groups))
    assert adjusted_rand_score(types, labels) == 1
    assert hierarchy.n_clusters(SUBTYPE) == 3


def test_small_sister_types_with_few_markers_are_types_if_the_gap_between_them_was_clear(populations):
    data, types = populations([400] * 9 + [100, 100])
    counts, is_sister = data.counts.toarray(), types >= 9
    counts[is_sister, 92:100] = counts[is_sister, 102:110] = 0
    data.points[is_sister, 9:11] = data.points[is_sister, 9:11] * 0.1 + 4
    data = replace(data, counts=sparse.csr_array(counts), groups=types)
    assert cluster(data)[1].n_clusters() == 10
    assert cluster(replace(data, is_clear=types >= 0))[1].n_clusters() == 11


def test_the_scale_of_the_points_does_not_matter(populations):
    data, _ = populations([200, 100, 50])
    scaled = cluster(replace(data, points=data.points * 64))[1]
    np.testing.assert_allclose(scaled.separations, cluster(data)[1].separations, 1e-3)


def test_a_gap_that_only_the_embedding_shows_is_not_a_cluster(populations):
    data, _ = populations([600])
    latent = data.points + 30 * (np.arange(600) % 2)[:, None].astype(np.float32)
    assert cluster(data, latent=latent)[1].n_clusters() == 1


def test_a_gap_without_markers_is_not_a_cluster(populations):
    (one_type, _), (two_types, _) = populations([600]), populations([300, 300])
    assert cluster(replace(two_types, counts=one_type.counts, totals=one_type.totals))[1].n_clusters() == 1


@settings(max_examples=15)
@given(st.integers(1, 150), st.floats(0, 1), st.sampled_from(["merge", "kmeans", "kmeans_or_spectral", "random"]))
def test_any_number_of_clusters_is_given(populations, n_cells, share, method):
    n_clusters = max(1, int(share * n_cells))
    assert len(np.unique(cluster(populations([n_cells])[0], n_clusters, method)[0])) == n_clusters


def test_leaves_average_ten_cells_or_more(populations):
    assert cluster(populations([200, 100, 3])[0])[1].sizes.min() >= 10


def test_the_evidence_of_a_split_is_the_markers_of_its_sides(populations):
    data, types = populations([200, 100])
    found = partition(data.points, data, "merge", None, 0)
    split, first_type = found.hierarchy.ranked()[0], types[found.leaves == 0][0]
    assert (found.hierarchy.genes[split] // 10 == [[first_type], [1 - first_type]]).all()
    assert found.hierarchy.accuracies[split] == 1


def test_spectral_clustering_follows_the_graph(populations):
    data, types = populations([80, 60, 40])
    assert adjusted_rand_score(types, spectral_labels(data.neighbors, 3, np.random.default_rng(0))) == 1


def test_a_type_is_stable_and_half_of_one_is_not(populations):
    data, types = populations([200, 100])
    labels = np.where((types == 0) & (np.arange(300) % 2 == 0), 2, types)
    found = stability(data.points, labels, 3, np.random.default_rng(0))
    assert found[1] > 0.7
    assert max(found[0], found[2]) < 0.6
