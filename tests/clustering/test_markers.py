import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from scvi_graph.clustering._evidence import held_out_accuracy
from scvi_graph.clustering._markers import Expression, count_markers


def scores_of(counts, labels, first, second):
    counts = sparse.csr_array(counts, dtype=np.float32)
    return Expression.of(counts, counts.sum(axis=1), 500, np.empty((len(labels), 0)), labels).marker_scores(
        first, second
    )


@given(st.integers(0, 1000))
def test_marker_scores_of_joined_groups_equal_the_plain_formula_on_their_cells(seed):
    rng, labels = np.random.default_rng(seed), np.arange(90) % 3
    counts = rng.poisson(rng.gamma(0.5, 6, (3, 40))[labels] * rng.lognormal(0, 0.6, (90, 1)))
    totals = counts.sum(axis=1, keepdims=True)
    capped, logged = counts * np.minimum(1, 2 * np.median(totals) / totals), np.log1p(500 * counts / totals)
    a, b = labels < 2, labels == 2
    p, q = (capped[side].sum(axis=0) / capped[side].sum() for side in (a, b))
    switch = (np.sqrt(p) - np.sqrt(q)) ** 2 / (p + q + 15 / capped[a].sum() + 15 / capped[b].sum() + 5e-6)
    variances = logged[a].var(axis=0), logged[b].var(axis=0)
    shift = (logged[a].mean(axis=0) - logged[b].mean(axis=0)) ** 2 - 2 * (variances[0] / 60 + variances[1] / 30)
    expected = np.sign(p - q) * switch**2 * np.clip(shift / (np.mean(variances, axis=0) + 0.05) / 4, 0, 1)
    found = scores_of(counts, labels, slice(2), slice(2, 3))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert count_markers(found) == pytest.approx(np.sort(np.abs(expected))[:-1].sum(), abs=1e-3)


def test_a_switched_gene_scores_about_one_and_a_doubled_one_next_to_nothing():
    rates, labels = np.full((2, 100), 5.0), np.arange(600) % 2
    rates[:, :3] = [[10, 0, 10], [0, 10, 5]]
    found = scores_of(np.random.default_rng(0).poisson(rates[labels]), labels, slice(1), slice(1, 2))
    np.testing.assert_allclose(found[:2], [1, -1], atol=0.05)
    assert np.abs(found[2:]).max() < 0.01


@pytest.mark.parametrize(("distance", "expected"), [(0, 0.5), (2, 0.841), (8, 1)])
def test_held_out_accuracy_is_that_of_two_normal_populations(distance, expected):
    first, second = np.random.default_rng(0).normal(size=(2, 3000, 10))
    assert held_out_accuracy(first, second + distance * np.eye(10)[0]) == pytest.approx(expected, abs=0.025)
