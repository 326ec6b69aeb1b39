"""Cells that lost their RNA, judged against the cells of their sample that they most resemble."""

import numpy as np
from scipy import stats

from scvi_graph.quality._composition import Composition
from scvi_graph.utils.arrays import group_rows, sample_of, unit_rows
from scvi_graph.utils.neighbors import closest
from scvi_graph.utils.parallel import progress, slices

_N_PEERS = 9
_FEWEST_CELLS = 30
_FIRST_LOOK, _SECOND_LOOK = 500, 20_000  # cells among which peers are sought
_N_DEVIATIONS = 3.5
#: A damaged cell has this many times fewer counts and genes than its peers, or higher odds of a mitochondrial count.
_LEAST_FOLDS = np.array([4, 2, 4])
_LEAST_MITOCHONDRIAL_SHARE = 0.1
#: A cell of another kind is this many times as far from its peers as they are from each other, or as the least.
_FOREIGN, _LEAST_DISTANCE = 4, 0.1
_CHUNK_CELLS = 500


def find_damaged(cells: Composition, samples: np.ndarray) -> np.ndarray:
    """Give the mask of the cells with far fewer counts and genes than their peers, or far more mitochondrial counts."""
    rng, is_damaged = np.random.default_rng(0), np.zeros(len(samples), dtype=bool)
    directions, odds = unit_rows(np.arcsinh(cells.points)), (cells.mitochondrial + 1) / (cells.totals + 1)
    signs = np.log(np.column_stack([1 / cells.totals, 1 / cells.n_genes, odds]))
    is_rich = cells.mitochondrial > _LEAST_MITOCHONDRIAL_SHARE * (cells.mitochondrial + cells.totals)

    def compare(rows: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        peers = among[closest(directions[among], directions[rows], _N_PEERS + 1)[1]]
        peers = np.where(peers[:, :-1] == rows[:, None], peers[:, -1:], peers[:, :-1])
        return peers, signs[rows] - np.median(signs[peers], axis=1)

    def stand_out(rows: np.ndarray, excess: np.ndarray, limits: np.ndarray) -> np.ndarray:
        few_counts, few_genes, many_mitochondrial = (excess > limits).T
        return (few_counts & few_genes) | (many_mitochondrial & is_rich[rows])

    suspects, their_peers = [np.empty(0, dtype=int)], [np.empty((0, _N_PEERS), dtype=int)]
    for _, members in progress(group_rows(samples), "Finding damaged cells"):
        if len(members) < _FEWEST_CELLS:
            continue
        excess = compare(members, sample_of(members, _FIRST_LOOK, rng))[1]
        limits = np.maximum(_N_DEVIATIONS * stats.median_abs_deviation(excess, scale="normal"), np.log(_LEAST_FOLDS))
        rows = members[stand_out(members, excess, limits)]
        peers, excess = compare(rows, sample_of(members, _SECOND_LOOK, rng))  # Those of a rare kind were missed.
        is_suspect = stand_out(rows, excess, limits)
        suspects.append(rows[is_suspect])
        their_peers.append(peers[is_suspect])
    rows, peers = np.concatenate(suspects), np.concatenate(their_peers)
    if len(rows):
        needed, places = np.unique(np.column_stack([rows, peers]), return_inverse=True)
        counts = cells.take(needed)
        for piece in slices(len(rows), _CHUNK_CELLS):
            groups = counts[places[piece].ravel()].toarray().reshape(*places[piece].shape, -1)
            is_damaged[rows[piece]] = resembles(groups[:, 0], groups[:, 1:])
    return is_damaged


def resembles(cells: np.ndarray, peers: np.ndarray) -> np.ndarray:
    """Tell whether each cell's genes are in its peers' proportions. Three platelets among T cells are not damaged.

    `cells` is cells x genes, and `peers` cells x peers x genes. The yardstick is how far each peer is from the others.
    """
    pooled = peers.sum(axis=1)
    usual = np.median(_distance(peers, pooled[:, None] - peers), axis=1)
    return _distance(cells, pooled) < _FOREIGN * np.maximum(usual, _LEAST_DISTANCE)


def _distance(counts: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    """Give the chi-squared distance between proportions, less what the sampling of few molecules adds."""
    depths, profiles = counts.sum(axis=-1), profiles + 1
    shares = profiles / profiles.sum(axis=-1, keepdims=True)
    return (counts * np.maximum(counts - 1, 0) / shares).sum(axis=-1) / np.maximum(depths * (depths - 1), 1) - 1
