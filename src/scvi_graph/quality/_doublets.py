"""Doublets, found by a small network that tells the cells from simulated pairs of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from scvi_graph.quality._perceptron import Perceptron
from scvi_graph.utils.arrays import group_rows, sample_of
from scvi_graph.utils.neighbors import closest
from scvi_graph.utils.parallel import slices

_FEWEST_CELLS = 100
_TRAINING_SAMPLE, _NEIGHBOR_SAMPLE = 10_000, 4000
_PAIRS_PER_CELL, _FEWEST_PAIRS = 4, 5000
#: A pair is distinct if it lies this share of a neighbour's squared distance away from both of its cells.
_DISTINCT, _N_NEIGHBORS = 0.4, 10
_CELLS_PER_STEP, _FEWEST_STEPS, _MOST_STEPS = 16, 140, 400
_HALF_BATCH, _N_HIDDEN, _JITTER, _JITTER_ROWS = 128, 64, 0.2, 2000
_DEPTH_WEIGHT = 2
#: How many times denser than the cells the pairs must lie around a suspect, and around a doublet. A type's own cells
#: keep these odds low, even where it lies between two others.
_SUSPECT_ODDS, _LEAST_ODDS = 3, 6
_N_RATE_ITERATIONS = 30
_CHUNK_CELLS = 50_000
_OBSERVED, _PLAIN_PAIR, _DISTINCT_PAIR = range(3)


def find_doublets(points: np.ndarray, totals: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each cell's score from 0 to 1, and the mask of the cells that are pairs of two different kinds."""
    is_doublet = np.zeros(len(points), dtype=bool)
    if len(points) < _FEWEST_CELLS:
        return np.zeros(len(points), dtype=np.float32), is_doublet
    rng, points = np.random.default_rng(0), _without_noise(points)
    depths = totals / pd.Series(totals).groupby(samples).transform("median").to_numpy()
    cells, rows = _features(points, depths), sample_of(np.arange(len(points)), _TRAINING_SAMPLE, rng)
    places = cells[rows, :-1]
    reach = closest(places[sample_of(np.arange(len(rows)), _NEIGHBOR_SAMPLE, rng)], places, _N_NEIGHBORS)[0][:, -1]
    network = Perceptron.create([cells.shape[1], _N_HIDDEN, _N_HIDDEN, 3], rng)
    _train(network, cells[rows], _Pairs.draw(points[rows], depths[rows], samples[rows], reach, rng), rng)
    # The real doublets were taken for cells, which blunts their scores. A second round is without the suspects.
    is_kept = _log_odds(network, cells[rows])[:, 1] < np.log(_SUSPECT_ODDS)
    rows, reach = rows[is_kept], reach[is_kept]
    pairs = _Pairs.draw(points[rows], depths[rows], samples[rows], reach, rng)
    _train(network, cells[rows], pairs, rng)
    odds = _log_odds(network, cells)
    if np.count_nonzero(pairs.is_distinct) >= _FEWEST_CELLS:
        ratios = odds[:, 1] - np.log(pairs.is_distinct.mean())
        for _, members in group_rows(samples):
            is_doublet[members] = doublet_probabilities(ratios[members]) > 0.5
    return special.expit(np.logaddexp(*odds.T)), is_doublet & (odds[:, 1] > np.log(_LEAST_ODDS))


def doublet_probabilities(log_ratios: np.ndarray) -> np.ndarray:
    """Turn one sample's log likelihood ratios into probabilities, under its likeliest rate of doublets (by EM)."""
    found = special.expit(log_ratios)
    for _ in range(_N_RATE_ITERATIONS):
        found = special.expit(log_ratios + special.logit(found.mean()))
    return found


@dataclass(frozen=True)
class _Pairs:
    features: np.ndarray
    #: Whether it is unlike both of its cells. Two cells of a kind are not, nor is a large cell with a small one.
    is_distinct: np.ndarray

    @classmethod
    def draw(
        cls, points: np.ndarray, depths: np.ndarray, samples: np.ndarray, reach: np.ndarray, rng: np.random.Generator
    ) -> Self:
        """Pair random cells of one sample. `reach` is each cell's squared distance from a neighbour."""
        n_rounds = max(_PAIRS_PER_CELL, _FEWEST_PAIRS // len(points))
        firsts = [np.tile(rows, n_rounds) for _, rows in group_rows(samples)]
        both = np.array([np.concatenate(firsts), np.concatenate([rng.permutation(rows) for rows in firsts])])
        summed = depths[both].sum(axis=0)
        features = _features((points * depths[:, None])[both].sum(axis=0) / summed[:, None], summed)
        apart = np.square(features[:, :-1] - np.arcsinh(points)[both]).sum(axis=2)
        return cls(features, (apart > _DISTINCT * reach[both]).all(axis=0))


def _without_noise(points: np.ndarray) -> np.ndarray:
    """Take the weakest component's variance from all. By their noise, the network would learn doublets as cells."""
    variances = points.var(axis=0) + 1e-12
    return points * np.sqrt(1 - variances.min() / variances)


def _features(points: np.ndarray, depths: np.ndarray) -> np.ndarray:
    return np.column_stack([np.arcsinh(points), _DEPTH_WEIGHT * np.log(depths)]).astype(np.float32, copy=False)


def _train(network: Perceptron, cells: np.ndarray, pairs: _Pairs, rng: np.random.Generator) -> None:
    features = np.vstack([cells, pairs.features])
    classes = np.append(np.full(len(cells), _OBSERVED), np.where(pairs.is_distinct, _DISTINCT_PAIR, _PLAIN_PAIR))
    n_steps = int(np.clip(len(cells) // _CELLS_PER_STEP, _FEWEST_STEPS, _MOST_STEPS))
    drawn = rng.integers([0, len(cells)], [len(cells), len(features)], (n_steps, _HALF_BATCH, 2)).reshape(n_steps, -1)
    # Without jitter, the network would learn the real doublets by heart, as cells.
    jitter = _JITTER * rng.standard_normal((_JITTER_ROWS + 2 * _HALF_BATCH, features.shape[1]), dtype=np.float32)
    batches = ((features[rows] + jitter[rng.integers(_JITTER_ROWS) :][: len(rows)], classes[rows]) for rows in drawn)
    network.train(batches, n_steps)


def _log_odds(network: Perceptron, features: np.ndarray) -> np.ndarray:
    """Give rows x 2: the log odds of a plain pair, and of a distinct one, against an observed cell."""
    logits = np.vstack([network.states(features[rows])[-1] for rows in slices(len(features), _CHUNK_CELLS)])
    return logits[:, [_PLAIN_PAIR, _DISTINCT_PAIR]] - logits[:, [_OBSERVED]]
