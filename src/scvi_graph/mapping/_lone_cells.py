"""How surprising one cell's counts are beside a profile. Its zeros say little, so only raised genes count."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scvi_graph.mapping._matching import LEAST_VARIANCE, SURPRISE
from scvi_graph.utils.sparse_rows import compiled

_CELL_VARIANCE = 0.5  # of the logarithm of a gene's rate, among the cells of one profile


@dataclass(frozen=True)
class Expectation:
    """What the cells of some batches should express, in logarithms."""

    #: Profiles x genes.
    values: np.ndarray
    #: Batches x genes: what each adds, and the variance of what it may add besides.
    shifts: np.ndarray
    doubts: np.ndarray
    pseudocount: float

    def surprises(
        self, counts: sparse.csr_array, scales: np.ndarray, profiles: np.ndarray, batches: np.ndarray, bars: np.ndarray
    ) -> np.ndarray:
        """Judge each cell beside its profile, or if the surprise exceeds its bar, beside the one that suits it best."""
        found = np.empty(len(scales), dtype=np.float32)
        entries = counts.indptr.astype(np.int64), counts.indices.astype(np.int32, copy=False), counts.data
        room = np.empty((3, counts.shape[1]), dtype=np.float32), np.empty(counts.shape[1], dtype=np.int32)
        tables = self.values, self.shifts, self.doubts + np.float32(LEAST_VARIANCE + _CELL_VARIANCE)
        _fill(*entries, scales.astype(float), profiles, batches, bars, *tables, self.pseudocount, *room, found)
        return found


@compiled
def _fill(
    starts: np.ndarray,
    columns: np.ndarray,
    counts: np.ndarray,
    scales: np.ndarray,
    profiles: np.ndarray,
    batches: np.ndarray,
    bars: np.ndarray,
    values: np.ndarray,
    shifts: np.ndarray,
    variances: np.ndarray,
    pseudocount: float,
    terms: np.ndarray,
    genes: np.ndarray,
    found: np.ndarray,
) -> None:
    floor = np.log(pseudocount)
    for cell in range(len(found)):
        batch, n_genes = batches[cell], 0
        for entry in range(starts[cell], starts[cell + 1]):
            if counts[entry] >= 2:  # One count of any gene may be stray.
                genes[n_genes] = gene = columns[entry]
                terms[0, n_genes] = np.log((counts[entry] - 1) * scales[cell] + pseudocount)
                terms[1, n_genes] = shifts[batch, gene]
                terms[2, n_genes] = 1 / (variances[batch, gene] + 2 / counts[entry])
                n_genes += 1
        best = np.inf
        for step in range(len(values)):
            expected, total = values[(profiles[cell] + step) % len(values)], 0.0
            for place in range(n_genes):
                excess = max(terms[0, place] - max(expected[genes[place]] + terms[1, place], floor), 0)
                total += max(excess * excess * terms[2, place] - SURPRISE, 0)
                if total > best:
                    break
            best = min(best, total)
            if best <= bars[cell]:
                break
        found[cell] = best
