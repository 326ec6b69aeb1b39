"""How well a reference's labels are recognised in cells that the classifier has not seen."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from scvi_graph.mapping._classifier import Classifier

_N_FOLDS = 3


@dataclass(frozen=True)
class LabelScores:
    """Each label's number of cells, and the share of them for which it is the most probable when they are held out."""

    sizes: np.ndarray
    accuracies: np.ndarray

    @classmethod
    def cross_validate(
        cls, logged: sparse.csr_array, labels: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
    ) -> Self:
        """Hold out each third of a sample in turn. `sizes` counts the labels among all cells."""
        folds = np.argsort(np.lexsort([rng.random(len(labels)), labels])) % _N_FOLDS
        is_right = np.zeros(len(labels))
        for fold in np.unique(folds) if len(labels) > 1 else ():
            classifier = Classifier.fit(logged[folds != fold], labels[folds != fold], ("",) * len(sizes))
            logits = classifier.logits(logged[folds == fold][:, classifier.genes])
            is_right[folds == fold] = logits.argmax(axis=1) == labels[folds == fold]
        tested = np.bincount(labels, minlength=len(sizes))
        return cls(sizes, np.bincount(labels, is_right, len(sizes)) / np.maximum(tested, 1))
