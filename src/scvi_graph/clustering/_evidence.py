"""For each split of a hierarchy: the genes that part its sides, and how well held-out cells are told apart."""

from dataclasses import replace

import numpy as np

from scvi_graph.clustering._hierarchy import N_SPLIT_GENES, Hierarchy, branches
from scvi_graph.clustering._tree import ClusteringData

_CELLS_PER_SIDE = 400
_LEAST_SCORE = 1e-4


def with_evidence(
    hierarchy: Hierarchy, data: ClusteringData, leaves: np.ndarray, rng: np.random.Generator
) -> Hierarchy:
    """Describe every split."""
    expression = data.expression(leaves)
    shuffled = rng.permutation(len(leaves))
    accuracies, genes, leaves = hierarchy.accuracies.copy(), hierarchy.genes.copy(), leaves[shuffled]
    for split, sides in enumerate(branches(hierarchy.separations)):
        scores = expression.marker_scores(*sides)[: data.n_genes]
        for side, signed in enumerate((scores, -scores)):
            marking = np.flatnonzero(signed > _LEAST_SCORE)
            best = marking[np.argsort(-signed[marking])[:N_SPLIT_GENES]]
            genes[split, side, : len(best)] = best
        cells = (shuffled[(leaves >= side.start) & (leaves < side.stop)][:_CELLS_PER_SIDE] for side in sides)
        accuracies[split] = held_out_accuracy(*(data.points[rows] for rows in cells))
    return replace(hierarchy, accuracies=accuracies, genes=genes)


def held_out_accuracy(first: np.ndarray, second: np.ndarray) -> float:
    """Fit a linear discriminant on every other cell, and give its balanced accuracy on the rest."""
    if min(len(first), len(second)) < 2:
        return np.nan
    means = first[::2].mean(axis=0), second[::2].mean(axis=0)
    residuals = np.vstack([first[::2] - means[0], second[::2] - means[1]])
    scatter = residuals.T @ residuals
    ridge = np.trace(scatter) / len(residuals) + 1e-6  # As much as if each dimension had one more cell.
    direction = np.linalg.solve(scatter + ridge * np.eye(len(scatter)), means[0] - means[1])
    middle = (means[0] + means[1]) @ direction / 2
    return float(np.mean(first[1::2] @ direction > middle) + np.mean(second[1::2] @ direction <= middle)) / 2
