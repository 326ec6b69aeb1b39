"""A space of what cells are made of. It is linear, so a doublet lies between its two cells and needs no counts."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from scvi_graph.preprocessing import Counts, log_normalise, principal_components, rank_genes, sparse_product
from scvi_graph.utils.arrays import sample_of, scale_rows

_N_GENES, _N_COMPONENTS = 1000, 30
_RANKING_SAMPLE, _FITTING_SAMPLE = 1000, 3000


@dataclass(frozen=True)
class Composition:
    """What some cells hold. Mitochondrial genes are counted apart, or damaged cells would be a kind of their own."""

    counts: Counts
    rows: np.ndarray
    #: The genes that vary most.
    genes: np.ndarray
    #: Cells x components of those genes' shares, centred.
    points: np.ndarray
    #: Each cell's counts of the other genes than mitochondrial ones, of those, and its number of detected genes.
    totals: np.ndarray
    mitochondrial: np.ndarray
    n_genes: np.ndarray

    @classmethod
    def of(cls, counts: Counts, rows: np.ndarray, samples: np.ndarray, is_mitochondrial: np.ndarray | np.bool) -> Self:
        """Describe the cells in sorted `rows`, which all have counts."""
        is_mitochondrial = np.broadcast_to(is_mitochondrial & ~is_mitochondrial.all(), counts.shape[1])
        rng = np.random.default_rng(0)
        fitted = sample_of(np.arange(len(rows)), _FITTING_SAMPLE, rng)
        genes, loadings = _fit(counts.take(rows[fitted]), samples[fitted], is_mitochondrial, rng)
        table = np.zeros((counts.shape[1], _N_COMPONENTS + 2), dtype=np.float32)
        table[genes, 2:], table[:, 0], table[:, 1] = loadings, ~is_mitochondrial, is_mitochondrial

        def measure(piece: slice, chunk: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
            wanted = rows[slice(*np.searchsorted(rows, [piece.start, piece.stop]))] - piece.start
            return sparse_product(chunk, table)[wanted], chunk.count_nonzero(axis=1)[wanted]

        sums, n_genes = map(np.concatenate, zip(*counts.map(measure, "Checking cells"), strict=True))
        totals = np.maximum(sums[:, 0], 1)
        points = sums[:, 2:] / totals[:, None]
        points -= points.mean(axis=0)
        spread = np.abs(points[fitted])
        points /= 3 * np.median(spread[spread > 0]) if spread.any() else 1
        return cls(counts, rows, genes, points, totals, sums[:, 1].copy(), n_genes)

    def take(self, cells: np.ndarray) -> sparse.csr_array:
        """Read some cells' counts of `genes`."""
        return self.counts.take(self.rows[cells], self.genes)


def _fit(
    counts: sparse.csr_array, samples: np.ndarray, is_mitochondrial: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Give the genes that vary most, and the loadings of their shares."""
    depths = np.maximum(counts @ (~is_mitochondrial).astype(np.float32), 1)
    ranked = sample_of(np.arange(len(depths)), _RANKING_SAMPLE, rng)
    order = rank_genes(counts[ranked], depths[ranked], samples[ranked], "deviance")
    genes = order[~is_mitochondrial[order]][:_N_GENES]
    counts = counts[:, genes]
    # Components are found among logarithms, where no gene dominates. Each share then gets its logarithm's spread.
    logged = log_normalise(counts, depths, float(np.median(depths)))
    root_spreads = np.sqrt(_spreads(logged))
    centred = logged.toarray()
    centred -= centred.mean(axis=0)
    centred /= root_spreads
    loadings = principal_components(centred, _N_COMPONENTS, 1, rng)[1]
    return genes, loadings * (root_spreads / _spreads(scale_rows(counts, 1 / depths)))[:, None]


def _spreads(values: sparse.csr_array) -> np.ndarray:
    """Give each column's standard deviation, or one that leaves a constant column without weight."""
    data = values.data.astype(float)
    means, squares = (np.bincount(values.indices, part, values.shape[1]) / values.shape[0] for part in (data, data**2))
    variances = squares - means**2
    return np.sqrt(np.where(variances > 1e-6 * means**2, variances, 1e6)).astype(np.float32)
