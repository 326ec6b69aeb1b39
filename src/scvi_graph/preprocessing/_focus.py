"""Turn the components toward what tells groups of cells apart, and away from what varies within any one group."""

import numpy as np

from scvi_graph._arrays import group_means, unit_rows, with_values
from scvi_graph._kmeans import small_groups
from scvi_graph.preprocessing._scaling import Scaled

_FINE_GROUPS, _CELLS_PER_FINE_GROUP = 100, 15
_COARSE_GROUPS, _CELLS_PER_COARSE_GROUP = 30, 30
_LEAST_EXPLAINED = 0.002  # keeps the markers of a type too rare for a group of its own
_VARIANCE_FLOOR = 0.05  # of the mean variance


def explained_variance(scaled: Scaled, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give each gene's share of variance that lies between small groups of similar cells, beyond chance."""
    groups = small_groups(unit_rows(points), _FINE_GROUPS, _CELLS_PER_FINE_GROUP, rng)
    sizes = np.bincount(groups)
    shares = sizes / sizes.sum()
    values = scaled.values
    means = group_means(values, groups, len(sizes)).astype(np.float64)
    mean = shares @ means
    total = shares @ group_means(with_values(values, values.data**2), groups, len(sizes)) - mean**2
    found = shares @ (means - mean) ** 2 / np.maximum(total, 1e-12)
    chance = (len(sizes) - 1) / max(len(groups) - 1, 1)
    return np.clip((found - chance) / (1 - chance), 0, 1) + _LEAST_EXPLAINED


def whitening(components: np.ndarray, points: np.ndarray, power: float, rng: np.random.Generator) -> np.ndarray:
    """Give the symmetric map that divides `components` by their covariance within groups of `points`, to a power."""
    groups = small_groups(unit_rows(points), _COARSE_GROUPS, _CELLS_PER_COARSE_GROUP, rng)
    residuals = (components - group_means(components, groups, groups.max() + 1)[groups]).astype(np.float64)
    variances, directions = np.linalg.eigh(residuals.T @ residuals)
    relative = np.maximum(variances, 0) / max(variances.mean(), 1e-12) + _VARIANCE_FLOOR
    return ((directions * relative**-power) @ directions.T).astype(np.float32)
