"""The comparison's sums, against plain versions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LinearRegression

from scvi_graph.mapping import Classifier, training_rows
from scvi_graph.mapping._lone_cells import Expectation
from scvi_graph.mapping._matching import in_logs, match_batch
from scvi_graph.preprocessing import Moments, shift_and_slope

PSEUDOCOUNT = 0.15


def rates_of(n_types, rng):
    """Each type has 30 markers that the others lack."""
    rates = np.tile(rng.gamma(2, 2, 400), (n_types, 1))
    rates[:, : 30 * n_types] = np.kron(np.eye(n_types), np.full(30, 8)) + 0.01
    return rates


def moments_of(rates, rng):
    labels = np.repeat(np.arange(len(rates)), 60)
    return Moments.of(sparse.csr_array(np.log1p(rng.poisson(rates[labels])), dtype=np.float32), labels)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_a_rescaling_is_learnt_and_a_new_type_stands_out(seed):
    rng = np.random.default_rng(seed)
    rates, changes = rates_of(5, rng), rng.normal(0, 0.7, 400)
    found = match_batch(moments_of(rates[::-1] * np.exp(changes), rng), moments_of(rates[:4], rng), PSEUDOCOUNT)
    assert_array_equal(found.is_matched, [False, True, True, True, True])
    assert_array_equal(found.profiles[1:], [3, 2, 1, 0])
    assert found.surprises[0] > 20 > found.surprises[1:].max()
    assert np.corrcoef(found.shift[150:], changes[150:])[0, 1] > 0.95


def test_a_new_relative_stands_out_although_it_fills_the_query():
    rng = np.random.default_rng(0)
    rates = rates_of(5, rng)
    relative = rates[0] + 8 * (rates[4] == rates[4, 120])
    found = match_batch(
        moments_of(np.vstack([rates[:4], *[relative] * 6]), rng), moments_of(rates[:4], rng), PSEUDOCOUNT
    )
    assert found.surprises[4:].min() > 20 > found.surprises[:4].max()


def test_nothing_is_put_down_to_the_batch_of_foreign_groups():
    rng = np.random.default_rng(0)
    rates = rates_of(6, rng)
    groups, profiles = moments_of(rates[3:], rng), moments_of(rates[:3], rng)
    found = match_batch(groups, profiles, PSEUDOCOUNT)
    assert not found.is_matched.any()
    assert not found.shift.any()
    own, known = in_logs(groups, PSEUDOCOUNT), in_logs(profiles, PSEUDOCOUNT)
    squares = (own.values[:, None] - known.values) ** 2 / (0.15 + 2 * own.noise[:, None] + 2 * known.noise)
    assert_allclose(found.surprises, np.clip(squares - 4, 0, 5).sum(axis=2).min(axis=1), rtol=1e-4)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_a_cell_alone_is_judged_by_its_raised_genes(seed):
    rng = np.random.default_rng(seed)
    counts, scales, batches = rng.poisson(rng.gamma(0.4, 20, (6, 40))), rng.uniform(0.5, 2, 6), rng.integers(2, size=6)
    values, shifts, doubts = (np.float32(rng.uniform(low, 1, (n, 40))) for low, n in ((-1.8, 3), (-1, 2), (0, 2)))
    expected = np.maximum(values + shifts[batches, None], np.log(PSEUDOCOUNT))
    seen = np.log(np.maximum(counts - 1, 0) * scales[:, None] + PSEUDOCOUNT)
    variances = 0.65 + doubts[batches] + 2 / np.maximum(counts, 1)
    table = np.maximum(np.maximum(seen[:, None] - expected, 0) ** 2 / variances[:, None] - 4, 0).sum(axis=2)
    surprises, first = Expectation(values, shifts, doubts, PSEUDOCOUNT).surprises, np.ones(6, dtype=np.int64)
    parts = sparse.csr_array(counts, dtype=np.float32), scales, first, batches
    assert_allclose(surprises(*parts, np.full(6, np.inf)), table[:, 1], rtol=1e-4)
    assert_allclose(surprises(*parts, np.zeros(6)), table.min(axis=1), rtol=1e-4)


def test_shift_and_slope_are_those_of_least_squares():
    rng = np.random.default_rng(0)
    targets = rng.normal(2, 1, (50, 3))
    values = [1, -2, 0] + 0.4 * targets + rng.normal(0, 0.1, (50, 3))
    design = np.column_stack([np.tile(np.eye(3), (50, 1)), targets.ravel()])
    plain = LinearRegression(fit_intercept=False).fit(design, values.ravel()).coef_
    assert_allclose(np.hstack(shift_and_slope(values, targets, 0)), plain, atol=1e-6)
    assert shift_and_slope(values, np.ones((50, 3)), 0.1)[1] == pytest.approx(1)


@pytest.mark.parametrize("n_labels", [1, 2, 4])
def test_logits_are_linear_in_unit_cells_with_missing_genes_at_their_mean(n_labels):
    rng = np.random.default_rng(0)
    labels = np.arange(120) % n_labels
    logged = np.log1p(rng.poisson(rates_of(n_labels, rng)[labels])).astype(np.float32)
    classifier = Classifier.fit(sparse.csr_array(logged), labels, tuple("abcd"[:n_labels]))
    is_missing = rng.random(400) < 0.2
    found = classifier.logits(sparse.csr_array(logged * ~is_missing), is_missing)
    scaled = np.where(is_missing, logged.mean(axis=0), logged) * classifier.scales
    plain = scaled / np.linalg.norm(scaled, axis=1, keepdims=True) @ classifier.weights + classifier.intercepts
    assert_allclose(found, plain, atol=1e-3)
    assert_array_equal(found.argmax(axis=1), labels)


def test_a_large_reference_trains_on_all_cells_of_its_rare_labels():
    labels = np.repeat([-1, 0, 1, 2], [5000, 200_000, 30_000, 7])
    sizes = np.bincount(labels[training_rows(labels, np.random.default_rng(0))])
    assert sizes[2] == 7
    assert 10_000 < sizes[0] == sizes[1] <= 12_000
