import anndata
import dask.array
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from scvi_graph.preprocessing import Cells, Counts, _counts

DENSE = np.random.default_rng(0).poisson(0.8, (23, 9)) * (np.arange(23) != 4)[:, None]


def untidy(dense):
    """CSR with each count in two entries, in falling order, and with stored zeros."""
    parts = np.hstack([dense // 2, dense - dense // 2])[:, ::-1]
    columns = np.tile(np.arange(dense.shape[1])[::-1], 2 * len(dense))
    return sparse.csr_matrix((parts.ravel().astype(np.float32), columns, np.arange(len(dense) + 1) * parts.shape[1]))


def wide_indices(dense):
    matrix = sparse.csr_array(dense.astype(np.float32))
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


IN_MEMORY = {
    "dense": np.array,
    "uint8": lambda dense: dense.astype(np.uint8),
    "float16": lambda dense: dense.astype(np.float16),
    "fortran": np.asfortranarray,
    "csr_matrix": sparse.csr_matrix,
    "csr_array": lambda dense: sparse.csr_array(dense.astype(np.float32)),
    "csc": sparse.csc_matrix,
    "coo": sparse.coo_array,
    "untidy": untidy,
    "wide_indices": wide_indices,
    "dask dense": lambda dense: dask.array.from_array(dense, chunks=(7, 4)),
    "dask csr": lambda dense: dask.array.from_array(dense, chunks=(3, 9)).map_blocks(sparse.csr_matrix),
    "dask csc": lambda dense: dask.array.from_array(dense, chunks=(23, 4)).map_blocks(sparse.csc_matrix),
}


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(_counts, "_CHUNK_ENTRIES", 45)


@pytest.fixture(params=[*IN_MEMORY, "backed dense", "backed csr_matrix", "backed csc"])
def stored(request, tmp_path):
    matrix = IN_MEMORY[request.param.removeprefix("backed ")](DENSE)
    if not request.param.startswith("backed"):
        yield matrix
        return
    anndata.AnnData(matrix).write_h5ad(tmp_path / "cells.h5ad")
    adata = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    yield adata.X
    adata.file.close()


def test_every_storage_reads_alike(stored):
    counts = Counts(stored)
    assert (counts.shape, counts.maximum, counts.is_fractional) == (DENSE.shape, DENSE.max(), False)
    assert_array_equal(counts.totals, DENSE.sum(axis=1))
    assert_array_equal(np.vstack([chunk.toarray() for _, chunk in counts.chunks()]), DENSE)
    for rows in (None, np.array([22, 0, 4, 4, 11]), np.arange(0)):
        for genes in (None, np.arange(9), np.array([8, 2, 3])):
            found = counts.take(rows, genes)
            expected = DENSE[slice(None) if rows is None else rows][:, slice(None) if genes is None else genes]
            assert (found.format, found.dtype) == ("csr", np.float32)
            assert_array_equal(found.toarray(), expected)


def test_an_untidy_matrix_is_not_tidied_in_place():
    matrix = untidy(DENSE)
    counts = Counts(matrix)
    assert counts.take().nnz < matrix.nnz
    counts.take(np.arange(5))
    for part in ("data", "indices", "indptr"):
        assert_array_equal(getattr(matrix, part), getattr(untidy(DENSE), part))


@given(st.integers(0, 22), st.integers(0, 8), st.sampled_from([-1, np.nan, np.inf]), st.booleans())
def test_the_first_invalid_value_is_located(row, column, value, is_sparse):
    matrix = DENSE.astype(float)
    matrix[row, column] = value
    with pytest.raises(ValueError, match=f"hold 1 negative.* at cell {row}, gene {column}\\."):
        Counts(sparse.csr_array(matrix) if is_sparse else matrix)


@pytest.mark.parametrize(("matrix", "message"), [(np.zeros((0, 3)), "empty"), (np.array([["1"]]), "must be numbers")])
def test_other_things_are_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        Counts(matrix)


def test_one_fraction_is_noticed():
    matrix = DENSE.astype(float)
    matrix[-1, -1] = 0.5
    assert Counts(matrix).is_fractional


def test_observations_put_genes_in_the_models_order_with_zeros_for_missing_ones():
    cells = Cells(Counts(DENSE), np.array([7, -1, 0, 3]), np.zeros((23, 1), dtype=int), (1,), np.empty((23, 0)))
    genes, expected = np.arange(3), DENSE[:, [7, 0, 0]] * [1, 0, 1]
    assert_array_equal(cells.take(None, genes).toarray(), expected)
    assert_array_equal(cells.select(cells.counts.take(), genes).toarray(), expected)


def test_only_the_blocks_with_wanted_rows_are_read():
    read = []

    def noting(block, block_id):
        read.append(block_id[0])
        return block

    counts = Counts(dask.array.from_array(DENSE, chunks=(4, 9)).map_blocks(noting, meta=DENSE[:0]))
    read.clear()
    assert_array_equal(counts.take(np.array([20, 3, 4])).toarray(), DENSE[[20, 3, 4]])
    assert sorted(read) == [0, 1, 5]
