"""Doublets, found by a small network that tells the cells from simulated pairs of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from scvi_graph.quality._perceptron import Perceptron
from scvi_graph.utils.arrays import group_rows, sample_of
from scvi_graph.utils.neighbors import nearest_neighbors
from scvi_graph.utils.parallel import slices

_FEWEST_CELLS = 100
_TRAINING_SAMPLE = 10_000
_PAIRS_PER_CELL, _FEWEST_PAIRS = 4, 5000
_N_NEIGHBORS = 10
_UNLIKE = 4  # times the squared distance of a neighbour
_CELLS_PER_STEP, _FEWEST_STEPS, _MOST_STEPS = 8, 80, 600
_HALF_BATCH, _N_HIDDEN, _JITTER, _JITTER_ROWS = 128, 64, 0.2, 2000
_DEPTH_WEIGHT = 2
_CLEAREST = 0.4
_CHUNK_CELLS = 50_000
OBSERVED, ALIKE, UNLIKE = range(3)


def find_doublets(points: np.ndarray, totals: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each cell's score from 0 to 1, and the mask of the cells that are pairs of two different kinds."""
    scores, is_doublet = np.zeros(len(points), dtype=np.float32), np.zeros(len(points), dtype=bool)
    if len(points) < _FEWEST_CELLS:
        return scores, is_doublet
    rng = np.random.default_rng(0)
    depths = totals / pd.Series(totals).groupby(samples).transform("median").to_numpy()
    rows = sample_of(np.arange(len(points)), _TRAINING_SAMPLE, rng)
    cells, pairs = _features(points, depths), _Pairs.draw(points[rows], depths[rows], samples[rows], rng)
    network = _train(cells[rows], pairs, rng)
    of_cells, of_pairs = _log_odds(network, cells), _log_odds(network, pairs.features[pairs.is_unlike])
    scores = (1 - np.exp(-np.logaddexp(0, np.logaddexp(*of_cells.T)))).astype(np.float32)
    if len(of_pairs) >= _FEWEST_CELLS:
        for _, members in group_rows(samples):
            is_doublet[members] = call_doublets(of_cells[members, 1], of_pairs[:, 1])
    return scores, is_doublet


def call_doublets(of_cells: np.ndarray, of_pairs: np.ndarray) -> np.ndarray:
    """Mark the cells above the score at which the fewest mistakes are expected."""
    of_pairs, descending = np.sort(of_pairs), np.sort(of_cells)[::-1]
    n_doublets = (of_cells >= np.quantile(of_pairs, 1 - _CLEAREST)).sum() / _CLEAREST
    n_caught = n_doublets * (1 - np.searchsorted(of_pairs, descending) / len(of_pairs))
    gains = 2 * n_caught - np.arange(1, len(of_cells) + 1)
    return (of_cells >= descending[gains.argmax()]) & (gains.max() > 0)


@dataclass(frozen=True)
class _Pairs:
    features: np.ndarray
    #: Whether its cells are far further apart than neighbours are.
    is_unlike: np.ndarray

    @classmethod
    def draw(cls, points: np.ndarray, depths: np.ndarray, samples: np.ndarray, rng: np.random.Generator) -> Self:
        """Pair random cells of one sample."""
        n_rounds = max(_PAIRS_PER_CELL, _FEWEST_PAIRS // len(points))
        firsts = [np.tile(rows, n_rounds) for _, rows in group_rows(samples)]
        first, second = np.concatenate(firsts), np.concatenate([rng.permutation(rows) for rows in firsts])
        summed = depths[first] + depths[second]
        mixed = (points[first] * depths[first, None] + points[second] * depths[second, None]) / summed[:, None]
        places = np.arcsinh(points)
        reach = nearest_neighbors(places, _N_NEIGHBORS)[0][:, -1]
        apart = np.square(places[first] - places[second]).sum(axis=1)
        return cls(_features(mixed, summed), apart > _UNLIKE * (reach[first] + reach[second]) / 2)


def _features(points: np.ndarray, depths: np.ndarray) -> np.ndarray:
    return np.column_stack([np.arcsinh(points), _DEPTH_WEIGHT * np.log(depths)]).astype(np.float32)


def _train(cells: np.ndarray, pairs: _Pairs, rng: np.random.Generator) -> Perceptron:
    features = np.vstack([cells, pairs.features])
    classes = np.append(np.full(len(cells), OBSERVED), np.where(pairs.is_unlike, UNLIKE, ALIKE))
    # Without jitter, the network would learn the real doublets by heart, as cells.
    jitter = _JITTER * rng.standard_normal((_JITTER_ROWS + 2 * _HALF_BATCH, features.shape[1]), dtype=np.float32)

    def draw() -> tuple[np.ndarray, np.ndarray]:
        rows = np.append(
            rng.integers(len(cells), size=_HALF_BATCH), rng.integers(len(cells), len(features), _HALF_BATCH)
        )
        return features[rows] + jitter[rng.integers(_JITTER_ROWS) :][: len(rows)], classes[rows]

    network = Perceptron.create([features.shape[1], _N_HIDDEN, _N_HIDDEN, 3], rng)
    network.train(draw, int(np.clip(len(cells) // _CELLS_PER_STEP, _FEWEST_STEPS, _MOST_STEPS)))
    return network


def _log_odds(network: Perceptron, features: np.ndarray) -> np.ndarray:
    """Give rows x 2: the log odds of a pair of like cells, and of unlike ones, against an observed cell."""
    logits = np.vstack(
        [network.states(features[rows])[-1] for rows in slices(len(features), _CHUNK_CELLS) or [slice(0)]]
    )
    return logits[:, [ALIKE, UNLIKE]] - logits[:, [OBSERVED]]
