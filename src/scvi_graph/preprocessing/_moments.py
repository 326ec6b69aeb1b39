"""Each gene's mean and variance in groups of cells, and how well it tells the groups apart."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from scvi_graph.utils.sparse_rows import group_moments

_LEAST_VARIANCE = 0.01


@dataclass(frozen=True)
class Moments:
    """Groups x genes: the mean and the variance of log-normalised expression."""

    means: np.ndarray
    variances: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, logged: sparse.csr_array, groups: np.ndarray) -> Self:
        """Average cells by group."""
        sizes = np.bincount(groups).astype(np.float32)
        means, squares = (sums / sizes[:, None] for sums in group_moments(logged, groups))
        return cls(means, np.maximum(squares - means**2, 0), sizes)

    def take(self, groups: np.ndarray | slice, genes: np.ndarray | slice = slice(None)) -> Self:
        """Give some groups and genes."""
        return type(self)(self.means[groups][:, genes], self.variances[groups][:, genes], self.sizes[groups])


@dataclass(frozen=True)
class GeneVariances:
    """Each gene's variance within groups and between them. A group counts by the root of its size."""

    within: np.ndarray
    between: np.ndarray

    @classmethod
    def of(cls, groups: Moments) -> Self:
        """Measure both, and take from the second what the noise of the means explains."""
        weights = np.sqrt(groups.sizes) / np.sqrt(groups.sizes).sum()
        within = (weights + groups.sizes / groups.sizes.sum()) / 2 @ groups.variances
        between = weights @ np.square(groups.means - weights @ groups.means) - within * (weights / groups.sizes).sum()
        return cls(within, np.maximum(between, 0))

    @property
    def total(self) -> np.ndarray:
        """Both together, kept above zero."""
        return self.within + self.between + _LEAST_VARIANCE

    def ranking(self) -> np.ndarray:
        """Order the genes by how well they tell the groups apart, and where they do not, by their variance."""
        return np.lexsort([-self.within, -self.between / np.sqrt(self.within + _LEAST_VARIANCE)])
