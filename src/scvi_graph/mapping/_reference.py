"""What a saved model remembers of its cells' expression."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from scvi_graph.preprocessing import Moments, Sample
from scvi_graph.utils.arrays import group_means, group_rows, unit_rows
from scvi_graph.utils.kmeans import small_groups

_USUAL_PROFILES, _CELLS_PER_PROFILE = 96, 15
_MOST_GENES = 10_000


@dataclass(frozen=True)
class Reference:
    """The *profiles*: averages of ten or more similar training cells."""

    #: In half precision, and of the `expressed` genes alone, to keep the file small.
    stored: Moments
    expressed: np.ndarray
    #: For each of all genes, whether the profiles tell of it. One that is known and not expressed is silent.
    is_known: np.ndarray
    #: Profiles x corrected components.
    centres: np.ndarray

    @classmethod
    def fit(
        cls, sample: Sample, groups: np.ndarray, components: np.ndarray, n_genes: int, rng: np.random.Generator
    ) -> Self:
        """Cut each group of the tree into profiles, so that the rarest type has one of its own."""
        points, profiles = unit_rows(components), np.full(len(sample), -1)
        for _, rows in group_rows(groups):
            most = -(-_USUAL_PROFILES * len(rows) // len(sample))
            profiles[rows] = profiles.max() + 1 + small_groups(points[rows], most, _CELLS_PER_PROFILE, rng)
        moments = Moments.of(sample.logged, profiles)
        kept = np.sort(np.argsort(-moments.means.max(axis=0), kind="stable")[:_MOST_GENES])
        means, variances = (part[:, kept].astype(np.float16) for part in (moments.means, moments.variances))
        is_known, centres = np.isin(np.arange(n_genes), sample.genes), group_means(points, profiles, len(means))
        return cls(Moments(means, variances, moments.sizes), sample.genes[kept], is_known, centres)

    def profiles(self, genes: np.ndarray) -> Moments:
        """Give the profiles of some genes."""
        found = np.zeros((2, len(self.centres), len(self.is_known)), dtype=np.float32)
        found[..., self.expressed] = self.stored.means, self.stored.variances
        means, variances = found.take(genes, axis=2)
        return Moments(means, variances, self.stored.sizes)
