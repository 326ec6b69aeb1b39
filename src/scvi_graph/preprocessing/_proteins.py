"""Antibody counts as a few components."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

N_PROTEIN_PCS = 10


@dataclass(frozen=True)
class ProteinProjection:
    """Principal components of centred log ratios, scaled to a root mean square length of one."""

    means: np.ndarray
    components: np.ndarray

    @classmethod
    def fit(cls, counts: sparse.csr_array) -> Self:
        """Find the components."""
        ratios = centred_log_ratios(counts)
        means = ratios.mean(axis=0)
        centred = (ratios - means).astype(np.float64)
        variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
        found = directions[:, ::-1][:, :N_PROTEIN_PCS] / np.sqrt(max(variances[-N_PROTEIN_PCS:].sum(), 1e-6))
        return cls(means, np.pad(found, [(0, 0), (0, N_PROTEIN_PCS - found.shape[1])]).astype(np.float32))

    def transform(self, counts: sparse.csr_array) -> np.ndarray:
        """Give cells x components. A cell whose proteins were not measured lies at the centre."""
        measured = counts.sum(axis=1) > 0
        return (centred_log_ratios(counts) - self.means) @ self.components * measured[:, None]


def centred_log_ratios(counts: sparse.csr_array) -> np.ndarray:
    """Give each cell's log counts less their mean."""
    logged = np.log1p(counts.toarray())
    return logged - logged.mean(axis=1, keepdims=True)
