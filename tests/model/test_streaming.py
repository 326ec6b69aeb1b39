"""Counts that stay on disk give the results of counts in memory."""

import os

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import zarr

from scvi_graph import SCMGCA, tl
from scvi_graph.data import get_counts
from scvi_graph.preprocessing import _counts


def fit(adata, layer=None):
    SCMGCA.setup_anndata(adata, layer, batch_key="batch")
    model = SCMGCA(adata, 3, pretrain_steps=20, finetune_steps=4)
    model.train(accelerator="cpu", enable_progress_bar=False)
    return model


@pytest.fixture(autouse=True)
def _several_chunks(monkeypatch):
    monkeypatch.setattr(_counts, "_CHUNK_ENTRIES", 100 * 120)


@pytest.fixture(scope="module")
def in_memory(population):
    return fit(population.copy())


@pytest.fixture(scope="module")
def folder(population, tmp_path_factory):
    """Files with sparse counts in `X`, and dense ones in a layer."""
    adata, folder = population.copy(), tmp_path_factory.mktemp("stored")
    adata.layers["dense"] = adata.X.toarray()
    adata.write_h5ad(folder / "cells.h5ad")
    adata.write_zarr(folder / "cells.zarr")
    return folder


def assert_same(model, expected):
    np.testing.assert_allclose(model.get_latent_representation(), expected.get_latent_representation(), atol=1e-3)
    assert model.predict().tolist() == expected.predict().tolist()
    np.testing.assert_allclose(model.cell_summary()["novelty"], expected.cell_summary()["novelty"], rtol=1e-3)


@pytest.mark.parametrize(("name", "layer"), [("cells.h5ad", None), ("cells.zarr", None), ("cells.zarr", "dense")])
def test_a_lazy_anndata_gives_the_same(in_memory, folder, name, layer):
    adata = anndata.experimental.read_lazy(folder / name)
    model = fit(adata, layer)
    assert_same(model, in_memory)
    adata.obs["cluster"] = model.predict()
    expected = tl.markers(in_memory.adata, "cell_type")
    assert tl.markers(adata, "cell_type", layer=layer)["gene"].tolist() == expected["gene"].tolist()


def test_a_lazy_query_and_an_open_store_are_labelled(in_memory, folder):
    lazy, store = (
        anndata.experimental.read_lazy(folder / "cells.h5ad"),
        zarr.open_group(folder / "cells.zarr", mode="r"),
    )
    assert SCMGCA.load_query_data(lazy, in_memory).predict().tolist() == in_memory.predict().tolist()
    for counts in (anndata.io.sparse_dataset(store["X"]), store["layers/dense"]):
        opened = anndata.AnnData(counts, lazy.obs, lazy.var)
        assert in_memory.predict(opened).tolist() == in_memory.predict().tolist()


@pytest.mark.slow
def test_a_sample_of_a_lazy_anndata_trains_a_model_that_labels_its_parts(in_memory, folder):
    atlas = anndata.experimental.read_lazy(folder / "cells.zarr")
    model = fit(atlas[::2].copy())
    expected = model.predict(in_memory.adata)
    found = pd.concat(model.predict(atlas[start : start + 170].copy()) for start in range(0, atlas.n_obs, 170))
    assert found.index.tolist() == expected.index.tolist()
    assert np.mean(found.to_numpy() == expected.to_numpy()) > 0.98


def test_lazy_counts_outlast_a_normalisation_and_a_reordering_is_noticed(in_memory, folder):
    adata = anndata.experimental.read_lazy(folder / "cells.zarr")
    model, counts = fit(adata), adata.X
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    assert_same(model, in_memory)
    with pytest.raises(ValueError, match="log-normalised"):
        SCMGCA.setup_anndata(adata)
    adata.X = counts[np.arange(adata.n_obs)[::-1]]
    assert np.mean(model.predict().to_numpy() == in_memory.predict().to_numpy()[::-1]) > 0.95


@pytest.mark.slow
def test_the_passes_run_on_a_cluster_of_processes(in_memory, folder):
    from distributed import Client

    adata, other = (anndata.experimental.read_lazy(folder / name) for name in ("cells.zarr", "cells.h5ad"))
    with Client(n_workers=0, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        client.cluster.scale(2)  # The first pass starts before they do, as with queued jobs.
        processes = set(get_counts(adata).map(lambda *_: os.getpid(), "Asking"))
        assert processes
        assert os.getpid() not in processes
        model = fit(adata)
        assert_same(model, in_memory)
        assert model.predict(other).tolist() == in_memory.predict().tolist()
        assert len(tl.markers(adata, "cell_type"))
