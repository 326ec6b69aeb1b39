import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy as scipy_hierarchy
from sklearn.metrics import adjusted_rand_score

from scvi_graph.clustering import TYPE, Hierarchy
from scvi_graph.clustering._hierarchy import branches


@st.composite
def hierarchies(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    separations = rng.random(draw(st.integers(1, 24)))
    levels = np.digitize(separations, [0.8, 0.5, 0.2])
    return Hierarchy.without_evidence(separations, levels, rng.integers(1, 50, len(levels) + 1))


def is_nested(fine, coarse):
    return len(set(zip(fine, coarse, strict=True))) == len(set(fine))


@given(hierarchies())
def test_every_cut_has_its_number_of_clusters_by_falling_size_inside_the_coarser_one(tree):
    for n_clusters in range(2, len(tree.sizes) + 1):
        labels = tree.cut_into(n_clusters)
        sizes = np.bincount(labels, tree.sizes)
        assert len(sizes) == n_clusters
        assert sizes.min() > 0
        assert (np.diff(sizes) <= 0).all()
        assert is_nested(labels, tree.cut_into(n_clusters - 1))


@given(hierarchies())
def test_each_level_is_the_cut_into_its_number_of_clusters(tree):
    for level in range(3):
        np.testing.assert_array_equal(tree.cut(level), tree.cut_into(tree.n_clusters(level)))


@given(hierarchies())
def test_scipy_cuts_the_linkage_at_the_same_levels(tree):
    leaves = tree.cut_into(len(tree.sizes))
    linkage, splits = tree.linkage(leaves)
    assert scipy_hierarchy.is_valid_linkage(linkage)
    np.testing.assert_array_equal(linkage[:, 2], tree.separations[splits])
    for n_clusters in range(1, len(leaves)):
        theirs = scipy_hierarchy.cut_tree(linkage, n_clusters).ravel()[leaves]
        assert adjusted_rand_score(theirs, tree.cut_into(n_clusters)) == 1


@given(st.lists(st.integers(0, 5), max_size=20))
def test_branches_are_those_of_cutting_at_the_highest_split_again_and_again(heights):
    def cut(start, stop):
        if stop - start < 2:
            return {}
        split = start + int(np.argmax(heights[start : stop - 1]))
        return {split: (slice(start, split + 1), slice(split + 1, stop))} | cut(start, split + 1) | cut(split + 1, stop)

    assert dict(enumerate(branches(np.array(heights)))) == cut(0, len(heights) + 1)


@given(hierarchies(), st.integers(0, 1000))
def test_dropping_leaves_keeps_the_others_joining_where_they_did(tree, seed):
    sizes = tree.sizes * (np.random.default_rng(seed).random(len(tree.sizes)) < 0.6)
    sizes[seed % len(sizes)] = 1
    kept, resized = np.flatnonzero(sizes), tree.resized(sizes)
    expected = [tree.separations[left:right].max() for left, right in itertools.pairwise(kept)]
    np.testing.assert_array_equal(resized.separations, expected)
    for level in range(3):
        assert adjusted_rand_score(resized.cut(level), tree.cut(level)[kept]) == 1


@given(hierarchies(), st.integers(0, 1000))
def test_halving_a_leaf_changes_no_level(tree, seed):
    leaf = seed % len(tree.sizes)
    halved = tree.halved(leaf, np.array([0.5, 0.5]) * tree.sizes[leaf])
    assert halved.ranked()[-1] == leaf
    for level in range(3):
        np.testing.assert_array_equal(halved.cut(level), np.insert(tree.cut(level), leaf, tree.cut(level)[leaf]))


@given(hierarchies())
def test_deepening_splits_one_type_and_no_other(tree):
    before = tree.cut(TYPE)
    is_inside = before == 0
    after = tree.deepened(is_inside).cut(TYPE)
    assert is_nested(after, before)
    assert is_nested(before[~is_inside], after[~is_inside])
    assert len(set(after[is_inside])) >= min(is_inside.sum(), 2)
