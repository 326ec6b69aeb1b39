"""Tell which groups of two sets of batches are the same kind of cell, from their mean expression.

A protocol rescales genes in the same way for every type. Two types switch some genes on and off.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

#: A group of the first side and a group of the second.
type Match = tuple[int, int]

_SAME_CONTRAST, _SAME_SHIFT = 0.5, 0.35  # cosines
_MOST_CANDIDATES = 40
_MOST_SWITCHED = 4  # Donors differ by a few genes, such as those of the sex chromosomes.
_LARGEST_RESCALING = 0.6  # variance of the log fold changes
_LARGEST_RESPONSE = 2.0  # A type's own response to a batch, relative to the common one, both squared.
_AGREEMENT, _LEAST_AGREEMENT = 0.72, 0.45
_FINER_THAN_EFFECT = 0.15


@dataclass(frozen=True)
class Profiles:
    """Groups x genes of log mean expression, with the variance of each value."""

    values: np.ndarray
    noise: np.ndarray
    sizes: np.ndarray
    #: The value of a silent gene.
    floor: float

    @classmethod
    def of(cls, means: np.ndarray, variances: np.ndarray, sizes: np.ndarray, pseudocount: float) -> Self:
        """Take the logarithm, under which a rescaled gene shifts by the same amount in every group."""
        noise = variances / np.maximum(sizes - 1, 1)[:, None] / np.square(means + pseudocount)
        return cls(np.log(means + pseudocount), noise.astype(np.float32), sizes, float(np.log(pseudocount)))

    def distances(self, other: Profiles, shift: np.ndarray | float = 0) -> np.ndarray:
        """Give the squared distances to another side's groups beyond noise, once this side has lost a `shift`."""
        centre = other.values.mean(axis=0)
        own, theirs = self.values - shift - centre, other.values - centre
        own_squares, their_squares = (own**2 - self.noise).sum(axis=1), (theirs**2 - other.noise).sum(axis=1)
        return own_squares[:, None] + their_squares - 2 * own @ theirs.T


def match_groups(
    first: Profiles, second: Profiles, known: list[Match], open_first: np.ndarray, open_second: np.ndarray
) -> list[Match]:
    """Give further matches among the groups that are still open, given those that are `known` to match."""
    anchors = known or _parallel_pairs(first, second, open_first, open_second)
    anchors = anchors or _rescaled_pairs(first, second, open_first, open_second)
    if not anchors:
        return []
    ours, theirs = np.array(anchors).T
    weights = 1 / (1 / first.sizes[ours] + 1 / second.sizes[theirs])
    weights = (weights / weights.sum()).astype(np.float32)
    effect = max(float(weights @ first.distances(second)[ours, theirs]), 1e-3)
    shift = weights @ (first.values[ours] - second.values[theirs])
    left = first.distances(second, shift) - weights**2 @ (first.noise[ours] + second.noise[theirs]).sum(axis=1)

    def agreement(own: int, other: int) -> float:
        """Give the best cosine between the two groups' contrasts with a pair of anchors."""
        contrasts, lengths = [], []
        for side, group, fixed in ((first, own, ours), (second, other, theirs)):
            contrasts.append(side.values[group] - side.values[fixed])
            squares = np.square(contrasts[-1]).sum(axis=1)
            lengths.append(np.maximum(squares - (side.noise[group] + side.noise[fixed]).sum(axis=1), squares / 3))
        return float(((contrasts[0] * contrasts[1]).sum(axis=1) / np.sqrt(lengths[0] * lengths[1] + 1e-6)).max())

    # The anchors show how well a true match can agree across these batches.
    best = max(agreement(*pair) for pair in anchors) if len(anchors) > 1 else 1
    least = float(np.clip(0.8 * best, _LEAST_AGREEMENT, _AGREEMENT))
    found = [] if known else list(anchors)
    for own in np.setdiff1d(open_first, ours):
        other = int(left[own].argmin())
        is_free = other in open_second and other not in theirs and left[:, other].argmin() == own
        if is_free and left[own, other] <= _LARGEST_RESPONSE * effect and agreement(own, other) > least:
            found.append((int(own), other))
    if not found:
        return found
    flipped = _near_matches(second, open_second, [pair[::-1] for pair in found], effect)
    return found + _near_matches(first, open_first, found, effect) + [(own, other) for other, own in flipped]


