from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Typicality:
    radii: np.ndarray

    @classmethod
    def measure(cls, *a):
        return cls(np.zeros(1))

    def novelty(self, embedded, *a):
        return np.zeros(len(embedded.latent)), np.zeros(len(embedded.latent), bool)
