from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score, rand_score

from scvi_graph.clustering import partition, stability
from scvi_graph.clustering._partition import most_typical
from scvi_graph.clustering._starts import spectral_labels


def cluster(latent, evidence, n_clusters=None, method="merge"):
    leaves, hierarchy = partition(latent, evidence, method, n_clusters, np.random.default_rng(0), n_trees=3)
    return hierarchy.cut()[leaves], hierarchy


@pytest.mark.parametrize("sizes", [[600], [300, 300], [1500, 100, 15], [60] * 10])
def test_the_number_of_types_is_found_whatever_their_sizes(populations, sizes):
    latent, evidence, types = populations(sizes)
    labels, hierarchy = cluster(latent, evidence)
    assert hierarchy.n_clusters == len(sizes)
    assert adjusted_rand_score(types, labels) > 0.99
    assert np.count_nonzero(hierarchy.levels() >= 1) == len(sizes) - 1


def test_the_embeddings_scale_does_not_matter(populations):
    latent, evidence, _ = populations([200, 100, 50])
    np.testing.assert_allclose(cluster(latent * 64, evidence)[1].levels(), cluster(latent, evidence)[1].levels(), 1e-3)


def test_a_gap_that_only_the_embedding_shows_is_not_a_cluster(populations):
    latent, evidence, _ = populations([600])
    latent = latent + 30 * (np.arange(600) % 2)[:, None].astype(np.float32)
    assert cluster(latent, evidence)[1].n_clusters == 1


def test_a_gap_without_markers_is_not_a_cluster(populations):
    _, one_type, _ = populations([600])
    latent, two_types, _ = populations([300, 300])
    assert cluster(latent, replace(two_types, counts=one_type.counts))[1].n_clusters == 1


@settings(max_examples=15)
@given(st.integers(1, 150), st.floats(0, 1), st.sampled_from(["merge", "kmeans", "kmeans_or_spectral", "random"]))
def test_any_number_of_clusters_is_given(populations, n_cells, share, method):
    latent, evidence, _ = populations([n_cells])
    n_clusters = max(1, int(share * n_cells))
    labels, _ = cluster(latent, evidence, n_clusters, method)
    assert len(np.unique(labels)) == n_clusters


def test_leaves_average_ten_cells_or_more(populations):
    latent, evidence, _ = populations([200, 100, 3])
    assert cluster(latent, evidence)[1].sizes.min() >= 10


def test_spectral_clustering_follows_the_graph(populations):
    _, evidence, types = populations([80, 60, 40])
    assert adjusted_rand_score(types, spectral_labels(evidence.neighbors, 3, np.random.default_rng(0))) == 1


def test_a_type_is_stable_and_half_of_one_is_not(populations):
    latent, evidence, types = populations([200, 100])
    labels = np.where((types == 0) & (np.arange(300) % 2 == 0), 2, types)
    found = stability(latent, evidence, "merge", labels, 3, np.random.default_rng(0))
    assert found[1] > 0.7
    assert max(found[0], found[2]) < 0.6


@pytest.mark.parametrize("seed", range(5))
def test_the_most_typical_labelling_has_the_highest_mean_rand_index(seed):
    rng = np.random.default_rng(seed)
    common = rng.integers(4, size=60)
    labellings = [np.where(rng.random(60) < rng.random(), rng.integers(6, size=60), common) for _ in range(7)]
    scores = [sum(rand_score(first, second) for second in labellings) for first in labellings]
    assert most_typical(labellings) == np.argmax(scores)
