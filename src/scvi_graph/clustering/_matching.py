"""Tell which groups of two sets of batches are the same kind of cell, from their mean expression.

A protocol rescales genes in the same way for every type. Two types switch some genes on and off.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

#: A group of the first side and a group of the second.
type Match = tuple[int, int]

_SAME_CONTRAST, _SAME_SHIFT = 0.5, 0.45  # cosines
_MOST_CANDIDATES, _MOST_PARALLELS = 40, 500
_MOST_SWITCHED = 4  # Donors differ by a few genes, such as those of the sex chromosomes.
_LARGEST_RESCALING = 0.6  # variance of the log fold changes
_LARGEST_RESPONSE = 2.0  # A type's own response to a batch, relative to the common one, both squared.
_LEAST_AGREEMENT, _AGREEMENT = 0.35, 0.72  # cosines
_NEARLY = 0.8  # of a better agreement
_FINER_THAN_EFFECT = 0.2
_SWITCH, _FEWEST_MARKERS = 2.0, 8  # a log fold change, and a number of genes
_SWITCHED_BY_PROTOCOL = 0.1  # of the genes that it switches in the anchors, it may switch others in another type
_RESCALED, _MARKED, _LEVEL, _LACKING = 0.7, 1.3, 0.5, 1.0  # log fold changes
_HIDDEN_BY_PROTOCOL = 0.06  # markers, for each gene that it rescales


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

    def directions(self, anchors: np.ndarray) -> np.ndarray:
        """Give each group's difference from the mean of some `anchors`, at unit length once noise is allowed for."""
        weights = np.eye(len(self.sizes), dtype=np.float32)
        weights[:, anchors] -= 1 / len(anchors)
        contrasts = weights @ self.values
        squares = _beyond_noise(np.square(contrasts).sum(axis=1), weights**2 @ self.noise.sum(axis=1))
        return contrasts / np.sqrt(squares)[:, None]


def match_groups(
    first: Profiles, second: Profiles, known: list[Match], open_first: np.ndarray, open_second: np.ndarray
) -> list[Match]:
    """Give further matches among the groups that are still open, given those that are `known` to match."""
    anchors = known or parallel_pairs(first, second, open_first, open_second)
    anchors = anchors or _rescaled_pairs(first, second, open_first, open_second)
    if not anchors:
        return []
    ours, theirs = np.array(anchors).T
    weights = 1 / (1 / first.sizes[ours] + 1 / second.sizes[theirs])
    weights = (weights / weights.sum()).astype(np.float32)
    effect = max(float(weights @ first.distances(second)[ours, theirs]), 1e-3)
    shift = weights @ (first.values[ours] - second.values[theirs])
    left = first.distances(second, shift) - weights**2 @ (first.noise[ours] + second.noise[theirs]).sum(axis=1)
    agreement = first.directions(np.unique(ours)) @ second.directions(np.unique(theirs)).T
    # The anchors show how well a true match can agree across these batches.
    usual = float(np.median(agreement[ours, theirs])) if len(anchors) > 1 else 1
    is_possible = (left <= _LARGEST_RESPONSE * effect) & (
        agreement > np.clip(_NEARLY * usual, _LEAST_AGREEMENT, _AGREEMENT)
    )
    forward = _best_matches(first, np.setdiff1d(open_first, ours), agreement, is_possible, effect)
    backward = _best_matches(second, np.setdiff1d(open_second, theirs), agreement.T, is_possible.T, effect)
    shifted = replace(first, values=first.values - shift)
    most = _MOST_SWITCHED + _SWITCHED_BY_PROTOCOL * max(switched_genes(first, second, *pair) for pair in anchors)
    return ([] if known else anchors) + [
        pair
        for pair in forward + [(own, other) for other, own in backward]
        if agreement[pair] >= usual or min(switched_genes(side, second, *pair) for side in (first, shifted)) <= most
    ]


def switched_genes(first: Profiles, second: Profiles, own: int, other: int) -> int:
    """Count the genes whose change lies far beyond the spread of all the others' changes."""
    changes, noise = first.values[own] - second.values[other], first.noise[own] + second.noise[other]
    is_clear = np.maximum(first.values[own], second.values[other]) > first.floor + 1.1
    if not is_clear.any():
        return 0
    changes = changes - np.median(changes[is_clear])
    spread = (1.48 * np.median(np.abs(changes[is_clear]))) ** 2 - np.median(noise[is_clear])
    return int((changes**2 > 1 + 9 * (np.clip(spread, 0, _LARGEST_RESCALING) + noise)).sum())


