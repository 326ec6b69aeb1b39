import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import NearestCentroid

from scvi_graph.preprocessing._correction import Correction
from scvi_graph.utils.arrays import unit_rows

TYPES, BATCHES = np.arange(900) % 3, 1 + np.arange(900) // 300
# Types and batches each have directions of their own.
POINTS = np.eye(10)[TYPES] + 0.3 * np.eye(10)[2 + BATCHES] + 0.1 * np.random.default_rng(0).normal(size=(900, 10))
POINTS = unit_rows(POINTS.astype(np.float32))
KNOWN = BATCHES < 3


def gap(points, first, second):
    """The mean distance between two batches' averages of a type."""
    means = [
        [points[(each == TYPES) & (batch == BATCHES)].mean(axis=0) for each in range(3)] for batch in (first, second)
    ]
    return np.linalg.norm(np.subtract(*means), axis=1).mean()


def fit(rows, n_batches):
    points = POINTS[rows]
    return Correction.fit(
        points, BATCHES[rows], n_batches, np.arange(len(points)), TYPES[rows], np.random.default_rng(0)
    )


@pytest.fixture(scope="module")
def reference():
    return fit(KNOWN, 3)


def test_a_shift_goes_and_the_types_stay():
    corrected = fit(slice(None), 4).transform(POINTS, BATCHES)
    assert gap(corrected, 1, 2) < gap(POINTS, 1, 2) / 3
    assert NearestCentroid().fit(POINTS, TYPES).score(corrected, TYPES) > 0.99


def test_a_cell_is_corrected_by_itself(reference):
    together = reference.transform(POINTS[KNOWN], BATCHES[KNOWN])
    for rows in ([7], [599, 3, 301], np.flatnonzero(TYPES[KNOWN] == 0)):
        assert_allclose(reference.transform(POINTS[rows], BATCHES[rows]), together[rows], atol=1e-5)


def test_a_new_batch_moves_onto_the_known_ones_which_stay(reference):
    before = reference.transform(POINTS[KNOWN], BATCHES[KNOWN])
    corrected = reference.extended(POINTS, reference.centres[TYPES], BATCHES, 4).transform(POINTS, BATCHES)
    assert gap(corrected, 1, 3) < gap(POINTS, 1, 3) / 3
    assert_array_equal(corrected[KNOWN], before)
    assert_array_equal(reference.transform(POINTS[KNOWN], BATCHES[KNOWN]), before)


def test_a_type_of_one_batch_stays_apart():
    rows = (TYPES < 2) | (BATCHES == 1)
    points, batches = POINTS[rows], BATCHES[rows]
    corrected = fit(rows, 4).transform(points, batches)
    assert NearestCentroid().fit(POINTS, TYPES).score(corrected, TYPES[rows]) > 0.99


def test_batch_zero_and_tiny_batches_are_left_as_they_are(reference):
    points = POINTS[-5:]
    extended = reference.extended(points, reference.centres[TYPES[-5:]], BATCHES[-5:], 4)
    assert_allclose(reference.transform(points, np.zeros(5, dtype=int)), points, atol=1e-6)
    assert_allclose(extended.transform(points, BATCHES[-5:]), points, atol=1e-6)
