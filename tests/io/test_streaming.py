import anndata
import numpy as np
import pytest
from scipy import sparse

import scvi_graph
from scvi_graph.data import get_counts
from scvi_graph.io import _streaming
from scvi_graph.utils.lazy import is_lazy

CELLS = scvi_graph.datasets.simulate(90, 60, 3)


@pytest.fixture(autouse=True)
def _several_blocks(monkeypatch):
    monkeypatch.setattr(_streaming, "_BLOCK_ENTRIES", 40 * 60)


def write(adata, path):
    (adata.write_zarr if path.suffix == ".zarr" else adata.write_h5ad)(path)
    return path


def assert_streamed_alike(*paths, **options):
    whole, streamed = (scvi_graph.read(*paths, **options, stream_above_gb=size) for size in (1, 1e-5))
    layer = options.get("layer")
    assert (is_lazy(whole.layers[layer]), is_lazy(streamed.layers[layer])) == (False, True)
    assert streamed.obs.equals(whole.obs)
    assert streamed.var.equals(whole.var)
    np.testing.assert_array_equal(*(get_counts(each, layer).take().toarray() for each in (streamed, whole)))
    return streamed


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
@pytest.mark.parametrize("storage", [sparse.csr_matrix, sparse.csc_matrix, sparse.csr_matrix.toarray])
@pytest.mark.parametrize("options", [{"layer": "counts"}, {"use_raw": True, "min_counts": 900}])
def test_counts_above_the_size_stay_on_disk(tmp_path, suffix, storage, options):
    adata = anndata.AnnData(storage(CELLS.X), CELLS.obs.copy(), CELLS.var.copy(), layers={"counts": storage(CELLS.X)})
    adata.raw, adata.X = adata, np.log1p(adata.X)
    assert_streamed_alike(write(adata, tmp_path / f"cells.{suffix}"), **options)


def test_antibodies_are_taken_out_of_streamed_counts(tmp_path):
    adata = CELLS.copy()
    adata.var["feature_types"] = ["Gene Expression"] * 55 + ["Antibody Capture"] * 5
    streamed = assert_streamed_alike(write(adata, tmp_path / "cells.h5ad"))
    np.testing.assert_array_equal(streamed.obsm["protein_counts"], CELLS.X[:, 55:].toarray())


def test_inputs_that_fit_together_are_in_memory_though_one_exceeds_its_share(tmp_path):
    paths = write(CELLS.copy(), tmp_path / "large.h5ad"), write(CELLS[:3].copy(), tmp_path / "small.h5ad")
    found = scvi_graph.read(*paths, stream_above_gb=1.2 * 8 * CELLS.X.nnz / 1e9)
    np.testing.assert_array_equal(found.X.toarray(), sparse.vstack([CELLS.X, CELLS.X[:3]]).toarray())


def test_streamed_inputs_are_stacked_with_small_ones(tmp_path):
    dense = CELLS[:, ::-1].copy()
    dense.X = dense.X.toarray()
    parts = {"a.h5ad": CELLS.copy(), "b.zarr": dense, "c.h5ad": CELLS[:3, 2:].copy()}
    assert assert_streamed_alike(*(write(part, tmp_path / name) for name, part in parts.items())).shape == (183, 58)
