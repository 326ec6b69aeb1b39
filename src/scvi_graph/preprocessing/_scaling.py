"""Log-normalise, scale and centre genes while they stay sparse."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, group_means, scale_rows, with_values

_CLIP = 10  # standard deviations above the mean


@dataclass(frozen=True)
class Scaled:
    """A centred matrix in sparse form: cell `i` is `values[i] - shifts[groups[i]] - continuous[i] @ slopes`."""

    values: sparse.csr_array
    shifts: np.ndarray
    groups: np.ndarray
    continuous: np.ndarray
    slopes: np.ndarray

    def dense(self, rows: np.ndarray) -> np.ndarray:
        """Give some cells in full."""
        found = self.values[rows].toarray()
        found -= self.shifts[self.groups[rows]]
        return found - self.continuous[rows] @ self.slopes if len(self.slopes) else found

    def means(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Average the cells `rows` by their labels."""
        membership = sparse.eye_array(len(self.shifts), dtype=np.float32, format="csr")[self.groups[rows]]
        values, members, continuous = (
            group_means(part, labels, labels.max() + 1)
            for part in (self.values[rows], membership, self.continuous[rows])
        )
        return values - members @ self.shifts - continuous @ self.slopes


@dataclass(frozen=True)
class Scaler:
    """Each gene's mean and deviation after log-normalisation: in row 0 over all cells, then for each group."""

    depth: float
    power: float
    means: np.ndarray
    deviations: np.ndarray
    #: The means of the continuous covariates, and how each scaled gene changes with each.
    origin: np.ndarray
    slopes: np.ndarray

    @classmethod
    def fit(
        cls, counts: sparse.csr_array, totals: np.ndarray, continuous: np.ndarray, depth: float, power: float
    ) -> Self:
        """Measure all cells as one group. The slopes start at zero."""
        moments = _moments(log_normalise(counts, totals, depth), np.zeros(len(totals), dtype=int), 1)
        slopes = np.zeros((continuous.shape[1], counts.shape[1]), dtype=np.float32)
        return cls(depth, power, *moments, continuous.mean(axis=0), slopes)

    def by_group(self, counts: sparse.csr_array, totals: np.ndarray, groups: np.ndarray, n_groups: int) -> Self:
        """Measure each group, too. Group 0, and one with too few cells, is scaled like all cells together."""
        means, deviations = _moments(log_normalise(counts, totals, self.depth), groups, n_groups)
        too_small = np.bincount(groups, minlength=n_groups) < FEWEST_CELLS_AVERAGED
        too_small[0] = True
        means[too_small], deviations[too_small] = self.means[0], self.deviations[0]
        return replace(self, means=means, deviations=deviations)

    def shifted(self, changes: np.ndarray, groups: np.ndarray, n_groups: int) -> Self:
        """Add the groups that are not known yet, each at the mean of all cells plus that of its cells' `changes`."""
        is_learnt = np.bincount(groups, minlength=n_groups) >= FEWEST_CELLS_AVERAGED
        means = self.means[0] + group_means(changes, groups, n_groups) * is_learnt[:, None]
        deviations = np.tile(self.deviations[0], (n_groups, 1))
        means[: len(self.means)], deviations[: len(self.means)] = self.means, self.deviations
        return replace(self, means=means, deviations=deviations)

    def transform(
        self,
        counts: sparse.csr_array,
        totals: np.ndarray,
        groups: np.ndarray,
        continuous: np.ndarray,
        present: np.ndarray,
    ) -> Scaled:
        """Scale cells. A gene that is not `present` takes its mean, and so says nothing about any cell."""
        varies = self.deviations > 1e-3
        factors = np.where(varies & present, np.where(varies, self.deviations, 1) ** -self.power, 0).astype(np.float32)
        logged = log_normalise(counts, totals, self.depth)
        entries = logged.indices
        if len(self.means) > 1:
            entries = entries + np.repeat(groups * counts.shape[1], np.diff(logged.indptr))
        np.minimum(logged.data, (self.means + _CLIP * self.deviations).take(entries), out=logged.data)
        logged.data *= factors.take(entries)
        return Scaled(logged, self.means * factors, groups, continuous - self.origin, self.slopes * present)


def log_normalise(counts: sparse.csr_array, totals: np.ndarray, depth: float) -> sparse.csr_array:
    """Give log(1 + counts), with each cell first scaled to `depth`."""
    scaled = scale_rows(counts, depth / np.where(totals > 0, totals, 1))
    scaled.data += 1
    np.log(scaled.data, out=scaled.data)  # Several times faster than `log1p`, which most processors cannot vectorise.
    return scaled


def _moments(logged: sparse.csr_array, groups: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
    values = logged.data.astype(np.float64)
    means, squares = (group_means(with_values(logged, power), groups, n_groups) for power in (values, values**2))
    return means.astype(np.float32), np.sqrt(np.maximum(squares - means**2, 0)).astype(np.float32)
