"""What batches and continuous covariates add to cells, measured only among cells of the same group.

A group that one batch has to itself says nothing about that batch, so a difference between kinds of cell is never
taken for an effect.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from scvi_graph.preprocessing._pca import principal_components
from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, cross_table, group_means, indicator

# A few cells that stray into another batch's group must not move their whole batch.
_RIDGE, _RIDGE_PER_CELL = 2.0, 0.02
_MOST_DIRECTIONS, _GENE_DAMPING = 20, 10.0


@dataclass(frozen=True)
class Damping:
    """A linear map that scales each column, and then takes a share off some orthogonal directions."""

    scales: np.ndarray
    directions: np.ndarray
    shares: np.ndarray

    def before(self, components: np.ndarray) -> np.ndarray:
        """Fold this map into components that were fitted on damped values."""
        return self.scales[:, None] * (components - self.directions * self.shares @ (self.directions.T @ components))


@dataclass(frozen=True)
class BatchEffects:
    """Each batch's shift, and its further offset in each group in which it has cells."""

    shifts: np.ndarray
    #: For each pair of a batch and a group that occurs: the batch, the group and the offset.
    batches: np.ndarray
    groups: np.ndarray
    offsets: np.ndarray
    #: Each cell's pair.
    pairs: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, batches: np.ndarray, groups: np.ndarray) -> Self:
        """Fit value = group + batch by least squares, then what is left in each pair, and shrink both by noise."""
        table = cross_table(batches, groups).astype(np.float32)
        found, pairs = np.unique(batches * table.shape[1] + groups, return_inverse=True)
        of_batch, of_group = np.divmod(found, table.shape[1])
        sizes, means = table[of_batch, of_group], group_means(values, pairs, len(found))
        squares = np.einsum("ij,ij->i", values, values).sum(dtype=float) - sizes @ np.square(means).sum(1, dtype=float)
        noise = max(float(squares) / max(len(values) - len(found), 1), 1e-6)

        by_batch, by_group = indicator(of_batch, len(table), sizes), indicator(of_group, table.shape[1], sizes)
        in_batch, in_group = table.sum(axis=1), np.maximum(table.sum(axis=0), 1)
        is_linked = linking_groups(table).any(axis=1)
        damped = (is_linked / (_RIDGE + (1 + _RIDGE_PER_CELL) * in_batch))[:, None]
        sums = by_batch @ means
        centres = np.linalg.solve(
            np.diag(in_group) - table.T @ (damped * table), by_group @ means - table.T @ (damped * sums)
        )
        shifts = _shrunk((sums - table @ centres) * damped, noise / np.maximum(in_batch, 1))
        left = means - shifts[of_batch]
        left -= (by_group @ left / in_group[:, None])[of_group]
        return cls(shifts, of_batch, of_group, _shrunk(left, noise / sizes) * is_linked[of_batch, None], pairs)

    def remove(self, values: np.ndarray, rng: np.random.Generator) -> Damping:
        """Subtract the effects from the values that they were fitted on, and damp what they touched most.

        An effect is stronger in some cells than in others, so much of it is left once its mean is gone. Each gene, and
        then each direction of the effects, shrinks by how far these exceed the cells' own spread.
        """
        sizes = np.bincount(self.pairs).astype(np.float32)
        effects, shares = self.shifts[self.batches] + self.offsets, sizes / sizes.sum()
        values -= effects[self.pairs]
        scales = (1 + _GENE_DAMPING * (shares @ np.square(effects)) / (values.var(axis=0) + 1e-9)) ** -0.5
        values *= scales
        weighted = effects * scales * np.sqrt(shares * len(shares))[:, None]
        variances, directions = principal_components(weighted, _MOST_DIRECTIONS, 1, rng)
        along = values @ directions
        spreads = np.square(along - group_means(along, self.pairs, len(sizes))[self.pairs]).mean(axis=0)
        taken = 1 - (1 + variances / (spreads + 1e-9)).astype(np.float32) ** -0.5
        values -= along * taken @ directions.T
        return Damping(scales, directions, taken)


def linking_groups(table: np.ndarray) -> np.ndarray:
    """From cells by batch and group, tell which groups link each batch to others. A few stray cells link nothing."""
    is_shared = (table > 0) & (table.sum(axis=0) - table >= FEWEST_CELLS_AVERAGED)
    enough = np.minimum(FEWEST_CELLS_AVERAGED, table.sum(axis=1) / 2)
    return is_shared & ((table * is_shared).sum(axis=1) >= enough)[:, None]


def fit_slopes(values: np.ndarray, covariates: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give covariates x columns: how the values change with each covariate within groups."""
    varying = covariates - group_means(covariates, groups, groups.max() + 1)[groups]
    scales = np.maximum(covariates.std(axis=0), 1e-12)
    varying /= scales
    return np.linalg.solve(varying.T @ varying + np.eye(len(scales), dtype="f"), varying.T @ values) / scales[:, None]


def shift_and_slope(values: np.ndarray, targets: np.ndarray, least_variance: float) -> tuple[np.ndarray, float]:
    """Fit values = shift + slope * targets, as a strong batch also flattens the differences between kinds of cell.

    Targets that vary less than `least_variance` leave the slope near 1.
    """
    varying, prior = targets - targets.mean(axis=0), least_variance * len(values) + 1e-12
    slope = float(np.clip((np.vdot(varying, values) + prior) / (np.vdot(varying, varying) + prior), 0, 1))
    return values.mean(axis=0) - slope * targets.mean(axis=0), slope


def _shrunk(effects: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Keep the share of each row that its noise does not explain (James and Stein)."""
    kept = np.maximum(1 - noise / (np.square(effects).sum(axis=1) + 1e-9), 0)
    return (effects * kept[:, None]).astype(np.float32)
