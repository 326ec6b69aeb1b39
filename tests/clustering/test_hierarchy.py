import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy as scipy_hierarchy
from sklearn.metrics import adjusted_rand_score

from scvi_graph.clustering import Hierarchy


@st.composite
def hierarchies(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    n_leaves = draw(st.integers(2, 25))
    return Hierarchy(rng.random(n_leaves - 1), rng.integers(1, 50, n_leaves), draw(st.integers(2, n_leaves)))


@given(hierarchies())
def test_every_level_has_its_number_of_clusters_by_falling_size_inside_the_coarser_one(tree):
    for n_clusters in range(2, len(tree.sizes) + 1):
        labels, coarser = tree.cut(n_clusters), tree.cut(n_clusters - 1)
        sizes = np.bincount(labels, tree.sizes)
        assert len(sizes) == n_clusters
        assert sizes.min() > 0
        assert (np.diff(sizes) <= 0).all()
        assert len(set(zip(labels, coarser, strict=True))) == n_clusters


@given(hierarchies())
def test_scipy_cuts_the_linkage_at_the_same_levels(tree):
    linkage = tree.linkage()
    assert scipy_hierarchy.is_valid_linkage(linkage)
    for n_clusters in range(1, tree.n_clusters + 1):
        theirs = scipy_hierarchy.cut_tree(linkage, n_clusters).ravel()[tree.cut()]
        assert adjusted_rand_score(theirs, tree.cut(n_clusters)) == 1


@given(hierarchies(), st.integers(0, 1000))
def test_dropping_leaves_keeps_the_others_joining_where_they_did(tree, seed):
    sizes = tree.sizes * (np.random.default_rng(seed).random(len(tree.sizes)) < 0.6)
    sizes[seed % len(sizes)] = 1
    kept = np.flatnonzero(sizes)
    expected = [tree.separations[left:right].max() for left, right in itertools.pairwise(kept)]
    np.testing.assert_array_equal(tree.resized(sizes).separations, expected)
