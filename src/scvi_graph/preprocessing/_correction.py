"""Batch correction, group by group, as state that can be applied to any cell and extended to new batches."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scvi_graph.preprocessing._effects import BatchEffects, shift_and_slope
from scvi_graph.utils.arrays import (
    FEWEST_CELLS_AVERAGED,
    consecutive,
    cross_table,
    group_means,
    group_rows,
    sample_of,
    unit_rows,
)
from scvi_graph.utils.kmeans import nearest

_SHARPNESS = 20.0  # of the soft assignment, per unit of cosine
_RIDGE = 5.0  # cells
_UNSCALED = 0.05  # squared lengths of unit vectors
_N_PASSES = 3
_CELLS_PER_BATCH, _N_REFITS = 300, 2


@dataclass(frozen=True)
class Correction:
    """Groups of unit vectors, and each batch's offset from each group. Batch 0 is left as it is."""

    #: Groups x dimensions, free of batch effects.
    centres: np.ndarray
    #: Each group's share of the cells.
    shares: np.ndarray
    #: Batches x dimensions: removed first.
    shifts: np.ndarray
    #: Batches x groups x dimensions: removed then, as far as a cell belongs to each group.
    offsets: np.ndarray
    #: Batches x dimensions: where the search for a cell's groups starts.
    mean_offsets: np.ndarray
    #: Batches x groups: how likely each group is in each batch.
    log_priors: np.ndarray

    @classmethod
    def fit(
        cls,
        points: np.ndarray,
        batches: np.ndarray,
        n_batches: int,
        rows: np.ndarray,
        groups: np.ndarray,
        rng: np.random.Generator,
    ) -> Self:
        """Estimate the offsets from the cells `rows`, whose `groups` are known, and more cells of small batches."""
        fitted = cls._of_groups(unit_rows(points[rows]), batches[rows], n_batches, groups)
        is_spare = points.any(axis=1) & (batches > 0)
        is_spare[rows] = False
        spare, wanted = np.flatnonzero(is_spare), _CELLS_PER_BATCH - np.bincount(batches[rows], minlength=n_batches)
        added = [sample_of(spare[own], max(wanted[batch], 0), rng) for batch, own in group_rows(batches[spare])]
        cells = np.concatenate([rows, *added])
        points, batches, extra = unit_rows(points[cells]), batches[cells], slice(len(rows), None)
        for _ in range(_N_REFITS if len(cells) > len(rows) else 0):
            guessed = nearest(fitted.transform(points[extra], batches[extra]), unit_rows(fitted.centres))
            fitted = cls._of_groups(points, batches, n_batches, np.append(consecutive(groups), guessed))
        return fitted

    def extended(self, points: np.ndarray, targets: np.ndarray, batches: np.ndarray, n_batches: int) -> Self:
        """Learn the batches that are not known yet from cells whose places are roughly known. Nothing else moves.

        As in a fit, cells are compared with their groups' centres. A batch with too few cells is left as it is.
        """
        n_known = len(self.offsets)
        grown = self._blank(self.centres, self.shares, np.pad(self.shifts, [(0, n_batches - n_known), (0, 0)]))
        for name in ("offsets", "mean_offsets", "log_priors"):
            getattr(grown, name)[:n_known] = getattr(self, name)
        for batch, rows in group_rows(batches):
            if batch >= n_known and len(rows) >= FEWEST_CELLS_AVERAGED:
                membership = self._membership(unit_rows(targets[rows]))
                centres = membership @ self.centres
                grown.shifts[batch] = shift_and_slope(points[rows], centres, _UNSCALED)[0]
                left = membership.T @ (unit_rows(points[rows] - grown.shifts[batch]) - centres)
                grown.offsets[batch] = left / (membership.sum(axis=0) + _RIDGE)[:, None]
        return grown

    def transform(self, points: np.ndarray, batches: np.ndarray) -> np.ndarray:
        """Correct each cell by itself."""
        corrected = np.empty_like(points)
        for batch, rows in group_rows(batches):
            cells = unit_rows(points[rows] - self.shifts[batch])
            moved = unit_rows(cells - self.mean_offsets[batch])
            for _ in range(_N_PASSES):
                membership = self._membership(moved, self.log_priors[batch])
                moved = unit_rows(cells - membership @ self.offsets[batch])
            corrected[rows] = moved
        return corrected

    @classmethod
    def _of_groups(cls, points: np.ndarray, batches: np.ndarray, n_batches: int, groups: np.ndarray) -> Self:
        groups = consecutive(groups)
        table = cross_table(batches, groups, n_batches)
        shifts = np.zeros((n_batches, points.shape[1]), dtype=np.float32)
        shifts[1 : batches.max() + 1] = BatchEffects.fit(points, batches, groups).shifts[1:]
        points = unit_rows(points - shifts[batches])
        effects = BatchEffects.fit(points, batches, groups)
        fitted = cls._blank(np.zeros((table.shape[1], points.shape[1])), table.sum(axis=0) / len(groups), shifts)
        fitted.offsets[1 : len(effects.shifts)] = effects.shifts[1:, None]
        fitted.offsets[effects.batches, effects.groups] += effects.offsets * (effects.batches > 0)[:, None]
        # One more cell in each group, spread as all cells are, keeps a small batch open to the groups that it missed.
        fitted.log_priors[:] = np.log(table + table.shape[1] * fitted.shares) - np.log(table.sum(axis=0))
        centres = group_means(points - fitted.offsets[batches, groups], groups, table.shape[1])
        return replace(fitted, centres=centres)

    @classmethod
    def _blank(cls, centres: np.ndarray, shares: np.ndarray, shifts: np.ndarray) -> Self:
        n_batches, (n_clusters, n_dimensions) = len(shifts), centres.shape
        shapes = (n_batches, n_clusters, n_dimensions), (n_batches, n_dimensions), (n_batches, n_clusters)
        return cls(centres, shares, shifts, *(np.zeros(shape, dtype=np.float32) for shape in shapes))

    def _membership(self, points: np.ndarray, log_priors: np.ndarray | float = 0) -> np.ndarray:
        weights = np.exp(_SHARPNESS * (points @ unit_rows(self.centres).T) + log_priors)
        weights /= weights.sum(axis=1, keepdims=True)
        return weights
