"""Components that hold all groups of the tree, the small ones too."""

import numpy as np

from scvi_graph.preprocessing._effects import BatchEffects
from scvi_graph.preprocessing._pca import principal_components, whitening
from scvi_graph.settings import PreprocessingSettings
from scvi_graph.utils.arrays import consecutive, group_means, unit_rows

_MOST_CELLS = 6000
_N_ITERATIONS = 3
_WEIGHT_OF_MEANS = 5  # times that of the cells
_LEAST_EXPLAINED = 0.002  # Variation within the groups keeps some weight, as trajectories need.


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
    is_clear: np.ndarray,
    explained: np.ndarray,
    settings: PreprocessingSettings,
    n_components: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Give genes x components, with weights for the genes and the whitening folded in. `scaled` is overwritten.

    Genes weigh more by the share of their variance that the groups have `explained`, and less where they follow any
    of the `nuisances`, which label the cells as batches do. The means of the groups that are `is_clear` join the cells,
    since a rare type's direction is otherwise lost in their noise. That of a faint group would magnify chance.
    """
    is_clear = is_clear[np.unique(groups)]
    groups, gene_weights = consecutive(groups), (explained + _LEAST_EXPLAINED) ** settings.gene_weighting
    scaled *= gene_weights
    dampings = [
        BatchEffects.fit(scaled, labels, groups).remove(scaled, rng)
        for labels in nuisances
        if settings.batch_correction == "clusters" and np.ptp(labels)
    ]
    roots = np.sqrt(cell_weights)[:, None]
    means = group_means(scaled, groups, len(is_clear))[is_clear]
    means *= np.float32(np.sqrt(_WEIGHT_OF_MEANS * len(scaled) / len(is_clear)))
    scaled *= roots
    components = principal_components(np.vstack([scaled, means]), n_components, _N_ITERATIONS, rng)[1]
    points = unit_rows(scaled @ components)
    residuals = points - group_means(points, groups, groups.max() + 1)[groups]
    for damping in reversed(dampings):
        components = damping.before(components)
    return gene_weights[:, None] * components @ whitening(residuals, settings.whitening)
