"""Batch correction, group by group, as state that can be applied to any cell and extended to new batches."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scvi_graph.preprocessing._effects import BatchEffects
from scvi_graph.preprocessing._shifts import query_shifts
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

# Of the soft assignment, per unit of cosine. Starting soft lets a query that lies far off find its groups.
_FIRST_SHARPNESS, _SHARPNESS = 8.0, 20.0
_RIDGE = 1.0
# A query with few of the cells that a group should have from it probably lacks that type, and is moved less.
_RIDGE_PER_MISSING_CELL = 0.7
_N_ROUNDS = 10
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

    def extended(self, points: np.ndarray, batches: np.ndarray, n_batches: int) -> Self:
        """Estimate the batches that are not known yet. Nothing else moves."""
        n_known = len(self.offsets)
        shifts = query_shifts(points, batches, n_batches, self.centres)
        grown = self._blank(self.centres, self.shares, np.vstack([self.shifts, shifts[n_known:]]))
        for name in ("offsets", "mean_offsets", "log_priors"):
            getattr(grown, name)[:n_known] = getattr(self, name)
        for batch, rows in group_rows(batches):
            if batch >= n_known and len(rows) >= FEWEST_CELLS_AVERAGED:
                grown.offsets[batch], grown.mean_offsets[batch] = self._followed(
                    unit_rows(points[rows] - shifts[batch])
                )
        return grown

    def transform(self, points: np.ndarray, batches: np.ndarray) -> np.ndarray:
        """Correct each cell by itself."""
        corrected = np.empty_like(points)
        for batch, rows in group_rows(batches):
            cells = unit_rows(points[rows] - self.shifts[batch])
            moved = unit_rows(cells - self.mean_offsets[batch])
            for _ in range(_N_PASSES):
                membership = self._membership(moved, _SHARPNESS, self.log_priors[batch])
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

    def _followed(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give a new batch's offsets and their mean, by assigning its cells to the groups and moving them in turn."""
        moved = cells
        for progress in np.minimum(np.linspace(0, 2, _N_ROUNDS), 1).tolist():
            membership = self._membership(moved, _FIRST_SHARPNESS + progress * (_SHARPNESS - _FIRST_SHARPNESS))
            observed = membership.sum(axis=0)
            ridge = _RIDGE + _RIDGE_PER_MISSING_CELL * np.maximum(len(cells) * self.shares - observed, 0)
            offsets = (membership.T @ cells - observed[:, None] * self.centres) / (observed + ridge)[:, None]
            moved = unit_rows(cells - membership @ offsets.astype(np.float32))
        return offsets, observed @ offsets / len(cells)

    def _membership(self, points: np.ndarray, sharpness: float, log_priors: np.ndarray | float = 0) -> np.ndarray:
        weights = np.exp(sharpness * (points @ unit_rows(self.centres).T) + log_priors)
        weights /= weights.sum(axis=1, keepdims=True)
        return weights
