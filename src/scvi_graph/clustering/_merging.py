"""Join groups of cells two at a time, the least distinct first."""

from collections.abc import Callable, Sequence

import numpy as np

#: Two groups, of which the first stands for both from then on, and the cost at which they joined.
type Merge = tuple[int, int, float]

_CHANCE_PAIRS = 5


def merge(
    n_groups: int, costs: Callable[[int, np.ndarray], np.ndarray], sums: Sequence[np.ndarray], below: float = np.inf
) -> list[Merge]:
    """Merge while some cost is `below` a bound. `costs` reads `sums`, whose rows add up in place as groups join."""
    table = np.full((n_groups, n_groups), np.inf)
    for group in range(1, n_groups):
        table[group, :group] = table[:group, group] = costs(group, np.arange(group))
    alive, merges = np.arange(n_groups), []
    while table.min() < below:
        kept, absorbed = divmod(int(table.argmin()), n_groups)
        merges.append((kept, absorbed, float(table[kept, absorbed])))
        for part in sums:
            part[kept] += part[absorbed]
        alive = alive[alive != absorbed]
        table[absorbed] = table[:, absorbed] = np.inf
        if len(others := alive[alive != kept]):
            table[kept, others] = table[others, kept] = costs(kept, others)
    return merges


def after_merges(labels: np.ndarray, merges: Sequence[Merge]) -> np.ndarray:
    """Give the labels, numbered from 0, once the merges are made."""
    standing = np.arange(labels.max() + 1)
    for kept, absorbed, _ in merges:
        standing[standing == absorbed] = kept
    return np.unique(standing, return_inverse=True)[1][labels]


def confounding(batches: np.ndarray, kinds: np.ndarray, group: int, others: np.ndarray) -> np.ndarray:
    """Tell, from 0 to 1, how far groups are one kind of cell from different batches.

    Both tables count each group's cells. Batches are compared by the pairs of cells that share one, so that two small
    groups do not differ merely because there are hundreds of batches.
    """
    own, theirs = batches[group], batches[others]
    within = np.sqrt(own @ (own - 1) * np.einsum("ij,ij->i", theirs, theirs - 1))
    overlap = np.minimum((theirs @ own + _CHANCE_PAIRS) / (within + _CHANCE_PAIRS), 1)
    shares = np.sqrt(kinds[others] / kinds[others].sum(axis=1, keepdims=True))
    return (1 - overlap) ** 2 * (shares @ np.sqrt(kinds[group] / kinds[group].sum()))
