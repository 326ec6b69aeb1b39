from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scvi_graph.clustering._matching import Profiles, are_relatives, match_groups

BOTH = np.arange(2)


def two_batches(n_own_markers):
    """Give two lineages in each of two batches. The second lineage has markers of its own in each batch."""
    rng = np.random.default_rng(0)
    means = np.tile(rng.gamma(2, 1, 600), (2, 2, 1))
    means[..., :140] = 0.02
    means[:, 0, :50] = means[:, 1, 50:100] = 8
    means[0, 1, 100 : 100 + n_own_markers] = means[1, 1, 120 : 120 + n_own_markers] = 4
    means[1, :, 500:] *= 10
    return [Profiles.of(side, side, np.array([200.0, 200.0]), 0.15) for side in means]


def test_a_strong_effect_does_not_hide_that_types_are_the_same():
    assert sorted(match_groups(*two_batches(0), [], BOTH, BOTH)) == [(0, 0), (1, 1)]


@pytest.mark.parametrize("n_own_markers", [8, 15])
def test_related_types_of_two_batches_are_not_taken_for_one(n_own_markers):
    assert (1, 1) not in match_groups(*two_batches(n_own_markers), [], BOTH, BOTH)


@given(st.integers(0, 2**16), st.floats(0.4, 1.2))
def test_relatives_are_told_as_by_a_count_gene_by_gene(seed, spread):
    rng = np.random.default_rng(seed)
    values, noise = rng.normal(0, spread, (2, 2, 100)), rng.uniform(0, 0.01, (2, 2, 100))
    n_lost = n_rescaled = 0
    for value, variance in zip(values.transpose(2, 0, 1), noise.transpose(2, 0, 1), strict=True):
        for side, pair in product(BOTH, BOTH):
            here = value[side, pair] - value[side, 1 - pair] - 2 * variance[side].sum() ** 0.5
            there = value[1 - side, pair] - value[1 - side, 1 - pair] + 2 * variance[1 - side].sum() ** 0.5
            n_lost += here > 1.3 and there < 0.5 and value[side, pair] - value[1 - side, pair] > 1
        for side in BOTH:
            n_rescaled += min(value[side] - value[1 - side] - 2 * variance.sum(axis=0) ** 0.5) > 0.7
    sides = [Profiles(values[side], noise[side], np.ones(2), -9.0) for side in BOTH]
    assert are_relatives(*sides, (0, 0), (1, 1)) == (n_lost > 4 + 0.06 * n_rescaled)
