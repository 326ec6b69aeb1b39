"""Whole-batch shifts, for batches that lie too far apart to share any cluster.

A batch's mean also reflects which types it holds, so it is removed only if that brings cells onto others.
"""

import numpy as np

from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, group_means, group_rows, sample_of, unit_rows

_SAMPLE = 2000
_CLOSER = 0.6  # times the distance without the shift
_AS_NEAR = 3.0  # times the distance within a batch


def reference_shifts(points: np.ndarray, batches: np.ndarray, n_batches: int, rng: np.random.Generator) -> np.ndarray:
    """Give all batches' means if cells then have neighbours in other batches as near as in their own, else zeros."""
    means = _batch_means(points, batches, n_batches)
    rows = sample_of(np.flatnonzero(means.any(axis=1)[batches]), _SAMPLE, rng)
    points, batches = points[rows], batches[rows]
    if len(np.unique(batches)) < 2:
        return np.zeros_like(means)
    same = batches[:, None] == batches
    shifted = unit_rows(points - means[batches])
    before, after = _gap(points, points, ~same), _gap(shifted, shifted, ~same)
    within = _gap(shifted, shifted, same & ~np.eye(len(rows), dtype=bool))
    return means * (after < min(_CLOSER * before, _AS_NEAR * within))


def query_shifts(points: np.ndarray, batches: np.ndarray, n_batches: int, centres: np.ndarray) -> np.ndarray:
    """Give the mean of each batch that it brings much closer to the reference's centres, and zeros for the others."""
    means, centres = _batch_means(points, batches, n_batches), unit_rows(centres)
    for batch, rows in group_rows(batches):
        means[batch] *= _gap(unit_rows(points[rows] - means[batch]), centres) < _CLOSER * _gap(points[rows], centres)
    return means


def _batch_means(points: np.ndarray, batches: np.ndarray, n_batches: int) -> np.ndarray:
    is_corrected = (np.bincount(batches, minlength=n_batches) >= FEWEST_CELLS_AVERAGED) & (np.arange(n_batches) > 0)
    return group_means(points, batches, n_batches) * is_corrected[:, None]


def _gap(points: np.ndarray, targets: np.ndarray, allowed: np.ndarray | bool = True) -> float:
    """Give the median cosine distance to the nearest allowed target."""
    return float(np.median(1 - np.where(allowed, points @ targets.T, -1).max(axis=1)))
