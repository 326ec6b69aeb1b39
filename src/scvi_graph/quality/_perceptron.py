"""A small classifier in NumPy. Its steps are so short that torch's bookkeeping would take most of their time."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

_LEARNING_RATE, _MOMENTUM, _MEMORY = 0.01, 0.9, 0.99


@dataclass(frozen=True)
class Perceptron:
    """Linear layers with rectifiers between them."""

    #: Each layer's weights, with its biases as the last row.
    layers: list[np.ndarray]

    @classmethod
    def create(cls, widths: list[int], rng: np.random.Generator) -> Self:
        """Draw the first weights."""
        return cls([rng.uniform(-(a**-0.5), a**-0.5, (a + 1, b)).astype(np.float32) for a, b in pairwise(widths)])

    def states(self, features: np.ndarray) -> list[np.ndarray]:
        """Give each layer's input, then the logits."""
        found = [features]
        for layer in self.layers:
            state = found[-1] @ layer[:-1]
            state += layer[-1]
            found.append(state if layer is self.layers[-1] else np.maximum(state, 0, out=state))
        return found

    def gradients(self, features: np.ndarray, classes: np.ndarray) -> list[np.ndarray]:
        """Give each layer's gradient of the mean cross-entropy."""
        *inputs, logits = self.states(features)
        errors = special.softmax(logits.T.copy(), axis=0).T  # NumPy is slow along a short last axis.
        errors[np.arange(len(classes)), classes] -= 1
        found, weights = [], np.full(len(classes), 1 / len(classes), dtype=np.float32)
        for layer, state in zip(self.layers[::-1], inputs[::-1], strict=True):
            found.append(np.vstack([state.T @ errors * weights[0], weights @ errors]))
            if state is not features:
                errors = errors @ layer[:-1].T
                errors *= state > 0
        return found[::-1]

    def train(self, batches: Iterable[tuple[np.ndarray, np.ndarray]], n_steps: int) -> None:
        """Run Adam on batches of features and classes. The rate falls to zero over the second half."""
        moments = [np.zeros((2, *layer.shape), dtype=np.float32) for layer in self.layers]
        with threadpool_limits(1, "blas"):
            for step, batch in enumerate(batches, 1):
                rate = _LEARNING_RATE * min(1, 2 * (1 - (step - 1) / n_steps))
                rate *= (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step)
                for layer, gradient, (mean, square) in zip(self.layers, self.gradients(*batch), moments, strict=True):
                    mean += (1 - _MOMENTUM) * (gradient - mean)
                    square += (1 - _MEMORY) * (gradient**2 - square)
                    layer -= rate * mean / (np.sqrt(square) + 1e-8)
