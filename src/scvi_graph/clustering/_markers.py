"""The genes that part two groups of cells."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from scvi_graph.preprocessing import log_normalise
from scvi_graph.utils.arrays import group_means, indicator
from scvi_graph.utils.sparse_rows import group_moments

_DEPTH_CAP = 2  # times the median
_FEWEST_COUNTS, _LEAST_SHARE = 15, 5e-6  # A gene with less is off, but for want of counts.
_LEAST_VARIANCE = 0.05
_CLEAR_EFFECT = 4  # squared standard deviations


@dataclass(frozen=True)
class Expression:
    """Sums over the cells of some groups. Those of two groups add up."""

    sizes: np.ndarray
    #: Of counts and totals, with the deepest cells weighted down.
    counts: np.ndarray
    totals: np.ndarray
    #: Of log-normalised values, and of their squares.
    logs: np.ndarray
    squares: np.ndarray
    #: Of continuous covariates, and within the groups, of their products with each other and with those values.
    covariates: np.ndarray
    scatters: np.ndarray
    trends: np.ndarray

    @classmethod
    def of(
        cls, counts: sparse.csr_array, totals: np.ndarray, depth: float, continuous: np.ndarray, labels: np.ndarray
    ) -> Self:
        """Sum cells x genes by label."""
        weights, sizes = np.minimum(1, _DEPTH_CAP * np.median(totals) / totals), np.bincount(labels).astype(np.float32)
        members, logged = indicator(labels, len(sizes), weights), log_normalise(counts, totals, depth)
        continuous = continuous / np.maximum(continuous.std(axis=0), 1e-12)
        means = group_means(continuous, labels, len(sizes))
        varying = continuous - means[labels]
        scatters, trends = (np.zeros((len(sizes), varying.shape[1], part.shape[1])) for part in (varying, logged))
        for position, covariate in enumerate(varying.T):
            weighted = indicator(labels, len(sizes), covariate)
            scatters[:, position], trends[:, position] = weighted @ varying, (weighted @ logged).toarray()
        sums = (members @ counts).toarray(), members @ totals, *group_moments(logged, labels)
        return cls(sizes, *sums, means * sizes[:, None], scatters, trends)

    def marker_scores(self, first: slice, second: slice) -> np.ndarray:
        """Score each gene, positive if it is higher in the first run of groups than in the second.

        A gene that is silent in one and two standard deviations above that in the other scores 1. Genes that are merely
        rescaled, seen in few cells or follow a covariate score next to nothing.
        """
        sizes, counts, totals, logs, squares, covariates, scatters, trends = (
            np.stack([part[first].sum(axis=0), part[second].sum(axis=0)]) for part in vars(self).values()
        )
        shares, means = counts / totals[:, None], logs / sizes[:, None]
        variances = np.maximum(squares / sizes[:, None] - means**2, 0)
        floor = _FEWEST_COUNTS * (1 / totals).sum() + _LEAST_SHARE
        switch = np.square(np.sqrt(shares[0]) - np.sqrt(shares[1])) / (shares.sum(axis=0) + floor)
        slopes = np.linalg.solve(scatters.sum(axis=0) + np.eye(scatters.shape[1]), trends.sum(axis=0))
        change = means[0] - means[1]
        unexplained = change - (covariates[0] / sizes[0] - covariates[1] / sizes[1]) @ slopes
        beyond_noise = np.maximum(np.minimum(change**2, unexplained**2) - 2 * (1 / sizes) @ variances, 0)
        effect = np.minimum(beyond_noise / (variances.mean(axis=0) + _LEAST_VARIANCE) / _CLEAR_EFFECT, 1)
        return np.sign(shares[0] - shares[1]) * np.square(switch) * effect


def count_markers(scores: np.ndarray) -> float:
    """Add up the genes' scores, without the best: one gene alone makes no kind of cell."""
    return float(np.abs(scores).sum() - np.abs(scores).max())
