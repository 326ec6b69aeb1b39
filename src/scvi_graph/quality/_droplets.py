"""Tell empty droplets from cells by what they hold: all the same blend of ambient RNA, where a cell is of one kind."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, sparse, special, stats

from scvi_graph.preprocessing import Counts
from scvi_graph.quality._profiles import excess_spread, log_likelihoods, log_overdispersed, sum_by_label
from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, group_rows, sample_of
from scvi_graph.utils.parallel import progress, slices

_BARCODES_PER_BIN, _MOLECULES_PER_BIN = (150, 2000), 50_000
_BIN_WIDTH = np.log(2) / 2
_N_GENES = 1000
_N_SEEDS = 30
_N_ROUNDS = 3
_MOST_KINDS, _CELLS_PER_KIND, _N_KIND_ITERATIONS = 24, 20, 4
_PRIOR_MOLECULES = 1000  # of the pooled profile, added to every other
_CONCENTRATIONS = 4.0 ** np.array([5, 6, 7, 8, 12])
_WIDER = 4.0 ** np.array([1, 2, 3])  # how much more than a droplet a cell of no known kind strays from the ambient RNA
_UNUSUAL = 0.03  # the share of the cells that are of no known kind, and of those that are half ambient RNA
_SURE = -2  # log odds: a lost cell costs more than a kept droplet
_LEAST_DEPTH_SPREAD = 0.3
_AMBIENT_COUNTS, _AMBIENT_SHARE = 100, 0.1
_LEAST_DISTANCE, _CLOSE = 0.02, 0.1
_LEAST_DROPLET_SHARE = 0.25
_CHUNK_BARCODES = 50_000


def find_droplets(counts: Counts, samples: np.ndarray) -> np.ndarray:
    """Give the mask of the barcodes that hold only their sample's ambient RNA, or nothing."""
    is_droplet = counts.totals == 0
    members = [rows[~is_droplet[rows]] for _, rows in group_rows(samples)]
    members = [rows for rows in members if len(rows) >= 2 * _N_SEEDS]
    if not members:
        return is_droplet
    # A glance at the shallowest barcodes spares most filtered samples the rest.
    shallowest = counts.take(np.hstack([rows[np.argsort(counts.totals[rows])[: 2 * _N_SEEDS]] for rows in members]))
    for rows, glance in zip(
        progress(members, "Finding droplets"), slices(shallowest.shape[0], 2 * _N_SEEDS), strict=True
    ):
        is_ambient = _by_convention(counts.totals[rows])
        is_raw = is_ambient.mean() > 0.5
        if not (is_raw or _are_alike(shallowest[glance])):
            continue
        drawn, weights = _from_every_depth(counts.totals[rows])
        survey = _Survey.of(counts.take(rows[drawn]), weights)
        if (mixture := _learn(survey, is_ambient[drawn] if is_raw else None)) is not None:
            for some in (rows[piece] for piece in slices(len(rows), _CHUNK_BARCODES)):
                is_droplet[some] = mixture.log_odds(counts.take(some, survey.genes), counts.totals[some]) < _SURE
    return is_droplet


def _by_convention(depths: np.ndarray) -> np.ndarray:
    """Give the mask of the barcodes that EmptyDrops and Cell Ranger take for ambient. In a raw matrix, most are."""
    typical = np.quantile(depths, 0.75, weights=depths.astype(float), method="inverted_cdf")
    return depths < min(_AMBIENT_COUNTS, _AMBIENT_SHARE * typical)


def _are_alike(counts: sparse.csr_array) -> bool:
    """Tell whether many of some barcodes could be draws from one profile."""
    survey = _Survey.of(counts, np.ones(counts.shape[0]))
    ambient = _Ambient.fit(survey, np.ones(counts.shape[0], dtype=bool), _CONCENTRATIONS[-1:])
    return bool(np.mean(ambient.strays(survey.counts) < 0) >= 0.2)


