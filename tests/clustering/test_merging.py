from itertools import combinations, permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from sklearn.metrics import adjusted_rand_score

from scvi_graph.clustering._merging import after_merges, confounding, merge


def ward_merges(points, below=np.inf):
    sizes, sums = np.ones(len(points)), points.copy()

    def costs(group, others):
        distances = np.linalg.norm(sums[group] / sizes[group] - sums[others] / sizes[others, None], axis=1)
        return distances * np.sqrt(2 / (1 / sizes[group] + 1 / sizes[others]))

    return merge(len(points), costs, [sizes, sums], below)


@given(st.integers(2, 20), st.integers(0, 1000))
def test_merging_by_wards_cost_gives_scipys_tree(n_points, seed):
    points = np.random.default_rng(seed).normal(size=(n_points, 3))
    merges, linkage = ward_merges(points), hierarchy.linkage(points, "ward")
    np.testing.assert_allclose([cost for *_, cost in merges], linkage[:, 2])
    for n_merges in range(1, n_points):
        theirs = hierarchy.cut_tree(linkage, n_points - n_merges).ravel()
        assert adjusted_rand_score(theirs, after_merges(np.arange(n_points), merges[:n_merges])) == 1
    assert ward_merges(points, 1.5) == [found for found in merges if found[2] < 1.5]


@given(st.integers(0, 1000))
def test_confounding_equals_a_count_of_the_pairs_of_cells_that_share_a_batch(seed):
    rng = np.random.default_rng(seed)
    batches, kinds = ([rng.choice(4, size, p=rng.dirichlet([0.3] * 4)) for size in (12, 20)] for _ in range(2))
    across = sum(first == second for first, second in product(*batches))
    within = [sum(first == second for first, second in permutations(own, 2)) for own in batches]
    overlap = min((across + 5) / (np.sqrt(within[0] * within[1]) + 5), 1)
    alike = sum(np.sqrt(np.mean(kinds[0] == kind) * np.mean(kinds[1] == kind)) for kind in range(4))
    tables = (np.stack([np.bincount(own, minlength=4) for own in labels]).astype(float) for labels in (batches, kinds))
    assert confounding(*tables, 0, np.array([1]))[0] == pytest.approx((1 - overlap) ** 2 * alike)


def test_only_one_kind_from_different_batches_is_confounded():
    batches, kinds = 50 * np.eye(2)[[0, 0, 1, 1]], 50 * np.eye(2)[[0, 1, 0, 1]]
    found = {pair: confounding(batches, kinds, pair[0], np.array(pair[1:]))[0] for pair in combinations(range(4), 2)}
    assert [pair for pair, value in found.items() if value > 0.01] == [(0, 2), (1, 3)]
    assert found[0, 2] > 0.99
