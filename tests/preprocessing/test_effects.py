import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from scvi_graph.preprocessing import BatchEffects, fit_slopes, linking_groups


def removed(values, batches, groups):
    values = values.astype(np.float32)
    BatchEffects.fit(values, batches, groups).remove(values, np.random.default_rng(0))
    return values


@given(st.integers(0, 1000), st.integers(2, 5), st.integers(1, 4))
def test_shifts_are_those_of_a_ridge_regression_on_groups_and_batches(seed, n_batches, n_groups):
    rng = np.random.default_rng(seed)
    batches, groups = rng.integers(n_batches, size=600), rng.integers(n_groups, size=600)
    design = np.hstack([np.eye(n_groups)[groups], np.eye(n_batches)[batches]])
    values = design @ rng.normal(size=(n_groups + n_batches, 6)) + 0.01 * rng.normal(size=(600, 6))
    penalties = np.diag(np.r_[np.zeros(n_groups), 2 + 0.02 * np.bincount(batches)])
    expected = np.linalg.solve(design.T @ design + penalties, design.T @ values)[n_groups:]
    assert_allclose(BatchEffects.fit(values.astype(np.float32), batches, groups).shifts, expected, atol=2e-3)


def test_each_groups_own_response_to_a_batch_goes_too():
    rng, batches, groups = np.random.default_rng(0), np.arange(900) % 2, np.arange(900) % 3
    means = rng.normal(size=(2, 3, 8))
    corrected = removed(means[batches, groups] + 0.1 * rng.normal(size=(900, 8)), batches, groups)
    found = [[corrected[(batches == batch) & (groups == group)].mean(axis=0) for group in range(3)] for batch in (0, 1)]
    between_groups = np.linalg.norm(np.subtract(found[0], np.roll(found[0], 1, axis=0)), axis=1)
    assert (np.linalg.norm(np.subtract(*found), axis=1) < between_groups / 20).all()


def test_batches_with_no_group_in_common_are_left_as_they_are_despite_stray_cells():
    groups = np.arange(400) % 2
    values = (5 * np.eye(4)[groups] + np.random.default_rng(0).normal(size=(400, 4))).astype(np.float32)
    assert_array_equal(removed(values, groups, groups), values)
    assert_allclose(removed(values, np.r_[1, 0, groups[2:]], groups), values, atol=0.1)


def test_a_batch_is_linked_by_the_groups_in_which_it_meets_enough_other_cells():
    table = np.array([[50, 40, 0], [30, 0, 0], [0, 0, 60], [4, 0, 0]])
    assert_array_equal(linking_groups(table), [[1, 0, 0], [1, 0, 0], [0, 0, 0], [1, 0, 0]])


@given(st.integers(0, 1000), st.integers(1, 3))
def test_slopes_are_those_of_a_regression_with_an_intercept_for_each_group(seed, n_covariates):
    rng, groups = np.random.default_rng(seed), np.arange(3000) % 3
    # The covariates differ between the groups, so a regression without these would be far off.
    covariates = (rng.normal(size=(3000, n_covariates)) + groups[:, None]) * 10.0 ** rng.integers(-2, 3, n_covariates)
    values = covariates / covariates.std(axis=0) @ rng.normal(size=(n_covariates, 5)) + 9 * groups[:, None]
    expected = np.linalg.lstsq(np.hstack([covariates, np.eye(3)[groups]]), values)[0][:n_covariates]
    assert_allclose(fit_slopes(values.astype(np.float32), covariates.astype(np.float32), groups), expected, 0.02, 1e-4)
