"""What the data themselves say about groups of cells. A network cannot have made it up."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from scvi_graph.utils.arrays import indicator, scale_rows
from scvi_graph.utils.neighbors import adjacency_of, nearest_neighbors

_N_NEIGHBORS = 15
_DEPTH_CAP = 2  # times the median
_PROTEIN_DEPTH = 2.0  # times the genes'
_ROOT_VARIANCE = 0.25  # of the square root of a Poisson count
_LEAST_SHARE = 5e-6


@dataclass(frozen=True)
class ClusteringData:
    """Some cells' counts, their place in the space of the graph, and their batches."""

    counts: sparse.csr_array
    points: np.ndarray
    batches: np.ndarray

    @cached_property
    def neighbors(self) -> np.ndarray:
        """Cells x neighbours, among these cells alone."""
        return nearest_neighbors(self.points, _N_NEIGHBORS)[1]

    @property
    def smoothed(self) -> np.ndarray:
        """The mean of each cell's neighbours."""
        return adjacency_of(self.neighbors, 1 / self.neighbors.shape[1]) @ self.points

    @cached_property
    def totals(self) -> np.ndarray:
        """Each cell's sum."""
        return np.maximum(self.counts @ np.ones(self.counts.shape[1], dtype=np.float32), 1e-12)


def joint_counts(genes: sparse.csr_array, proteins: sparse.csr_array | None) -> sparse.csr_array:
    """Put proteins beside genes, scaled so that neither drowns the other."""
    if proteins is None:
        return genes
    factors = _PROTEIN_DEPTH * genes.sum(axis=1) / np.maximum(proteins.sum(axis=1), 1)
    return sparse.hstack([genes, scale_rows(proteins, factors)], format="csr")


class Groups:
    """Groups of cells, summed so that any two can be compared or joined without reading a cell again.

    Attributes
    ----------
    sizes
        Cells in each group.
    links
        Groups x groups: edges of the neighbour graph between them, in either direction.
    """

    def __init__(self, labels: np.ndarray, data: ClusteringData):
        n_groups = labels.max() + 1
        weights = np.minimum(1, _DEPTH_CAP * np.median(data.totals) / data.totals)
        self._sums = (indicator(labels, n_groups, weights) @ data.counts).toarray()
        self._shares, self._noise = np.empty_like(self._sums), np.empty(n_groups, dtype=np.float32)
        self._roots = np.empty_like(self._sums)
        self._refresh(slice(None))
        self.sizes = np.bincount(labels).astype(float)
        pairs = labels[:, None] * n_groups + labels[data.neighbors]
        links = np.bincount(pairs.ravel(), minlength=n_groups**2).reshape(n_groups, n_groups)
        self.links = links + links.T

    def join(self, kept: int, absorbed: int) -> None:
        """Add one group to another."""
        for table in (self._sums, self.sizes, self.links, self.links.T):
            table[kept] += table[absorbed]
        self._refresh(slice(kept, kept + 1))

    def reduced_sizes(self, group: int, others: np.ndarray) -> np.ndarray:
        """Give n₁n₂ / (n₁ + n₂), which is about the smaller size."""
        return self.sizes[group] * self.sizes[others] / (self.sizes[group] + self.sizes[others])

    def compare(self, group: int, others: np.ndarray, caution: float) -> tuple[np.ndarray, np.ndarray]:
        """Give the squared Hellinger distance beyond Poisson noise, and a soft count of on/off genes.

        A gene counts as 1 if it is silent in one group and, in the other, well above `caution` times the noise.
        """
        noise = self._noise[others] + self._noise[group]
        gaps = self._roots[others]
        gaps -= self._roots[group]
        gaps *= gaps
        distances = np.maximum(gaps.sum(axis=1) - noise, 0)
        levels = self._shares[others]
        levels += self._shares[group]
        levels += (caution * noise / gaps.shape[1] + _LEAST_SHARE)[:, None]
        gaps /= levels
        # The floor keeps the fourth powers out of the subnormal numbers, which are slow.
        np.square(np.maximum(gaps, 1e-4, out=gaps), out=gaps)
        return distances, np.einsum("ij,ij->i", gaps, gaps)

    def _refresh(self, groups: slice) -> None:
        sums = self._sums[groups]
        depths = np.maximum(sums.sum(axis=1), 1e-12)
        self._shares[groups] = sums / depths[:, None]
        self._roots[groups] = np.sqrt(self._shares[groups])
        self._noise[groups] = np.minimum(sums, _ROOT_VARIANCE).sum(axis=1) / depths