def _from_every_depth(depths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Draw barcodes, and give how many each stands for."""
    rng, bins = np.random.default_rng(0), _depth_bins(depths)
    drawn = np.hstack(
        [
            sample_of(members, int(np.clip(_MOLECULES_PER_BIN / np.exp(level * _BIN_WIDTH), *_BARCODES_PER_BIN)), rng)
            for level, members in group_rows(bins)
        ]
    )
    return drawn, np.bincount(bins)[bins[drawn]] / np.bincount(bins[drawn])[bins[drawn]]


@dataclass(frozen=True)
class _Survey:
    """Barcodes from every depth of one sample, with their counts of its commonest genes."""

    genes: np.ndarray
    counts: sparse.csr_array
    depths: np.ndarray
    #: How many barcodes each stands for.
    weights: np.ndarray
    #: Each gene's share of all counts.
    pooled: np.ndarray

    @classmethod
    def of(cls, counts: sparse.csr_array, weights: np.ndarray) -> Self:
        sums = weights @ counts
        genes = np.sort(np.argsort(-sums, kind="stable")[: min(_N_GENES, np.count_nonzero(sums))])
        return cls(genes, counts[:, genes], counts.sum(axis=1).astype(float), weights, sums[genes] / sums[genes].sum())

    def profiles(self, labels: np.ndarray) -> np.ndarray:
        """Sum the barcodes by label, with a prior that leaves no gene impossible."""
        return sum_by_label(self.counts, labels, labels.max() + 1) + _PRIOR_MOLECULES * self.pooled

    def quantile(self, values: np.ndarray, share: float, among: np.ndarray) -> float:
        """Give a quantile as it is among all of the sample's barcodes."""
        return float(np.quantile(values[among], share, weights=self.weights[among], method="inverted_cdf"))


@dataclass(frozen=True)
class _Ambient:
    """What droplets hold: a Dirichlet-multinomial."""

    shares: np.ndarray
    concentration: float
    n_molecules: float

    @classmethod
    def fit(cls, survey: _Survey, is_droplet: np.ndarray, concentrations: np.ndarray = _CONCENTRATIONS) -> Self:
        # Cells that were taken for droplets would be among the deepest, and outweigh the rest.
        is_droplet = is_droplet & (survey.depths <= np.quantile(survey.depths[is_droplet], 0.75))
        (profile,) = survey.profiles(is_droplet - 1)
        shares = profile / profile.sum()
        best = concentrations[log_overdispersed(survey.counts[is_droplet], shares, concentrations).sum(axis=0).argmax()]
        return cls(shares, 1 / (1 / best + 1 / profile.sum()), profile.sum())  # The shares are themselves uncertain.

    def strays(self, counts: sparse.csr_array) -> np.ndarray:
        """Give the log Bayes factor for each barcode being further from the ambient RNA than droplets are."""
        fits = log_overdispersed(counts, self.shares, self.concentration / np.append(1, _WIDER))
        return special.logsumexp(fits[:, 1:], axis=1, b=1 / len(_WIDER)) - fits[:, 0]


@dataclass(frozen=True)
class _Depths:
    """The log-normal depths of some of a sample's barcodes."""

    n_barcodes: float
    median: float
    spread: float

    @classmethod
    def fit(cls, survey: _Survey, among: np.ndarray) -> Self:
        low, median, high = (survey.quantile(survey.depths, share, among) for share in stats.norm.cdf([-1, 0, 1]))
        return cls(survey.weights[among].sum(), median, max(np.log(high / low) / 2, _LEAST_DEPTH_SPREAD))

    def log_per_bin(self, log_depths: np.ndarray) -> np.ndarray:
        return np.log(self.n_barcodes * _BIN_WIDTH) + stats.norm.logpdf(log_depths, np.log(self.median), self.spread)


@dataclass(frozen=True)
class _Mixture:
    """A sample's droplets and kinds of cells, and the depths of both."""

    ambient: _Ambient
    #: The droplets, then each kind.
    profiles: np.ndarray
    kind_shares: np.ndarray
    cell_depths: _Depths
    droplet_depths: _Depths
    droplets_per_bin: np.ndarray

    @classmethod
    def fit(cls, survey: _Survey, labels: np.ndarray) -> Self:
        """Describe barcodes whose labels are 0 for droplets, and else their kinds."""
        is_cell, sizes, bins = labels > 0, np.bincount(labels, survey.weights)[1:], _depth_bins(survey.depths)
        depths = _Depths.fit(survey, is_cell), _Depths.fit(survey, ~is_cell)
        counted = np.bincount(bins, survey.weights * ~is_cell)
        # Where droplets are rare, doublets and common cells pass for them. Only their own tail is believed there.
        tail = np.floor(np.exp(depths[1].log_per_bin((np.arange(len(counted)) + 0.5) * _BIN_WIDTH)))
        droplets = np.where(counted >= _LEAST_DROPLET_SHARE * np.bincount(bins, survey.weights), counted, tail)
        return cls(_Ambient.fit(survey, ~is_cell), survey.profiles(labels), sizes / sizes.sum(), *depths, droplets)

    def log_odds(self, counts: sparse.csr_array, depths: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """Give the log odds that each barcode is a cell."""
        fits = log_likelihoods(counts, self.profiles, labels)
        of_a_kind = special.logsumexp(fits[:, 1:], axis=1, b=self.kind_shares) - fits[:, 0]
        kinds = self.profiles[1:] / self.profiles[1:].sum(axis=1, keepdims=True)
        blends = log_likelihoods(counts, kinds + self.ambient.shares)
        of_a_blend = special.logsumexp(blends, axis=1, b=self.kind_shares) - fits[:, 0]
        by_genes = np.logaddexp(of_a_kind, np.logaddexp(of_a_blend, self.ambient.strays(counts)) + np.log(_UNUSUAL))
        # No barcode is a cell for being shallower than droplets are, nor a droplet for being deeper than cells are.
        depths = np.maximum(depths, self.droplet_depths.median)
        cells_per_bin = self.cell_depths.log_per_bin(np.log(np.minimum(depths, self.cell_depths.median)))
        with np.errstate(divide="ignore"):
            return by_genes + cells_per_bin - np.log(self.droplets_per_bin[_depth_bins(depths)])


def _learn(survey: _Survey, known: np.ndarray | None) -> _Mixture | None:
    """Grow the droplets from `known` ones or from the shallowest barcodes, or give `None` if the sample has none."""
    depths, rng = survey.depths, np.random.default_rng(0)
    is_droplet = depths <= np.partition(depths, _N_SEEDS)[_N_SEEDS] if known is None else known
    for _ in range(_N_ROUNDS):
        ambient = _Ambient.fit(survey, is_droplet, _CONCENTRATIONS[-1:] if known is None else _CONCENTRATIONS)
        is_droplet = (ambient.strays(survey.counts) < 0) | (known is not None and known)
        if is_droplet.sum() < FEWEST_CELLS_AVERAGED or is_droplet.all():
            return None
    for _ in range(_N_ROUNDS):
        labels = _kinds(survey, ~is_droplet, rng) + 1
        mixture = _Mixture.fit(survey, labels)
        is_droplet = mixture.log_odds(survey.counts, depths, labels) < 0
        if is_droplet.sum() < FEWEST_CELLS_AVERAGED or is_droplet.all():
            return None
    return mixture if known is not None or _are_droplets(survey, labels, mixture) else None


def _kinds(survey: _Survey, is_cell: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Cluster cells as a mixture of multinomials. Other barcodes get -1."""
    counts, labels = survey.counts[is_cell], np.full(len(is_cell), -1)
    n_cells = counts.shape[0]
    founders = rng.choice(n_cells, np.clip(n_cells // _CELLS_PER_KIND, 1, _MOST_KINDS), replace=False)
    own = np.full(n_cells, -1)
    own[founders] = np.arange(len(founders))
    for _ in range(_N_KIND_ITERATIONS):
        profiles = sum_by_label(counts, own, own.max() + 1) + _PRIOR_MOLECULES * survey.pooled
        own = np.unique(log_likelihoods(counts, profiles).argmax(axis=1), return_inverse=True)[1]
    labels[is_cell] = own
    return labels


def _are_droplets(survey: _Survey, labels: np.ndarray, mixture: _Mixture) -> bool:
    """Tell whether the barcodes with the label 0 are shallow, all alike, and a blend of the kinds but no one of them.

    Shallow cells fail this: a kind of their own is no blend of the others, and several kinds differ from each other.
    """
    is_droplet, sizes = labels == 0, np.bincount(labels)[1:]
    depth, cell_depth = (survey.quantile(survey.depths, 0.5, among) for among in (is_droplet, ~is_droplet))
    is_shallow = survey.depths <= depth
    if depth > cell_depth / 2 or np.average(is_droplet[is_shallow], weights=survey.weights[is_shallow]) < 0.5:
        return False

    # These are chi-squared distances from the ambient RNA, less what sampling adds to them.
    ambient, totals = mixture.ambient.shares, mixture.profiles[1:].sum(axis=1)
    kinds = mixture.profiles[1:] / totals[:, None]
    ambient_noise = len(ambient) / mixture.ambient.n_molecules
    noise = (kinds / ambient).sum(axis=1) * (totals - _PRIOR_MOLECULES) / totals**2
    to_kinds = (kinds**2 / ambient).sum(axis=1) - 1 - noise - ambient_noise
    usual = np.average(to_kinds, weights=sizes)
    if usual < _LEAST_DISTANCE or excess_spread(survey.counts[is_droplet], ambient) > _CLOSE * usual:
        return False
    is_other = to_kinds > _CLOSE * usual  # A closer kind is deeper barcodes of the same sort, and proves nothing.
    design = np.column_stack([kinds / np.sqrt(ambient), np.full(len(kinds), 100)])  # The parts must sum to one.
    parts, misfit = optimize.nnls(design[is_other].T, np.append(np.sqrt(ambient), 100))
    return misfit**2 - parts**2 @ noise[is_other] - ambient_noise < to_kinds[is_other].min() / 2


def _depth_bins(depths: np.ndarray) -> np.ndarray:
    return (np.log(np.maximum(depths, 1)) / _BIN_WIDTH).astype(int)
