import numpy as np

from scvi_graph.preprocessing._correction import Correction
from scvi_graph.preprocessing._shifts import query_shifts
from scvi_graph.utils.arrays import unit_rows


def cells(types, batches, batch_effect):
    noise = 0.1 * np.random.default_rng(0).standard_normal((len(types), 10))
    values = np.eye(10)[types] + batch_effect * np.eye(10)[5 + batches] + noise
    return unit_rows(values - values.mean(axis=0)).astype(np.float32)


TYPES, BATCHES = np.arange(600) % 4, 1 + np.arange(600) // 200


def test_batches_far_beyond_the_types_are_brought_together():
    points = cells(TYPES, BATCHES, 4)
    corrected = Correction.fit(points, BATCHES, 4, np.arange(600), TYPES, np.random.default_rng(0)).transform(
        points, BATCHES
    )
    nearest = (corrected @ corrected.T - 2 * np.eye(600)).argmax(axis=1)
    assert (TYPES[nearest] == TYPES).all()
    assert np.mean(BATCHES[nearest] != BATCHES) > 0.55


def test_a_distant_query_is_shifted_and_one_of_a_single_type_is_not():
    points = cells(TYPES, BATCHES, 0)
    centres = np.stack([points[position == TYPES].mean(axis=0) for position in range(4)])
    query = np.vstack([unit_rows(points + 3 * np.eye(10, dtype=np.float32)[9]), points[TYPES == 0]])
    shifts = query_shifts(query, np.repeat([1, 2], [600, 150]), 3, centres)
    assert shifts.any(axis=1).tolist() == [False, True, False]
