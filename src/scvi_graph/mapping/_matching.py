"""Match the groups of one batch to a reference's profiles, and measure what the batch does to each gene."""

from dataclasses import dataclass

import numpy as np

from scvi_graph.clustering import Profiles, parallel_pairs
from scvi_graph.preprocessing import Moments, shift_and_slope
from scvi_graph.utils.arrays import unit_rows
from scvi_graph.utils.kmeans import nearest
from scvi_graph.utils.sparse_rows import compiled

_N_LINKING_GENES, _N_MARKERS, _SAME_MARKERS = 2500, 480, 0.55  # The last is a cosine.
#: The agreement below which no batch would explain a difference.
FAINT_MARKERS = 0.3
_N_ROUNDS = 3
_RESPONSE = 0.25  # A type's own response to a batch, relative to the common one, both squared.
_SEEN = 0.6
_UNSCALED = 0.1  # of the variance among all profiles
#: Between two samples of one type, and the squared standard deviations beyond which a gene is a surprise.
LEAST_VARIANCE, SURPRISE = 0.15, 4.0
_MOST_PER_GENE = 5.0  # Donors differ sharply in a few genes, and types in many.
_STILL_MATCHED = 20.0


@dataclass(frozen=True)
class Matches:
    """A batch beside the reference. Expression is the logarithm of the mean, in which a protocol is a shift."""

    #: For each group: its best profile, its genes' surprise beside that, and whether it is that kind of cell.
    profiles: np.ndarray
    surprises: np.ndarray
    is_matched: np.ndarray
    #: For each gene: what the batch adds, and the variance of what it may add besides in any one type.
    shift: np.ndarray
    doubt: np.ndarray
    #: The mean squared shift of the genes that were seen well.
    strength: float


def in_logs(moments: Moments, pseudocount: float) -> Profiles:
    """Give the logarithm of typical expression. A gene that was never seen still has the noise of a few counts."""
    variances = (moments.variances + 0.05 * np.exp(-moments.means)) * np.exp(2 * moments.means)
    return Profiles.of(np.expm1(moments.means), variances, moments.sizes, pseudocount)


def match_batch(groups: Moments, profiles: Moments, pseudocount: float) -> Matches:
    """Find some groups that are surely known, learn the batch from those, and judge all groups in its light.

    Without such groups nothing is put down to the batch, so a foreign tissue is never drawn onto the reference.
    """
    highest = np.maximum(groups.means.max(axis=0), profiles.means.max(axis=0))
    genes = np.flatnonzero(highest >= min(np.log1p(pseudocount), highest.max()))
    own, known = (in_logs(side.take(slice(None), genes), pseudocount) for side in (groups, profiles))
    linking = np.argsort(-known.values.max(axis=0))[:_N_LINKING_GENES]
    ours, theirs = _sure_pairs(
        *(in_logs(side.take(slice(None), genes[linking]), pseudocount) for side in (groups, profiles))
    )
    shift, doubt, strength = *np.zeros((2, len(genes)), dtype=np.float32), 0.0
    for _ in range(_N_ROUNDS if len(ours) else 1):
        if len(ours):
            shift, doubt, strength = _batch_effect(own, known, ours, theirs)
        expected, table = np.maximum(known.values + shift, known.floor), np.empty((len(own.sizes), len(known.sizes)))
        _fill_surprises(own.values, LEAST_VARIANCE + doubt + 2 * own.noise, expected, 2 * known.noise, table)
        best, surprises = table.argmin(axis=1), table.min(axis=1)
        if len(ours):
            weights = (LEAST_VARIANCE + doubt) ** -0.5
            best = _nearest_profiles(own.values * weights, expected * weights, ours, theirs)
            ours = np.flatnonzero(surprises <= 2 * np.median(surprises[ours]) + _STILL_MATCHED)
            theirs = best[ours]
    shifts, doubts = np.zeros(len(highest), dtype=np.float32), np.full(len(highest), strength, dtype=np.float32)
    shifts[genes], doubts[genes] = shift, doubt
    return Matches(best, surprises, np.isin(np.arange(len(best)), ours), shifts, doubts, strength)


def marker_agreement(values: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    """Give groups x profiles: the cosine between their expression of the genes that the reference switches.

    A protocol may raise a gene anywhere, so none counts beyond its range in the reference, nor does a rise in all.
    """
    baseline = np.quantile(profiles, 0.1, axis=0)
    ranges = profiles.max(axis=0) - baseline
    markers = np.argsort(-ranges)[:_N_MARKERS]
    common = unit_rows(ranges[None, markers])
    sides = (np.clip((side - baseline)[:, markers], 0, ranges[markers]) for side in (values, profiles))
    first, second = (unit_rows(side - side @ common.T @ common) for side in sides)
    return first @ second.T


def _sure_pairs(own: Profiles, known: Profiles) -> tuple[np.ndarray, np.ndarray]:
    """Pair the groups that form a parallelogram with two profiles, and those that have a profile's markers."""
    agreement = marker_agreement(own.values, known.values)
    pairs = parallel_pairs(own, known, *map(np.arange, agreement.shape))
    # Two protocols of a foreign tissue can form a parallelogram by chance.
    pairs = pairs if agreement.max() > FAINT_MARKERS else []
    pairs += [pair for pair in enumerate(agreement.argmax(axis=1)) if agreement[pair] > _SAME_MARKERS]
    ours, theirs = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    return ours, theirs


def _batch_effect(
    own: Profiles, known: Profiles, ours: np.ndarray, theirs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Give the shift, its doubt and its strength. A gene that no pair expresses may be rescaled like any other."""
    weights = np.sqrt(own.sizes[ours])
    if len(kinds := np.unique(ours)) > 2:
        # Alike groups share one vote, or a new type that fills the query would pass for its batch.
        directions = own.directions(kinds)[ours]
        weights /= np.clip(directions @ directions.T, np.eye(len(ours), dtype=np.float32), 1) @ weights
    weights /= weights.sum()
    shift = weights @ (own.values[ours] - known.values[theirs])
    seen = -np.expm1(known.floor - weights @ np.maximum(own.values[ours], known.values[theirs]))
    strength = float(np.square(shift[seen > _SEEN]).sum() / max((seen > _SEEN).sum(), 1))
    return shift, _RESPONSE * shift**2 + strength * (1 - seen), strength


def _nearest_profiles(values: np.ndarray, expected: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Give each group's nearest profile, once the profiles are as flat as the matched groups are."""
    shift, slope = shift_and_slope(values[ours], expected[theirs], _UNSCALED * expected.var(axis=0).sum())
    return nearest(values - shift, slope * expected)


@compiled
def _fill_surprises(
    values: np.ndarray, variances: np.ndarray, expected: np.ndarray, noise: np.ndarray, table: np.ndarray
) -> None:
    """Sum, for each group and profile, how far the genes' squared standard scores exceed `SURPRISE`."""
    for group in range(len(values)):
        for profile in range(len(expected)):
            total = 0.0
            for gene in range(values.shape[1]):
                change = values[group, gene] - expected[profile, gene]
                excess = change * change / (variances[group, gene] + noise[profile, gene]) - SURPRISE
                total += min(max(excess, 0), _MOST_PER_GENE)
            table[group, profile] = total
