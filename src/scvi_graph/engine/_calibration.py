"""How much of a query's mismatch with the reference comes from its batch.

A stimulus or a protocol moves all of a query's types, and some far more than others. The query cells that best match a
profile show how close that profile's type can come.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scvi_graph.utils.arrays import unit_rows

_N_BEST = 8
_MUTUAL = 2.5  # times the mismatch of a profile's best cells with their own best profile
_ALLOWED_POWER = 0.3  # Only a part: the best cells of a profile may themselves be of a new type.
_BEYOND_NOISE = 1.5  # times a typical cell's mismatch with its neighbours
_LEAST_MISMATCH = 1e-4


@dataclass(frozen=True)
class QueryCalibration:
    """The reference's profiles moved toward a query, and a factor on the mismatch with each.

    Cells come as unit vectors, both `pooled` with their neighbours and `alone`. `noise` is the median mismatch of the
    two.
    """

    profiles: np.ndarray
    factors: np.ndarray
    noise: float

    @classmethod
    def fit(cls, pooled: np.ndarray, alone: np.ndarray, usual: np.ndarray, profiles: np.ndarray) -> Self:
        """Learn from query cells. `usual` is the mismatch that each cell's noise explains.

        The median mismatch is kept, so that a query which is new as a whole still stands out.
        """
        noise = float(np.median(_own_mismatch(pooled, alone)))
        cells = _keeping_outliers(pooled, alone, noise)
        before = _mismatches(cells, profiles) / usual[:, None]
        best = np.argsort(before, axis=0)[:_N_BEST]
        # A profile whose best cells fit another far better has no cells of its type here, and says nothing.
        detours = np.take_along_axis(before / before.min(axis=1, keepdims=True), best, axis=0).mean(axis=0)
        is_matched = detours <= max(_MUTUAL, detours.min())
        moved = unit_rows(profiles + (unit_rows(cells[best].mean(axis=0)) - profiles)[is_matched].mean(axis=0))
        closest = np.sort(_mismatches(cells, moved) / usual[:, None], axis=0)[:_N_BEST].mean(axis=0)
        calibration = cls(
            moved, np.where(is_matched, closest, np.median(closest[is_matched])) ** -_ALLOWED_POWER, noise
        )
        level = np.median(before.min(axis=1)) / np.median(calibration.mismatch(pooled, alone) / usual)
        return replace(calibration, factors=level * calibration.factors)

    def mismatch(self, pooled: np.ndarray, alone: np.ndarray) -> np.ndarray:
        """Give each cell's scaled mismatch with its best profile."""
        mismatches = _mismatches(_keeping_outliers(pooled, alone, self.noise), self.profiles)
        return mismatches.min(axis=1) * self.factors[mismatches.argmin(axis=1)]


def _keeping_outliers(pooled: np.ndarray, alone: np.ndarray, noise: float) -> np.ndarray:
    """Give back to each cell the part of its difference from its neighbours that is beyond `noise`.

    A few cells of a new type would otherwise be averaged away.
    """
    kept = np.maximum(1 - _BEYOND_NOISE * noise / np.maximum(_own_mismatch(pooled, alone), _LEAST_MISMATCH), 0)
    return unit_rows(pooled + kept[:, None] * (alone - pooled))


def _own_mismatch(pooled: np.ndarray, alone: np.ndarray) -> np.ndarray:
    """Give each cell's mismatch with the average of its neighbours."""
    return 1 - np.einsum("ij,ij->i", pooled, alone)


def _mismatches(cells: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    return np.maximum(1 - cells @ profiles.T, _LEAST_MISMATCH)
