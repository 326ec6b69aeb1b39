import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from scvi_graph.utils.arrays import group_means, group_rows, sample_of, unit_rows
from scvi_graph.utils.parallel import map_pieces, slices


@given(st.lists(st.integers(0, 4), min_size=1, max_size=30))
def test_groups(groups):
    groups = np.array(groups)
    values = np.random.default_rng(0).poisson(1, (len(groups), 3)).astype(np.float32)
    members = {group: np.flatnonzero(groups == group).tolist() for group in set(groups.tolist())}
    assert {group: rows.tolist() for group, rows in group_rows(groups)} == members
    expected = [values[members[group]].mean(axis=0) if group in members else np.zeros(3) for group in range(6)]
    assert_allclose(group_means(values, groups, 6), expected, rtol=1e-6)
    assert_allclose(group_means(sparse.csr_array(values), groups, 6), expected, rtol=1e-6)


def test_unit_rows_keep_zeros():
    assert_allclose(unit_rows(np.array([[3.0, -4], [0, 0]])), [[0.6, -0.8], [0, 0]])


@given(st.integers(0, 40), st.integers(1, 40))
def test_a_sample_is_sorted_and_distinct(n_rows, limit):
    rows = 3 * np.arange(n_rows)
    found = sample_of(rows, limit, np.random.default_rng(0))
    assert len(found) == min(n_rows, limit)
    assert found.tolist() == sorted(set(found) & set(rows))


@given(st.integers(0, 100), st.integers(1, 30))
def test_chunked_work_comes_back_whole_and_in_order(n_rows, size):
    chunks = map_pieces(lambda rows: range(n_rows)[rows], slices(n_rows, size), "")
    assert [row for chunk in chunks for row in chunk] == list(range(n_rows))
