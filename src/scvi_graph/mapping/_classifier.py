"""The reference's own labels, learnt from the genes that tell them apart."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from scvi_graph.mapping._comparison import Comparison
from scvi_graph.preprocessing import Cells, GeneVariances, Moments, log_normalise, shift_and_slope, sparse_product
from scvi_graph.utils.arrays import consecutive, group_rows, sample_of, unit_rows

_N_GENES = 2000
_MOST_CELLS = 24_000
_SCALING, _WEIGHTING, _LEAST_EXPLAINED = 0.8, 0.25, 0.002
_PENALTY, _N_ITERATIONS = 0.015, 60
_NEVER = -1000.0  # a logit
_SOFTENING = 0.9  # A fit is surer of its own cells than it should be of another donor's.
_OWN_RESPONSE = 2  # Only in a very strong batch is a group's own lean put down to it as well.
_UNSCALED = 0.1  # of the variance among all profiles
_HALF_CORRECTED = 0.4  # the strength of a batch at which half of its lean toward some labels is put down to it


@dataclass(frozen=True)
class Classifier:
    """A multinomial logistic regression on scaled genes, with each cell brought to length one."""

    names: tuple[str, ...]
    #: Positions among all genes, with their scales and mean log-normalised expression.
    genes: np.ndarray
    scales: np.ndarray
    means: np.ndarray
    #: Genes x labels.
    weights: np.ndarray
    intercepts: np.ndarray

    @classmethod
    def fit(cls, logged: sparse.csr_array, labels: np.ndarray, names: tuple[str, ...]) -> Self:
        """Learn from cells x all genes. A label that no cell has is never given."""
        variances = GeneVariances.of(Moments.of(logged, consecutive(labels)))
        genes = np.sort(variances.ranking()[:_N_GENES])
        explained = variances.between[genes] / variances.total[genes] + _LEAST_EXPLAINED
        scales = (variances.total[genes] ** (-_SCALING / 2) * explained**_WEIGHTING).astype(np.float32)
        values = logged[:, genes].toarray()
        means, values = values.mean(axis=0), unit_rows(values * scales)
        present = np.unique(labels)
        weights, intercepts = np.zeros((len(genes), len(names)), "f"), np.full(len(names), _NEVER, "f")
        intercepts[present] = 0
        if len(present) > 1:
            centre = values.mean(axis=0)
            values -= centre
            values /= (spread := np.linalg.norm(values) / np.float32(np.sqrt(len(values))) + 1e-12)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # More steps gain nothing.
                found = LogisticRegression(alpha=_PENALTY, max_iter=_N_ITERATIONS).fit(values, labels)
            fitted = present[-len(found.coef_) :]  # Of two labels, the first is the baseline.
            weights[:, fitted] = _SOFTENING * found.coef_.T / spread
            intercepts[fitted] = _SOFTENING * found.intercept_ - centre @ weights[:, fitted]
        return cls(names, genes, scales, means, weights, intercepts)

    def logits(self, logged: sparse.csr_array, is_missing: np.ndarray | np.bool = np.False_) -> np.ndarray:
        """Give cells x labels from cells x `genes`. A missing gene takes its mean."""
        filled = self.means * self.scales * is_missing
        lengths = np.sqrt(logged.power(2) @ self.scales**2 + filled @ filled)
        products = sparse_product(logged, self.scales[:, None] * self.weights) + filled @ self.weights
        return products / np.maximum(lengths, 1e-12)[:, None] + self.intercepts

    def probabilities(self, cells: Cells, comparison: Comparison, groups: np.ndarray, is_new: np.ndarray) -> np.ndarray:
        """Give cells x labels. Cells that are `is_new` lose the lean that their batch gives their group."""
        (leans, slopes), totals, depth = self._leans(comparison), comparison.totals, comparison.depth
        is_missing = cells.columns[self.genes] < 0

        def of_chunk(rows: slice, chunk: sparse.csr_array) -> tuple[np.ndarray]:
            logits = self.logits(log_normalise(cells.select(chunk, self.genes), totals[rows], depth), is_missing)
            logits = np.where(is_new[rows, None], (logits - leans[groups[rows]]) / slopes[groups[rows], None], logits)
            return (special.softmax(logits, axis=1),)

        return cells.counts.collect(of_chunk, "Labelling cells")[0]

    def _leans(self, comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
        """Give how the batch shifts and flattens each group's logits, from the matched groups and their profiles.

        Between donors that is mostly a true difference within the types, and between protocols it is not.
        """
        is_shared = np.isin(self.genes, comparison.genes)
        columns = np.searchsorted(comparison.genes, self.genes[is_shared])

        def mean_logits(side: Moments) -> np.ndarray:
            means, variances = np.tile(self.means, (len(side.sizes), 1)), np.zeros((len(side.sizes), len(self.genes)))
            means[:, is_shared], variances[:, is_shared] = side.means[:, columns], side.variances[:, columns]
            return (
                means * self.scales @ self.weights / np.sqrt((means**2 + variances) @ self.scales**2 + 1e-12)[:, None]
            )

        own, known = (mean_logits(side) + self.intercepts for side in (comparison.groups, comparison.profiles))
        leans = np.zeros((max(len(own), 1), len(self.names)), dtype=np.float32)
        slopes = np.ones(len(leans), dtype=np.float32)
        for (_, groups), matches in zip(group_rows(comparison.batches), comparison.matches, strict=True):
            if matches.is_matched.any():
                matched, expected = groups[matches.is_matched], known[matches.profiles[matches.is_matched]]
                lean, slope = shift_and_slope(own[matched], expected, _UNSCALED * known.var(axis=0).sum())
                share = matches.strength**2 / (matches.strength**2 + _HALF_CORRECTED**2)
                leans[groups], slopes[groups] = share * lean, 1 - share * (1 - slope)
                leans[matched] += share**_OWN_RESPONSE * (own[matched] - lean - slope * expected)
        return leans, slopes


def training_rows(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Choose among the cells whose label is not -1. Where they are too many, the commonest labels give way."""
    sizes, limit = np.bincount(labels[labels >= 0]), _MOST_CELLS
    while np.minimum(sizes, limit).sum() > _MOST_CELLS:
        limit = limit * 9 // 10
    return np.sort(np.concatenate([sample_of(rows, limit, rng) for label, rows in group_rows(labels) if label >= 0]))
