import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from scvi_graph.utils.sparse_rows import sparse_block

positions = st.none() | st.lists(st.integers(0, 8), max_size=9).map(lambda found: np.array(found, dtype=np.int64))


@given(st.integers(0, 1000), positions, positions)
def test_a_block_is_what_indexing_gives(seed, rows, columns):
    dense = np.random.default_rng(seed).poisson(0.7, (9, 9)).astype(np.float32)
    expected = dense[slice(None) if rows is None else rows][:, slice(None) if columns is None else columns]
    assert_array_equal(sparse_block(sparse.csr_array(dense), rows, columns).toarray(), expected)
