import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from scvi_graph.engine._calibration import QueryCalibration
from scvi_graph.utils.arrays import unit_rows

AXES = np.eye(12)
PROFILES = AXES[:4]


def query(means, seed):
    kinds = np.repeat(np.arange(len(means)), 40)
    return unit_rows(np.array(means)[kinds] + np.random.default_rng(seed).normal(0, 0.03, (len(kinds), 12))), kinds


def plain_mismatch(cells):
    return 1 - (cells @ PROFILES.T).max(axis=1)


def allowed_mismatch(pooled, alone):
    return QueryCalibration.fit(pooled, alone, np.ones(len(pooled)), PROFILES).mismatch(pooled, alone)


def test_a_lone_new_cell_is_not_averaged_away():
    pooled, alone = query(list(PROFILES), 0)[0], query(list(PROFILES), 1)[0]
    alone[7] = AXES[9]
    assert allowed_mismatch(pooled, alone).argmax() == 7


@pytest.mark.parametrize("seed", range(3))
def test_a_new_subtype_outranks_a_known_type_that_the_batch_moved_further(seed):
    stimulus = AXES[8]
    known = [AXES[0] + 0.2 * stimulus, AXES[1] + 0.2 * stimulus, AXES[2] + 0.2 * stimulus, AXES[3] + 0.7 * stimulus]
    cells, kinds = query([*known, known[0] + 0.45 * AXES[9]], seed)
    found = allowed_mismatch(cells, cells)
    assert roc_auc_score(kinds == 4, plain_mismatch(cells)) < 0.8
    assert roc_auc_score(kinds == 4, found) > 0.95


@pytest.mark.parametrize("means", [[AXES[0]], [AXES[5] + 0.3 * AXES[0]], [AXES[5], AXES[6]], list(PROFILES)])
def test_the_median_mismatch_is_kept(means):
    cells, _ = query(means, 0)
    found = allowed_mismatch(cells, cells)
    assert np.median(found) == pytest.approx(np.median(plain_mismatch(cells)))
