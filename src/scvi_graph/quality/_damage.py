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
#: Beyond this strangeness, a cell is of another kind than its peers. Few counts alone are the weaker sign of damage.
_MOST_STRANGE, _MOST_STRANGE_IF_MITOCHONDRIAL = 2, 8
_LEAST_DISTANCE = 0.1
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
        """Give how strange each cell may be and still count as damaged, or 0 if it shows no sign."""
        few_counts, few_genes, many_mitochondrial = (excess > limits).T
        cases = [many_mitochondrial & is_rich[rows], few_counts & few_genes]
        return np.select(cases, [_MOST_STRANGE_IF_MITOCHONDRIAL, _MOST_STRANGE])

    allowed, groups = np.zeros(len(samples)), [np.empty((0, 1 + _N_PEERS), dtype=int)]
    for _, members in progress(group_rows(samples), "Finding damaged cells"):
        if len(members) < _FEWEST_CELLS:
            continue
        excess = compare(members, sample_of(members, _FIRST_LOOK, rng))[1]
        limits = np.maximum(_N_DEVIATIONS * stats.median_abs_deviation(excess, scale="normal"), np.log(_LEAST_FOLDS))
        rows = members[stand_out(members, excess, limits) > 0]
        peers, excess = compare(rows, sample_of(members, _SECOND_LOOK, rng))  # Those of a rare kind were missed.
        allowed[rows] = stand_out(rows, excess, limits)
        groups.append(np.column_stack([rows, peers])[allowed[rows] > 0])
    needed, places = np.unique(np.vstack(groups), return_inverse=True)
    if len(needed):
        counts = cells.take(needed)
        for some in (places[piece] for piece in slices(len(places), _CHUNK_CELLS)):
            rows, dense = needed[some[:, 0]], counts[some.ravel()].toarray().reshape(*some.shape, -1)
            is_damaged[rows] = strangeness(dense[:, 0], dense[:, 1:]) < allowed[rows]
    return is_damaged


def strangeness(cells: np.ndarray, peers: np.ndarray) -> np.ndarray:
    """Give how many times further each cell's proportions are from its peers' than those are from each other.

    Three platelets among T cells have few counts, but are strange, and so not damaged. `cells` is cells x genes, and
    `peers` cells x peers x genes.
    """
    pooled = peers.sum(axis=1)
    usual = np.median(_distance(peers, pooled[:, None] - peers), axis=1)
    return _distance(cells, pooled) / np.maximum(usual, _LEAST_DISTANCE)


def _distance(counts: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    """Give the chi-squared distance between proportions, less what the sampling of few molecules adds."""
    depths, profiles = counts.sum(axis=-1), profiles + 1
    shares = profiles / profiles.sum(axis=-1, keepdims=True)
    return (counts * np.maximum(counts - 1, 0) / shares).sum(axis=-1) / np.maximum(depths * (depths - 1), 1) - 1
