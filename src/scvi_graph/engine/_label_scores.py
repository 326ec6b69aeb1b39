"""How well a reference's labels are recognised in cells that the classifier has not seen."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.model_selection import StratifiedKFold

from scvi_graph.engine._classifier import Classifier

_N_FOLDS = 3


@dataclass(frozen=True)
class LabelScores:
    """Each label's number of cells, and the share of them for which it is the most probable when they are held out."""

    sizes: np.ndarray
    accuracies: np.ndarray

    @classmethod
    def cross_validate(cls, components: np.ndarray, labels: np.ndarray, names: tuple[str, ...], seed: int) -> Self:
        """Hold out each third of the cells in turn, leaving aside those whose label is -1."""
        components, labels = components[labels >= 0], labels[labels >= 0]
        is_right = np.zeros(len(labels))
        for seen, held_out in StratifiedKFold(_N_FOLDS, shuffle=True, random_state=seed).split(components, labels):
            probabilities = Classifier.fit(components[seen], labels[seen], names).probabilities(components[held_out])
            is_right[held_out] = probabilities.argmax(axis=1) == labels[held_out]
        sizes = np.bincount(labels)
        return cls(sizes, np.bincount(labels, is_right) / sizes)
