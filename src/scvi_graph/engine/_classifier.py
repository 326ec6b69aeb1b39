"""The reference's own labels, learnt from the finished model."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression

from scvi_graph.utils.arrays import unit_rows


@dataclass(frozen=True)
class Classifier:
    """A multinomial logistic regression on the corrected components."""

    names: tuple[str, ...]
    weights: np.ndarray
    intercepts: np.ndarray

    @classmethod
    def fit(cls, components: np.ndarray, labels: np.ndarray, names: tuple[str, ...]) -> Self:
        """Learn from the cells whose label is not -1."""
        weights, intercepts = np.zeros((len(names), components.shape[1])), np.zeros(len(names))
        if len(names) > 1:
            found = LogisticRegression(alpha=0.1, max_iter=500).fit(
                unit_rows(components[labels >= 0]), labels[labels >= 0]
            )
            weights[-len(found.coef_) :], intercepts[-len(found.coef_) :] = found.coef_, found.intercept_
        return cls(names, weights.T.astype(np.float32), intercepts.astype(np.float32))

    def probabilities(self, components: np.ndarray) -> np.ndarray:
        """Give cells x labels."""
        return special.softmax(unit_rows(components) @ self.weights + self.intercepts, axis=1)
