"""A tree of leaves, from which any number of clusters can be cut."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Hierarchy:
    """Leaves in the order of their dendrogram, so that every cluster is a run of consecutive leaves."""

    #: Between each leaf and the next: how distinct the two branches that meet there are.
    separations: np.ndarray
    #: Cells in each leaf.
    sizes: np.ndarray
    #: The level chosen.
    n_clusters: int

    def cut(self, n_clusters: int | None = None) -> np.ndarray:
        """Give each leaf's cluster at a level, numbered by falling size."""
        n_clusters = n_clusters or self.n_clusters
        starts = np.zeros(len(self.sizes), dtype=np.int64)
        starts[1 + self._boundaries()[: n_clusters - 1]] = 1
        runs = np.cumsum(starts)
        by_size = np.argsort(-np.bincount(runs, self.sizes), kind="stable")
        return np.argsort(by_size)[runs]

    def linkage(self) -> np.ndarray:
        """Give SciPy's linkage matrix over the chosen clusters."""
        nodes = self.cut()
        counts = [1] * self.n_clusters
        rows = []
        for boundary in self._boundaries()[: self.n_clusters - 1][::-1]:
            left, right = nodes[boundary], nodes[boundary + 1]
            nodes[(nodes == left) | (nodes == right)] = len(counts)
            counts.append(counts[left] + counts[right])
            rows.append([left, right, self.separations[boundary], counts[-1]])
        return np.array(rows, dtype=float).reshape(-1, 4)

    def levels(self) -> np.ndarray:
        """Give the separation of the two least distinct clusters, at 2, 3, … clusters."""
        return self.separations[self._boundaries()]

    def resized(self, sizes: np.ndarray) -> Self:
        """Give the leaves new sizes, and drop the empty ones."""
        kept = np.flatnonzero(sizes)
        separations = np.maximum.reduceat(self.separations[: kept[-1]], kept[:-1]) if len(kept) > 1 else np.empty(0)
        return type(self)(separations, sizes[kept], min(self.n_clusters, len(kept)))

    def _boundaries(self) -> np.ndarray:
        return np.argsort(-self.separations, kind="stable")
