"""All checks of some cells, in their order: droplets, then damage, then doublets among what is left."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from scvi_graph.preprocessing import Cells
from scvi_graph.quality._composition import Composition
from scvi_graph.quality._damage import find_damaged
from scvi_graph.quality._doublets import find_doublets
from scvi_graph.quality._droplets import find_droplets

_FEWEST_CELLS = 30


@dataclass(frozen=True)
class Marks:
    """What is wrong with each cell. A cell has at most one mark."""

    is_empty: np.ndarray
    is_low_quality: np.ndarray
    is_doublet: np.ndarray
    doublet_score: np.ndarray

    @classmethod
    def of_none(cls, n_cells: int) -> Self:
        """Find fault with no cell."""
        is_empty, is_low_quality, is_doublet = np.zeros((3, n_cells), dtype=bool)
        return cls(is_empty, is_low_quality, is_doublet, np.zeros(n_cells, dtype=np.float32))

    @property
    def flags(self) -> dict[str, np.ndarray]:
        """The three marks, by the names of their columns."""
        return {"is_empty": self.is_empty, "is_low_quality": self.is_low_quality, "is_doublet": self.is_doublet}

    @property
    def is_marked(self) -> np.ndarray:
        """Whether a cell has any mark."""
        return self.is_empty | self.is_low_quality | self.is_doublet

    def with_empty(self, is_empty: np.ndarray) -> Marks:
        """Mark further cells as empty, in place of any other mark."""
        others = self.is_low_quality & ~is_empty, self.is_doublet & ~is_empty
        return Marks(self.is_empty | is_empty, *others, self.doublet_score)


def mark_cells(cells: Cells) -> Marks:
    """Judge each barcode among those with the same covariates. The same cells always get the same marks."""
    marks, samples = Marks.of_none(len(cells)), _samples(cells.covariates)
    marks.is_empty[:] = find_droplets(cells.counts, samples)
    if len(rows := np.flatnonzero(~marks.is_empty)) < _FEWEST_CELLS:
        return marks
    # BLAS rounds differently on each number of threads, and the doublets' network magnifies that.
    with threadpool_limits(1, "blas"):
        found = Composition.of(cells.counts, rows, samples[rows], cells.is_mitochondrial)
        marks.is_low_quality[rows] = is_damaged = find_damaged(found, samples[rows])
        rows, points, totals = rows[~is_damaged], found.points[~is_damaged], found.totals[~is_damaged]
        marks.doublet_score[rows], marks.is_doublet[rows] = find_doublets(points, totals, samples[rows])
    return marks


def _samples(covariates: np.ndarray) -> np.ndarray:
    return pd.DataFrame(covariates).groupby(list(range(covariates.shape[1]))).ngroup().to_numpy()
