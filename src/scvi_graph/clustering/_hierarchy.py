"""A tree of leaves, from which the three levels and any number of clusters can be cut."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

LEVELS = ("class", "type", "subtype")
#: The coarsest level at which a split parts clusters. One of `LEAF` lies within a subtype.
CLASS, TYPE, SUBTYPE, LEAF = range(4)
N_SPLIT_GENES = 5


@dataclass(frozen=True)
class Hierarchy:
    """Leaves in the order of their dendrogram, so that every cluster is a run of consecutive leaves.

    A *split* lies between each leaf and the next, and parts the two branches that meet there.
    """

    #: For each split: how distinct its branches are, and its level.
    separations: np.ndarray
    levels: np.ndarray
    #: For each split: how well held-out cells of its branches are told apart, or NaN.
    accuracies: np.ndarray
    #: Splits x 2 x `N_SPLIT_GENES`: the modelled genes that mark each branch, filled up with -1.
    genes: np.ndarray
    #: Cells in each leaf.
    sizes: np.ndarray

    @classmethod
    def without_evidence(cls, separations: np.ndarray, levels: np.ndarray, sizes: np.ndarray) -> Self:
        """Make a hierarchy whose splits are not described yet."""
        return cls(
            separations, levels, np.full(len(levels), np.nan), np.full((len(levels), 2, N_SPLIT_GENES), -1), sizes
        )

    def n_clusters(self, level: int = TYPE) -> int:
        """Count the clusters of a level."""
        return 1 + int((self.levels <= level).sum())

    def cut(self, level: int = TYPE) -> np.ndarray:
        """Give each leaf's cluster at a level, numbered by falling size."""
        return self._numbered(self.levels <= level)

    def cut_into(self, n_clusters: int) -> np.ndarray:
        """Give each leaf's cluster after the most separate splits, numbered by falling size."""
        return self._numbered(np.isin(np.arange(len(self.levels)), self.ranked()[: n_clusters - 1]))

    def ranked(self) -> np.ndarray:
        """Order the splits, the most separate first."""
        return np.argsort(-self.separations, kind="stable")

    def linkage(self, leaf_clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give SciPy's linkage matrix over any clusters of the leaves, and the split behind each of its rows."""
        nodes, counts = leaf_clusters.copy(), [1] * (leaf_clusters.max() + 1)
        rows, splits = [], []
        for split in self.ranked()[::-1]:
            if (left := nodes[split]) != (right := nodes[split + 1]):
                nodes[(nodes == left) | (nodes == right)] = len(counts)
                counts.append(counts[left] + counts[right])
                rows.append([left, right, self.separations[split], counts[-1]])
                splits.append(split)
        return np.array(rows, dtype=float).reshape(-1, 4), np.array(splits, dtype=np.int64)

    def with_types(self, splits: np.ndarray) -> Self:
        """Let these splits part types, too."""
        levels = self.levels.copy()
        levels[splits] = np.minimum(levels[splits], TYPE)
        return replace(self, levels=levels)

    def deepened(self, is_inside: np.ndarray) -> Self:
        """Make types of the subtypes among some leaves, or if there are none, of their two most separate parts."""
        inner = np.flatnonzero(is_inside[:-1] & is_inside[1:] & (self.levels > TYPE))
        subtypes = inner[self.levels[inner] == SUBTYPE]
        return self.with_types(subtypes if len(subtypes) else inner[np.argsort(-self.separations[inner])[:1]])

    def halved(self, leaf: int, sizes: np.ndarray) -> Self:
        """Put two leaves of these sizes in place of one, with the weakest split of all between them."""
        weakest = self.separations.min(initial=1e-9) * 0.99
        values = weakest, LEAF, np.nan, -1
        parts = self.separations, self.levels, self.accuracies, self.genes
        grown = [np.insert(part, leaf, value, axis=0) for part, value in zip(parts, values, strict=True)]
        grown.append(np.concatenate([self.sizes[:leaf], sizes, self.sizes[leaf + 1 :]]))
        return type(self)(*grown)

    def resized(self, sizes: np.ndarray) -> Self:
        """Give the leaves new sizes, and drop the empty ones. Of the splits around those, the strongest stays."""
        kept = np.flatnonzero(sizes)
        spans = list(map(slice, kept[:-1], kept[1:], strict=True))
        splits = np.array([span.start + self.separations[span].argmax() for span in spans], dtype=np.int64)
        levels = np.array([self.levels[span].min() for span in spans], dtype=np.int64)
        return type(self)(self.separations[splits], levels, self.accuracies[splits], self.genes[splits], sizes[kept])

    def _numbered(self, is_cut: np.ndarray) -> np.ndarray:
        runs = np.append(0, np.cumsum(is_cut))
        return np.argsort(np.argsort(-np.bincount(runs, self.sizes), kind="stable"))[runs]


def branches(heights: np.ndarray) -> list[tuple[slice, slice]]:
    """Give the leaves on the two sides of each split. A side reaches as far as the next higher split."""
    found = []
    for split, height in enumerate(heights):
        before, after = np.flatnonzero(heights[:split] >= height), np.flatnonzero(heights[split + 1 :] > height)
        stop = split + 2 + after[0] if len(after) else len(heights) + 1
        found.append((slice(before[-1] + 1 if len(before) else 0, split + 1), slice(split + 1, stop)))
    return found
