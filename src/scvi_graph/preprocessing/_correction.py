"""Batch correction, cluster by cluster, as state that can be applied to any cell and extended to new batches."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scvi_graph.preprocessing._shifts import query_shifts, reference_shifts
from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, group_means, group_rows, unit_rows
from scvi_graph.utils.kmeans import small_groups

_MAX_CLUSTERS = 100
_CELLS_PER_CLUSTER = 30
# Of the soft assignment, per unit of cosine. Starting soft lets batches that lie far apart find each other.
_FIRST_SHARPNESS, _SHARPNESS = 8.0, 20.0
_DIVERSITY = 2.0
_RIDGE = 1.0
# A batch with few of the cells that a cluster should have from it probably lacks that type, and is moved less.
_RIDGE_PER_MISSING_CELL = 0.7
_N_ROUNDS = 10
_N_PASSES = 3


@dataclass(frozen=True)
class Correction:
    """Soft clusters of unit vectors, and each batch's offset from each cluster.

    Batch 0 stands for cells that are left as they are.
    """

    #: Clusters x dimensions, free of batch effects.
    centres: np.ndarray
    #: Each cluster's share of the cells.
    shares: np.ndarray
    #: Batches x dimensions: removed first, from batches that lie far apart.
    shifts: np.ndarray
    #: Batches x clusters x dimensions.
    offsets: np.ndarray
    #: Batches x dimensions: where a cell's correction starts.
    mean_offsets: np.ndarray
    #: Batches x clusters: draws each batch toward the clusters that lack it.
    log_priors: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, batches: np.ndarray, n_batches: int, rng: np.random.Generator) -> Self:
        """Alternate between clustering the corrected cells and estimating the offsets."""
        shifts = reference_shifts(points, batches, n_batches, rng)
        points = unit_rows(points - shifts[batches])
        labels = small_groups(points, _MAX_CLUSTERS if n_batches > 1 else 1, _CELLS_PER_CLUSTER, rng)
        centres = group_means(points, labels, labels.max() + 1)
        shares = np.bincount(labels) / len(labels)
        return cls._blank(centres, shares, shifts)._estimated(points, batches, is_reference=True)

    def extended(self, points: np.ndarray, batches: np.ndarray, n_batches: int) -> Self:
        """Estimate the batches that are not known yet. Nothing else moves."""
        n_known = len(self.offsets)
        new = batches >= n_known
        points, batches = points[new], batches[new]
        shifts = np.vstack([self.shifts, query_shifts(points, batches, n_batches, self.centres)[n_known:]])
        grown = self._blank(self.centres, self.shares, shifts)
        grown = grown._estimated(unit_rows(points - shifts[batches]), batches, is_reference=False)
        for name in ("offsets", "mean_offsets", "log_priors"):
            getattr(grown, name)[:n_known] = getattr(self, name)
        return grown

    def transform(self, points: np.ndarray, batches: np.ndarray) -> np.ndarray:
        """Correct each cell by itself."""
        corrected = np.empty_like(points)
        for batch, rows in group_rows(batches):
            cells = unit_rows(points[rows] - self.shifts[batch])
            moved = unit_rows(cells - self.mean_offsets[batch])
            for _ in range(_N_PASSES):
                membership = _weighted(_affinities(moved, self.centres, _SHARPNESS), self.log_priors[batch])
                moved = unit_rows(cells - membership @ self.offsets[batch])
            corrected[rows] = moved
        return corrected

    @classmethod
    def _blank(cls, centres: np.ndarray, shares: np.ndarray, shifts: np.ndarray) -> Self:
        n_batches, (n_clusters, n_dimensions) = len(shifts), centres.shape
        shapes = (n_batches, n_clusters, n_dimensions), (n_batches, n_dimensions), (n_batches, n_clusters)
        return cls(centres, shares, shifts, *(np.zeros(shape, dtype=np.float32) for shape in shapes))

    def _estimated(self, points: np.ndarray, batches: np.ndarray, is_reference: bool) -> Self:
        """Estimate the offsets. Only a reference also moves the clusters, and spreads its batches over them."""
        groups = [(batch, rows) for batch, rows in group_rows(batches) if batch and len(rows) >= FEWEST_CELLS_AVERAGED]
        if not groups:
            return self
        present = [batch for batch, _ in groups]
        cells = [points[rows] for _, rows in groups]
        sizes = np.array([len(batch) for batch in cells])[:, None]
        centres, shares, log_priors = self.centres, self.shares, self.log_priors[present]
        moved = cells
        for progress in np.minimum(np.linspace(0, 2, _N_ROUNDS), 1).tolist():
            sharpness = _FIRST_SHARPNESS + progress * (_SHARPNESS - _FIRST_SHARPNESS)
            affinities = [_affinities(batch, centres, sharpness) for batch in moved]
            # A query may well hold other shares of the types than its reference, so it is not pressed to spread out.
            for _ in range(_N_PASSES if is_reference else 0):
                shares, log_priors = _spread(affinities, log_priors, sizes)
            memberships = list(map(_weighted, affinities, log_priors, strict=False))
            observed = np.stack([membership.sum(axis=0) for membership in memberships])
            sums = np.stack([membership.T @ batch for membership, batch in zip(memberships, cells, strict=True)])
            ridge = _RIDGE + _RIDGE_PER_MISSING_CELL * np.maximum(sizes * shares - observed, 0)
            shrinkage = (1 / (observed + ridge)).astype(np.float32)[..., None]
            if is_reference:
                centres = (sums * shrinkage).sum(axis=0) / ((observed[..., None] * shrinkage).sum(axis=0) + 1e-9)
            offsets = (sums - observed[..., None] * centres) * shrinkage
            moved = [unit_rows(x - r @ offset) for x, r, offset in zip(cells, memberships, offsets, strict=True)]

        fitted = self._blank(centres, shares, self.shifts)
        fitted.offsets[present], fitted.log_priors[present] = offsets, log_priors
        fitted.mean_offsets[present] = np.einsum("bk,bkd->bd", observed / sizes, offsets)
        return replace(fitted, centres=centres.astype(np.float32))


def _spread(affinities: list[np.ndarray], log_priors: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the clusters' shares, and priors that draw each batch further toward the clusters that lack it."""
    priors = np.exp(log_priors)
    observed = priors * np.stack([1 / (batch @ prior) @ batch for batch, prior in zip(affinities, priors, strict=True)])
    shares = observed.sum(axis=0) / sizes.sum()
    wanted = _DIVERSITY * np.log((2 * sizes * shares + 1) / (observed + sizes * shares + 1))
    # A damped step toward the fixed point, which a full step would overshoot.
    return shares, (log_priors + (wanted - log_priors) / (1 + _DIVERSITY)).astype(np.float32)


def _affinities(points: np.ndarray, centres: np.ndarray, sharpness: float) -> np.ndarray:
    return np.exp(sharpness * (points @ unit_rows(centres).T))


def _weighted(affinities: np.ndarray, log_priors: np.ndarray) -> np.ndarray:
    weights = affinities * np.exp(log_priors)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights
