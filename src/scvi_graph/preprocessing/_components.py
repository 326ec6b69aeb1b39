"""Genes and components that hold all groups of the tree, the small ones too."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from scvi_graph.preprocessing._effects import BatchEffects
from scvi_graph.preprocessing._pca import principal_components, whitening
from scvi_graph.settings import PreprocessingSettings
from scvi_graph.utils.arrays import consecutive, group_means, unit_rows
from scvi_graph.utils.sparse_rows import group_moments

_MOST_CELLS = 8000
_N_ITERATIONS = 4
_LEAST_VARIANCE = 0.01
_LEAST_EXPLAINED = 0.002  # Variation within the groups keeps some weight, as trajectories need.


@dataclass(frozen=True)
class GeneVariances:
    """Each gene's variance within groups and between them. A group counts by the root of its size."""

    within: np.ndarray
    between: np.ndarray

    @classmethod
    def of(cls, logged: sparse.csr_array, groups: np.ndarray) -> Self:
        """Measure both from cells x genes."""
        sizes = np.bincount(groups).astype(np.float32)
        means, squares = (sums / sizes[:, None] for sums in group_moments(logged, groups))
        return cls.of_moments(means, np.maximum(squares - means**2, 0), sizes)

    @classmethod
    def of_moments(cls, means: np.ndarray, variances: np.ndarray, sizes: np.ndarray) -> Self:
        """Measure both from groups x genes, and take from the second what the noise of the means explains."""
        weights = np.sqrt(sizes) / np.sqrt(sizes).sum()
        within = (weights + sizes / sizes.sum()) / 2 @ variances
        between = weights @ np.square(means - weights @ means) - within * (weights / sizes).sum()
        return cls(within, np.maximum(between, 0))

    @property
    def total(self) -> np.ndarray:
        """Both together, kept above zero."""
        return self.within + self.between + _LEAST_VARIANCE

    def ranking(self) -> np.ndarray:
        """Order the genes by how well they tell the groups apart, and where they do not, by their variance."""
        return np.lexsort([-self.within, -self.between / np.sqrt(self.within + _LEAST_VARIANCE)])


def balanced_rows(groups: np.ndarray, power: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw cells, with weights by which a group counts as its size to the power 1 - `power`."""
    wanted = np.bincount(groups)[groups] ** -float(power)
    chances = np.minimum(_MOST_CELLS * wanted / wanted.sum(), 1) if len(groups) > _MOST_CELLS else np.ones(len(groups))
    rows = np.flatnonzero(rng.random(len(groups)) < chances)
    weights = (wanted / chances)[rows]
    return rows, (weights / weights.mean()).astype(np.float32)


def fit_components(
    scaled: np.ndarray,
    cell_weights: np.ndarray,
    nuisances: list[np.ndarray],
    groups: np.ndarray,
    explained: np.ndarray,
    settings: PreprocessingSettings,
    n_components: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Give genes x components, with weights for the genes and the whitening folded in. `scaled` is overwritten.

    Genes weigh more by the share of their variance that the groups have `explained`, and less where they follow any
    of the `nuisances`, which label the cells as batches do.
    """
    groups, gene_weights = consecutive(groups), (explained + _LEAST_EXPLAINED) ** settings.gene_weighting
    scaled *= gene_weights
    dampings = [
        BatchEffects.fit(scaled, labels, groups).remove(scaled, rng)
        for labels in nuisances
        if settings.batch_correction == "clusters" and np.ptp(labels)
    ]
    roots = np.sqrt(cell_weights)[:, None]
    scaled *= roots
    components = principal_components(scaled, n_components, _N_ITERATIONS, rng)[1]
    points = unit_rows(scaled @ components)
    residuals = points - group_means(points, groups, groups.max() + 1)[groups]
    for damping in reversed(dampings):
        components = damping.before(components)
    return gene_weights[:, None] * components @ whitening(residuals, settings.whitening)