def parallel_pairs(first: Profiles, second: Profiles, ours: np.ndarray, theirs: np.ndarray) -> list[Match]:
    """Find two pairs that form a parallelogram: the sides differ alike in both, and the types alike in both sides."""
    ours, theirs = (
        groups[np.argsort(-side.sizes[groups])[:_MOST_CANDIDATES]] for side, groups in ((first, ours), (second, theirs))
    )
    centre = first.values.mean(axis=0)
    own, other = first.values[ours] - centre, second.values[theirs] - centre

    own_noise, other_noise = first.noise[ours].sum(axis=1), second.noise[theirs].sum(axis=1)

    def squared(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.square(left).sum(axis=1)[:, None] + np.square(right).sum(axis=1) - 2 * left @ right.T

    # The four axes are: our first group, their first, our second, and their second.
    across = squared(own, other)
    firsts, seconds = across[:, :, None, None], across[None, None]
    among_ours, among_theirs = squared(own, own)[:, None, :, None], squared(other, other)[None, :, None, :]
    diagonals = across[:, None, None, :] + across.T[None, :, :, None]
    own_lengths = _beyond_noise(among_ours, np.add.outer(own_noise, own_noise)[:, None, :, None])
    other_lengths = _beyond_noise(among_theirs, np.add.outer(other_noise, other_noise)[None, :, None, :])
    contrasts = (diagonals - firsts - seconds) / 2 / np.sqrt(own_lengths * other_lengths)
    shifts = (diagonals - among_ours - among_theirs) / 2 / np.sqrt(np.maximum(firsts * seconds, 1e-6))
    fits = np.where((contrasts > _SAME_CONTRAST) & (shifts > _SAME_SHIFT), contrasts * shifts, 0)
    scores = fits * np.sqrt(fits.max(axis=3).sum(axis=2))[:, :, None, None]
    candidates = np.argwhere(scores > 0)[np.argsort(-scores[scores > 0])[:_MOST_PARALLELS]]
    for own_first, other_first, own_second, other_second in candidates:
        pairs = [(ours[own_first], theirs[other_first]), (ours[own_second], theirs[other_second])]
        # States, such as stress or the cell cycle, run parallel in any two types, but switch few genes.
        if _shared_markers(first, second, *pairs) >= _FEWEST_MARKERS and not are_relatives(first, second, *pairs):
            return pairs
    return []


def _rescaled_pairs(first: Profiles, second: Profiles, ours: np.ndarray, theirs: np.ndarray) -> list[Match]:
    """Find groups that are each other's nearest, and between which hardly a gene is switched."""
    distances = first.distances(second)[np.ix_(ours, theirs)]
    nearest = enumerate(distances.argmin(axis=1))
    mutual = [(ours[own], theirs[other]) for own, other in nearest if distances[:, other].argmin() == own]
    return [pair for pair in mutual if switched_genes(first, second, *pair) <= _MOST_SWITCHED]


def _shared_markers(first: Profiles, second: Profiles, one: Match, another: Match) -> int:
    """Count the genes that both sides switch between two pairs of groups."""
    product = np.ones(first.values.shape[1])
    for side, groups in zip((first, second), np.array([one, another]).T, strict=True):
        contrast = side.values[groups[0]] - side.values[groups[1]]
        product *= contrast * (contrast**2 > 9 * side.noise[groups].sum(axis=0))
    return int((product > _SWITCH**2).sum())


def are_relatives(first: Profiles, second: Profiles, one: Match, another: Match) -> bool:
    """Tell whether two pairs run parallel only because each joins related types, such as B with T cells.

    Such a group has markers that its partner lacks. A protocol hides markers too, but it also rescales many genes.
    """
    # The axes are the side, the pair and the gene.
    sides = list(zip((first, second), np.array([one, another]).T, strict=True))
    values, noise = np.stack([[side.values[groups], side.noise[groups]] for side, groups in sides], axis=1)
    contrasts, contrast_errors = values - values[:, ::-1], 2 * np.sqrt(noise.sum(axis=1, keepdims=True))
    changes, change_errors = values - values[::-1], 2 * np.sqrt(noise.sum(axis=0))
    is_marker, is_level = contrasts - contrast_errors > _MARKED, contrasts + contrast_errors < _LEVEL
    n_lost = (is_marker & is_level[::-1] & (changes > _LACKING)).sum()
    n_rescaled = (changes - change_errors > _RESCALED).all(axis=1).sum()
    return bool(n_lost > _MOST_SWITCHED + _HIDDEN_BY_PROTOCOL * n_rescaled)


def _best_matches(
    side: Profiles, groups: np.ndarray, agreement: np.ndarray, is_possible: np.ndarray, effect: float
) -> list[Match]:
    """Give each group the one that agrees best with it, unless that one agrees better with a rival.

    A rival that differs from the group far less than the batches do shares its match: across so strong an effect, such
    fine differences cannot be paired one by one. The tree finds them again.
    """
    partners = agreement[groups].argmax(axis=1)
    rivals = agreement.argmax(axis=0)[partners]
    is_alike = (rivals == groups) | (side.distances(side)[groups, rivals] < _FINER_THAN_EFFECT * effect)
    is_match = is_possible[groups, partners] & is_alike
    return list(zip(groups[is_match], partners[is_match], strict=True))


def _beyond_noise(squares: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return np.maximum(squares - noise, squares / 3).clip(1e-3)
