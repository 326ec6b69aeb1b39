"""The cells on which the tree is grown and the preprocessing is fitted."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from scvi_graph.preprocessing._cells import Cells
from scvi_graph.preprocessing._scaling import log_normalise
from scvi_graph.utils.arrays import consecutive, sample_of, scale_rows

_MOST_CELLS, _USUAL_CELLS, _FEWEST_CELLS = 50_000, 30_000, 15_000
_SHARE = 0.15  # Larger sets are gathered to find rarer types.
_MOST_ENTRIES = 45_000_000  # non-zero counts
_LARGEST_DEPTH = 10_000.0  # Beyond, the logarithm magnifies the gap between one read and none.
# A gene such as haemoglobin or insulin would make every other gene of its cells look weak.
_DOMINANT_SHARE, _DOMINATED_CELLS, _DOMINANT_WEIGHT = 0.3, 0.01, 0.01
_CELLS_INSPECTED = 2000


@dataclass(frozen=True)
class Sample:
    """Distinct, usable cells: all of a small set, and a random part of a large one."""

    #: Their rows in the data, and the positions of the genes that may be used.
    rows: np.ndarray
    genes: np.ndarray
    #: Cells x those genes, log-normalised to `depth`.
    logged: sparse.csr_array
    depth: float
    #: How much each of all genes counts toward a cell's total, and its share of the totals.
    depth_weights: np.ndarray
    gene_shares: np.ndarray
    totals: np.ndarray
    #: One number for each combination of the batch and the other categorical covariates.
    batches: np.ndarray
    continuous: np.ndarray
    proteins: sparse.csr_array | None

    @classmethod
    def draw(cls, cells: Cells, genes: np.ndarray | None, rng: np.random.Generator) -> Self:
        """Read as many cells as a budget of memory allows."""
        n_affordable = _MOST_ENTRIES * len(cells.usable) // max(cells.n_usable_entries, 1)
        n_wanted = int(np.clip(_SHARE * len(cells.usable), _USUAL_CELLS, _MOST_CELLS))
        rows = sample_of(cells.usable, np.clip(n_affordable, _FEWEST_CELLS, n_wanted), rng)
        everything = np.arange(len(cells.columns))
        counts = cells.take(None if len(rows) == len(cells) else rows, everything)
        proteins = None if cells.proteins is None else cells.proteins[rows]
        batches = consecutive(np.unique(cells.covariates[rows], axis=0, return_inverse=True)[1])
        weights = _depth_weights(counts[sample_of(np.arange(len(rows)), _CELLS_INSPECTED, rng)])
        totals = counts @ weights
        shares = weights * ((1 / np.maximum(totals, 1e-6)) @ counts)
        if genes is not None:
            counts = counts[:, genes]
        # A copy of a cell is no further evidence, but would pass for it.
        probes = [part @ rng.random(part.shape[1], dtype=np.float32) for part in (counts, proteins) if part is not None]
        kept = np.sort(np.unique(np.column_stack([*probes, totals]), axis=0, return_index=True)[1])
        kept = kept[probes[0][kept] > 0]
        counts, totals = counts if len(kept) == len(rows) else counts[kept], totals[kept]
        depth = min(float(np.median(totals)), _LARGEST_DEPTH) if len(kept) else 1.0
        return cls(
            rows=rows[kept],
            genes=everything if genes is None else genes,
            logged=log_normalise(counts, totals, depth),
            depth=depth,
            depth_weights=weights,
            gene_shares=shares / shares.sum(),
            totals=totals,
            batches=consecutive(batches[kept]),
            continuous=cells.continuous[rows[kept]],
            proteins=None if proteins is None else proteins[kept],
        )

    def __len__(self) -> int:
        return len(self.rows)


def _depth_weights(counts: sparse.csr_array) -> np.ndarray:
    shares = scale_rows(counts, 1 / np.maximum(counts.sum(axis=1), 1e-6))
    n_dominated = np.bincount(shares.indices[shares.data > _DOMINANT_SHARE], minlength=counts.shape[1])
    return np.where(n_dominated > _DOMINATED_CELLS * counts.shape[0] + 1, _DOMINANT_WEIGHT, 1).astype(np.float32)
