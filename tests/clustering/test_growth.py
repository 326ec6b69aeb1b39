from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scvi_graph.clustering._growth import gaps, vote


def gap(first, second):
    sizes, sums = np.array([len(first), len(second)], dtype=float), np.stack([first.sum(axis=0), second.sum(axis=0)])
    return gaps(sizes, sums, np.stack([first.T @ first, second.T @ second]), 0, np.array([1]))[0]


@given(st.integers(0, 1000), st.integers(3, 40), st.integers(3, 40), st.integers(1, 8))
def test_a_gap_is_the_standardised_distance_along_the_shrunken_discriminant(seed, n_first, n_second, width):
    rng, n_cells = np.random.default_rng(seed), n_first + n_second
    first, second = rng.normal(0, 1, (n_first, width)), rng.normal(2, 3, (n_second, width))
    residuals = np.vstack([first - first.mean(axis=0), second - second.mean(axis=0)])
    covariance, trust = residuals.T @ residuals / (n_cells - 2), n_cells / (n_cells + 3 * width)
    shrunk = trust * covariance + (1 - trust) * covariance.diagonal().mean() * np.eye(width)
    line = np.linalg.inv(shrunk) @ (second.mean(axis=0) - first.mean(axis=0))
    distance = ((second @ line).mean() - (first @ line).mean()) / (residuals @ line).std(ddof=2)
    assert gap(first, second) == pytest.approx(distance - 2 * np.sqrt(1 / n_first + 1 / n_second), abs=1e-4)


def test_the_halves_of_one_normal_population_have_the_gap_that_theory_gives():
    points = np.random.default_rng(0).normal(size=(40_000, 4))
    expected = 2 * np.sqrt(2 / np.pi) / np.sqrt(1 - 2 / np.pi)
    assert gap(points[points[:, 0] < 0], points[points[:, 0] > 0]) == pytest.approx(expected, abs=0.05)


@given(st.integers(0, 1000), st.integers(1, 9))
def test_a_vote_gives_the_first_of_the_commonest_values(seed, n_voters):
    ballots = np.random.default_rng(seed).integers(4, size=(20, n_voters))
    assert vote(ballots).tolist() == [Counter(row).most_common(1)[0][0] for row in ballots]
