"""The cells whose counts training reads."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from scvi_graph.graph import GraphData
from scvi_graph.preprocessing import Cells, Preprocessor, log_normalise
from scvi_graph.utils.arrays import sample_of

MAX_TRAINING_ENTRIES = 100_000_000  # non-zero counts
_FEWEST_CELLS = 15_000
_VALIDATION_SAMPLE = 2048
_DEPTH_CAP = 2  # times the median


@dataclass(frozen=True)
class Modality:
    """Counts, with what a likelihood needs besides."""

    counts: sparse.csr_array
    size_factors: np.ndarray
    #: Multiplies each cell's counts.
    weights: np.ndarray

    @property
    def means(self) -> np.ndarray:
        """Each gene's mean count at a size factor of one."""
        return (1 / self.size_factors) @ self.counts / len(self.weights)


@dataclass(frozen=True)
class TrainingSet:
    """As many cells as the steps will visit, within a budget of memory. All cells still take part as neighbours."""

    #: Their rows in the data. The other attributes are in this order.
    cells: np.ndarray
    #: Positions in the training set (`training`, `validation`).
    training: np.ndarray
    validation: np.ndarray
    #: The training positions that are partitioned and self-trained.
    clustered: np.ndarray
    counts: sparse.csr_array
    genes: Modality
    proteins: Modality | None

    @classmethod
    def draw(
        cls,
        data: Cells,
        graph: GraphData,
        preprocessor: Preprocessor,
        likelihood: str,
        split: list[np.ndarray],
        clustered: np.ndarray,
        n_visited: int,
        rng: np.random.Generator,
    ) -> Self:
        """Take the `clustered` rows and a sample of the other training and validation rows, and read their counts."""
        n_affordable = max(int(MAX_TRAINING_ENTRIES / preprocessor.entries_per_cell), _FEWEST_CELLS)
        n_others = max(min(n_visited, n_affordable) - len(clustered), 0)
        training = np.union1d(
            clustered, sample_of(np.setdiff1d(split[0], clustered, assume_unique=True), n_others, rng)
        )
        validation = sample_of(split[1], _VALIDATION_SAMPLE, rng)
        cells = np.union1d(training, validation)
        counts = data.take(None if len(cells) == len(data) else cells, preprocessor.genes)
        training, validation = np.searchsorted(cells, training), np.searchsorted(cells, validation)
        proteins = None
        if data.proteins is not None:
            totals = np.maximum(data.proteins[cells].sum(axis=1), 1)
            proteins = Modality(data.proteins[cells], totals / np.median(totals), np.ones_like(totals))
        genes = _genes(counts, graph.totals[cells], preprocessor.scaler.depth, likelihood)
        return cls(cells, training, validation, np.searchsorted(cells, clustered), counts, genes, proteins)


def _genes(counts: sparse.csr_array, totals: np.ndarray, depth: float, likelihood: str) -> Modality:
    weights = np.ones_like(totals)
    if likelihood == "log_multinomial":
        counts = log_normalise(counts, totals, depth)
    elif likelihood == "multinomial":
        # A loss for each count, whatever the protocol's depth, that the deepest cells cannot dominate.
        modelled = counts @ np.ones(counts.shape[1], dtype=np.float32)
        capped = np.minimum(modelled, _DEPTH_CAP * np.median(modelled))
        weights = capped / modelled * counts.shape[1] / capped.mean()
    return Modality(counts, totals / np.float32(depth), weights)
