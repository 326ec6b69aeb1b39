"""How unlike the training cells a cell is.

The embedding cannot tell: an encoder puts every cell somewhere among those it knows, and batch correction draws it
closer still. So a cell, averaged with its neighbours, is compared with the training cells gene by gene.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from scvi_graph.engine._calibration import QueryCalibration
from scvi_graph.graph import GraphData
from scvi_graph.preprocessing import Cells, Preprocessor, log_normalise, sparse_product
from scvi_graph.train import TrainingSet
from scvi_graph.utils.arrays import group_means, sample_of, scale_rows, unit_rows, with_values
from scvi_graph.utils.kmeans import small_groups
from scvi_graph.utils.parallel import map_pieces, slices

_MAX_PROFILES, _CELLS_PER_PROFILE = 96, 15
_PROFILE_SAMPLE = 20_000
_CALIBRATION_SAMPLE = 1000
_FEWEST_QUERY_CELLS, _QUERY_SAMPLE = 30, 2000
_WEIGHT_POWER = 3
_N_RANDOM_DIRECTIONS = 32
_CHUNK_CELLS = 20_000
_USUAL_QUANTILE, _BEYOND_USUAL = 0.95, 2.5
_BEYOND_BATCH = 2.5
_LEAST_MISMATCH, _UNLIKE_ANY = 1e-3, 0.25


@dataclass(frozen=True)
class NoveltyDetector:
    """Profiles of groups of training cells, and how well those cells match them."""

    #: Groups x genes: mean log-normalised expression.
    profiles: np.ndarray
    #: High for the genes that differ between groups and not within them.
    weights: np.ndarray
    #: The median mismatch of a training cell with its neighbours, and without (`pooled`, `alone`).
    pooled: float = 1.0
    alone: float = 1.0
    #: The median sum of squared neighbour weights, at which `pooled` holds. It is 1 for a cell alone.
    concentration: float = 0.0
    #: The novelty beyond which a cell is flagged.
    threshold: float = np.inf

    @classmethod
    def fit(
        cls,
        cells: Cells,
        graph: GraphData,
        training_set: TrainingSet,
        preprocessor: Preprocessor,
        rng: np.random.Generator,
    ) -> Self:
        """Average the training cells into profiles, and score a sample of those cells."""
        positions = sample_of(training_set.clustered, _PROFILE_SAMPLE, rng)
        rows, depth = training_set.cells[positions], preprocessor.scaler.depth
        groups = small_groups(graph.points[rows], _MAX_PROFILES, _CELLS_PER_PROFILE, rng)
        logged = log_normalise(training_set.counts[positions], graph.totals[rows], depth)
        profiles = group_means(logged, groups, groups.max() + 1)
        within = group_means(with_values(logged, logged.data**2), groups, len(profiles)) - profiles**2
        between = profiles.var(axis=0)
        explained = between / (between + np.maximum(within.mean(axis=0), 0) + 1e-4)
        detector = cls(profiles, (explained ** (_WEIGHT_POWER / 2) + 1e-4).astype(np.float32))

        rows = sample_of(rows, _CALIBRATION_SAMPLE, rng)
        averaging = _averaging(graph, rows)
        needed = np.union1d(rows, averaging.indices)
        basis, targets = detector._basis(np.ones(profiles.shape[1], dtype=bool))
        sketches = sparse_product(
            log_normalise(cells.take(needed, preprocessor.genes), graph.totals[needed], depth), basis
        )
        pooled = _mismatch(averaging[:, needed] @ sketches, targets)
        alone = _mismatch(sketches[np.searchsorted(needed, rows)], targets)
        concentrations = averaging.power(2).sum(axis=1)
        medians = (float(np.median(values)) for values in (pooled, alone, concentrations))
        detector = cls(detector.profiles, detector.weights, *medians)
        usual = float(np.quantile(pooled / detector._usual(concentrations), _USUAL_QUANTILE))
        return replace(detector, threshold=_BEYOND_USUAL * max(usual, 1))

    def score(self, cells: Cells, graph: GraphData, preprocessor: Preprocessor, is_new: np.ndarray) -> np.ndarray:
        """Give one minus the correlation with the best profile, over what that is for a typical training cell.

        Cells that are `is_new`, of batches that the reference lacks, are ranked after a calibration to their batches.
        """
        basis, targets = self._basis(cells.columns[preprocessor.genes] >= 0)
        totals = graph.totals

        def sketch(rows: slice, chunk: sparse.csr_array) -> tuple[np.ndarray]:
            counts = cells.select(chunk, preprocessor.genes)
            return (sparse_product(log_normalise(counts, totals[rows], preprocessor.scaler.depth), basis),)

        def views(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            averaging = _averaging(graph, rows)
            usual = self._usual(averaging.power(2).sum(axis=1))
            return unit_rows(averaging @ sketches), unit_rows(sketches[rows]), usual

        def mismatches_of(piece: slice) -> np.ndarray:
            pooled, alone, usual = views(np.arange(piece.start, piece.stop))
            mismatches, rows = _mismatch(pooled, targets), is_new[piece]
            if calibration is not None:
                mismatches[rows] = calibration.mismatch(pooled[rows], alone[rows])
            return mismatches / usual

        (sketches,) = cells.counts.collect(sketch, "Comparing cells")
        new = sample_of(np.flatnonzero(is_new & ~graph.is_excluded), _QUERY_SAMPLE, np.random.default_rng(0))
        calibration = QueryCalibration.fit(*views(new), targets) if len(new) >= _FEWEST_QUERY_CELLS else None
        return np.concatenate(list(map_pieces(mismatches_of, slices(len(cells), _CHUNK_CELLS), "Comparing cells")))

    def flags(self, novelty: np.ndarray, batches: np.ndarray) -> np.ndarray:
        """Flag the cells that stand out both from the training cells and from their own batch.

        Another protocol raises every cell's novelty. A cell that resembles no profile at all is flagged regardless.
        """
        lower_quartiles = pd.Series(novelty).groupby(batches).transform("quantile", 0.25).to_numpy()
        within_batch = np.minimum(_BEYOND_BATCH * lower_quartiles, _UNLIKE_ANY / max(self.pooled, _LEAST_MISMATCH))
        return novelty > np.maximum(self.threshold, within_batch)

    def _basis(self, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give a narrow map of the weighted, centred genes, and the profiles under it.

        It keeps the profiles' span exactly, and the length of the rest through a few random directions.
        """
        weights = self.weights[present]
        weighted = self.profiles[:, present] * weights
        span = np.linalg.qr((weighted - weighted.mean(axis=1, keepdims=True)).T).Q
        random = np.random.default_rng(0).standard_normal((len(present), _N_RANDOM_DIRECTIONS))[present]
        directions = np.hstack([span, (random - span @ (span.T @ random)) / np.sqrt(_N_RANDOM_DIRECTIONS)])
        basis = np.zeros((len(present), directions.shape[1]), dtype=np.float32)
        basis[present] = weights[:, None] * (directions - directions.mean(axis=0))
        return basis, unit_rows(self.profiles @ basis)

    def _usual(self, concentrations: np.ndarray) -> np.ndarray:
        """Give a training cell's mismatch, allowing for the noise that a cell with few neighbours keeps."""
        loneliness = np.clip((concentrations - self.concentration) / max(1 - self.concentration, 1e-6), 0, 1)
        return np.maximum(self.pooled + loneliness * (self.alone - self.pooled), _LEAST_MISMATCH)


def _averaging(graph: GraphData, rows: np.ndarray) -> sparse.csr_array:
    """Give rows x cells: the weights of each cell's neighbours, without the landmarks."""
    own = sparse.csr_array(
        (np.full(len(rows), 1e-6, dtype=np.float32), (np.arange(len(rows)), rows)), (len(rows), graph.n_cells)
    )
    weights = sparse.csr_array(graph.weights[rows][:, : graph.n_cells] + own)
    return scale_rows(weights, 1 / weights.sum(axis=1))


def _mismatch(sketches: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.maximum(1 - (unit_rows(sketches) @ targets.T).max(axis=1), 0)
