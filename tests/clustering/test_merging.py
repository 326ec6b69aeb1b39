from itertools import combinations

import numpy as np
import pytest
from scvi_graph.clustering._groups import Groups

from scvi_graph.clustering._merging import merge
from scvi_graph.utils.kmeans import kmeans


def plain_comparison(first, second, evidence, caution):
    counts = evidence.counts.toarray().astype(float)
    totals = counts.sum(axis=1, keepdims=True)
    counts *= np.minimum(1, 2 * np.median(totals) / totals)
    a, b = counts[first].sum(axis=0), counts[second].sum(axis=0)
    noise = np.minimum(a, 0.25).sum() / a.sum() + np.minimum(b, 0.25).sum() / b.sum()
    p, q = a / a.sum(), b / b.sum()
    gaps = (np.sqrt(p) - np.sqrt(q)) ** 2
    return max(gaps.sum() - noise, 0), ((gaps / (p + q + caution * noise / len(p) + 5e-6)) ** 4).sum()


def plain_cost(first, second, evidence):
    distance, markers = plain_comparison(first, second, evidence, 20)
    size = first.sum() * second.sum() / (first.sum() + second.sum())
    links = second[evidence.neighbors[first]].sum() + first[evidence.neighbors[second]].sum()
    return size * (distance + 0.01) * (markers + 0.3) / (links / size + 0.01) ** 0.8


def levels(leaves, merges):
    """Give the cells' groups before any merge, and after each."""
    found = [leaves]
    for kept, absorbed in merges:
        found.append(np.where(found[-1] == absorbed, kept, found[-1]))
    return found


def test_joined_groups_compare_as_their_cells_do(populations):
    _, evidence, types = populations([40, 30, 20])
    groups = Groups(types, evidence)
    groups.join(0, 2)
    found = np.ravel(groups.compare(0, np.array([1]), 100))
    np.testing.assert_allclose(found, plain_comparison(types != 1, types == 1, evidence, 100), rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_each_merge_is_the_cheapest_by_the_plain_formula(populations, seed):
    latent, evidence, _ = populations([60, 40, 20], seed)
    leaves = kmeans(latent, 9, np.random.default_rng(seed))
    merges = merge(Groups(leaves, evidence))
    for labels, pair in zip(levels(leaves, merges), merges, strict=False):
        costs = {(a, b): plain_cost(labels == a, labels == b, evidence) for a, b in combinations(np.unique(labels), 2)}
        assert costs[tuple(sorted(pair))] == pytest.approx(min(costs.values()), rel=1e-3)
