"""Whole-batch shifts, for queries that lie too far from the reference to find its groups.

A batch's mean also reflects which types it holds, so it is removed only if that brings cells onto others.
"""

import numpy as np

from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, group_means, group_rows, unit_rows

_CLOSER = 0.6  # times the distance without the shift


def query_shifts(points: np.ndarray, batches: np.ndarray, n_batches: int, centres: np.ndarray) -> np.ndarray:
    """Give the mean of each batch that it brings much closer to the reference's centres, and zeros for the others."""
    means, centres = _batch_means(points, batches, n_batches), unit_rows(centres)
    for batch, rows in group_rows(batches):
        means[batch] *= _gap(unit_rows(points[rows] - means[batch]), centres) < _CLOSER * _gap(points[rows], centres)
    return means


def _batch_means(points: np.ndarray, batches: np.ndarray, n_batches: int) -> np.ndarray:
    is_corrected = (np.bincount(batches, minlength=n_batches) >= FEWEST_CELLS_AVERAGED) & (np.arange(n_batches) > 0)
    return group_means(points, batches, n_batches) * is_corrected[:, None]


def _gap(points: np.ndarray, targets: np.ndarray) -> float:
    """Give the median cosine distance to the nearest target."""
    return float(np.median(1 - (points @ targets.T).max(axis=1)))