def switched_genes(first: Profiles, second: Profiles, own: int, other: int) -> int:
    """Count the genes whose change lies far beyond the spread of all the others' changes."""
    changes, noise = first.values[own] - second.values[other], first.noise[own] + second.noise[other]
    is_clear = np.maximum(first.values[own], second.values[other]) > first.floor + 1.1
    if not is_clear.any():
        return 0
    changes = changes - np.median(changes[is_clear])
    spread = (1.48 * np.median(np.abs(changes[is_clear]))) ** 2 - np.median(noise[is_clear])
    return int((changes**2 > 1 + 9 * (np.clip(spread, 0, _LARGEST_RESCALING) + noise)).sum())


def _parallel_pairs(first: Profiles, second: Profiles, ours: np.ndarray, theirs: np.ndarray) -> list[Match]:
    """Find two pairs that form a parallelogram: the sides differ alike in both, and the types alike in both sides."""
    ours, theirs = (
        groups[np.argsort(-side.sizes[groups])[:_MOST_CANDIDATES]] for side, groups in ((first, ours), (second, theirs))
    )
    centre = first.values.mean(axis=0)
    own, other = first.values[ours] - centre, second.values[theirs] - centre

    def squared(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.maximum(
            np.square(left).sum(axis=1)[:, None] + np.square(right).sum(axis=1) - 2 * left @ right.T, 1e-3
        )

    # The four axes are: our first group, their first, our second, and their second.
    across = squared(own, other)
    firsts, seconds = across[:, :, None, None], across[None, None]
    among_ours, among_theirs = squared(own, own)[:, None, :, None], squared(other, other)[None, :, None, :]
    diagonals = across[:, None, None, :] + across.T[None, :, :, None]
    contrasts = (diagonals - firsts - seconds) / 2 / np.sqrt(among_ours * among_theirs)
    shifts = (diagonals - among_ours - among_theirs) / 2 / np.sqrt(firsts * seconds)
    are_two = ~np.eye(len(ours), dtype=bool)[:, None, :, None] & ~np.eye(len(theirs), dtype=bool)[None, :, None, :]
    fits = np.where(are_two & (contrasts > _SAME_CONTRAST) & (shifts > _SAME_SHIFT), contrasts * shifts, 0)
    if not fits.any():
        return []
    support = np.sqrt(fits.max(axis=3).sum(axis=2))
    best = np.unravel_index((fits * support[:, :, None, None]).argmax(), fits.shape)
    return [(ours[best[0]], theirs[best[1]]), (ours[best[2]], theirs[best[3]])]


def _rescaled_pairs(first: Profiles, second: Profiles, ours: np.ndarray, theirs: np.ndarray) -> list[Match]:
    """Find groups that are each other's nearest, and between which hardly a gene is switched."""
    distances = first.distances(second)[np.ix_(ours, theirs)]
    nearest = enumerate(distances.argmin(axis=1))
    mutual = [(ours[own], theirs[other]) for own, other in nearest if distances[:, other].argmin() == own]
    return [pair for pair in mutual if switched_genes(first, second, *pair) <= _MOST_SWITCHED]


def _near_matches(side: Profiles, candidates: np.ndarray, matches: list[Match], effect: float) -> list[Match]:
    """Let groups share the match of one that differs from them far less than the batches do.

    Across so strong an effect, such fine differences cannot be paired one by one. The tree finds them again.
    """
    matched, partners = np.array(matches).T
    distances = side.distances(side)[:, matched]
    near = [
        group for group in np.setdiff1d(candidates, matched) if distances[group].min() < _FINER_THAN_EFFECT * effect
    ]
    return [(group, partners[distances[group].argmin()]) for group in near]
