from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scvi_graph.clustering._groups import Groups
from scvi_graph.clustering._separation import MergeScorer, clearance, moments_of

from scvi_graph.utils.arrays import group_means


@pytest.mark.parametrize(("closeness", "is_separate"), [(0, True), (0.7, False)])
def test_small_types_that_the_embedding_crowds_are_separate_unless_they_overlap(populations, closeness, is_separate):
    # The last type has fewer cells than a cell has neighbours, so the graph links it to the others.
    points, evidence, types = populations([600, 40, 14])
    points = points + np.float32(20) * (types == 0)[:, None]
    toward = np.outer(types == 2, points[types == 1].mean(axis=0) - points[types == 2].mean(axis=0))
    evidence = replace(evidence, points=(points + closeness * toward).astype(np.float32))
    separations, _ = MergeScorer(points + 0.9 * toward, evidence)([(1, 2), (0, 1)], types, Groups(types, evidence))
    assert (separations[0] >= 1) == is_separate


def test_a_few_odd_cells_do_not_weaken_the_other_splits(populations):
    points, evidence, types = populations([4000, 4000, 2])
    # Overlapping and far from the origin, so that the test which weighs divergence is the weakest.
    overlapping = points - 0.7 * group_means(points, types, 3)[types] + 2
    evidence, counts = replace(evidence, points=overlapping), evidence.counts.toarray()
    counts[types == 2] = 400 * np.eye(200)[-1]
    separations = [
        MergeScorer(points, each)([(0, 1), (0, 2)], types, Groups(types, each))[0][0]
        for each in (evidence, replace(evidence, counts=sparse.csr_array(counts)))
    ]
    assert separations[1] == pytest.approx(separations[0], rel=0.02)


@given(st.integers(0, 1000), st.integers(2, 40), st.integers(2, 40), st.integers(1, 8))
def test_clearance_is_the_standardised_gap_along_the_line_between_the_means(seed, n_first, n_second, width):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(0, 1, (n_first, width)), rng.normal(2, 3, (n_second, width))
    line = first.mean(axis=0) - second.mean(axis=0)
    along = first @ line, second @ line
    expected = (along[0].mean() - along[1].mean()) / np.sqrt((along[0].var() + along[1].var()) / 2)
    joined = moments_of(first[:1]) + moments_of(first[1:])
    assert clearance(joined, moments_of(second)) == pytest.approx(expected)
