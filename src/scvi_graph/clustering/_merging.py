"""Merge small clusters on evidence that the network cannot have made up: the counts, and their neighbour graph."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from scvi_graph._arrays import indicator
from scvi_graph.graph import nearest_neighbors

_DEPTH_CAP = 2


@dataclass(frozen=True)
class Evidence:
    counts: sparse.csr_array
    points: np.ndarray
    batches: np.ndarray

    @cached_property
    def neighbors(self):
        return nearest_neighbors(self.points, 15)[1]


def merge(leaves: np.ndarray, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    n = leaves.max() + 1
    totals = evidence.counts.sum(axis=1)
    sums = (indicator(leaves, n, np.minimum(1, 2 * np.median(totals) / totals)) @ evidence.counts).toarray()
    sizes = np.bincount(leaves).astype(float)
    cuts = np.bincount((leaves[:, None] * n + leaves[evidence.neighbors]).ravel(), minlength=n * n).reshape(n, n)
    cuts = (cuts + cuts.T).astype(float)
    depth = sums.sum(1)
    roots = np.sqrt(sums / depth[:, None])
    noise = np.minimum(sums, 0.25).sum(1) / depth

    def cost(a):
        h = sizes[a] * sizes / (sizes[a] + sizes)
        m = np.maximum(2 - 2 * roots @ roots[a] - noise - noise[a], 0)
        return 0.5 * np.log(h) + 0.5 * np.log(m + 0.01) - 0.4 * np.log(cuts[a] / h + 0.01)

    costs = np.array([cost(a) for a in range(n)])
    np.fill_diagonal(costs, np.inf)
    runs = {a: ([a], []) for a in range(n)}
    height = 0.0
    for _ in range(n - 1):
        a, b = np.unravel_index(costs.argmin(), costs.shape)
        height = max(np.exp(costs[a, b]), height * 1.000001)
        right = runs.pop(b)
        runs[a] = runs[a][0] + right[0], [*runs[a][1], height, *right[1]]
        sums[a] += sums[b]
        sizes[a] += sizes[b]
        depth[a] += depth[b]
        cuts[a] += cuts[b]
        cuts[:, a] += cuts[:, b]
        roots[a] = np.sqrt(sums[a] / depth[a])
        noise[a] = np.minimum(sums[a], 0.25).sum() / depth[a]
        alive = [c for c in runs if c != a]
        costs[b] = costs[:, b] = np.inf
        costs[a, alive] = costs[alive, a] = cost(a)[alive]
    order, heights = runs.popitem()[1]
    return np.array(order), np.array(heights)
