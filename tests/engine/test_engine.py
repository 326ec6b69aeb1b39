"""The pipeline on arrays alone."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

from scvi_graph import datasets
from scvi_graph.engine import Engine, from_saved, to_saved
from scvi_graph.preprocessing import Cells, Counts
from scvi_graph.settings import choose_settings
from scvi_graph.train import Devices, TrainingOptions

ADATA = datasets.simulate(300, 100, 3, n_batches=2, batch_effect=0.3, marker_fraction=0.2)
IS_QUERY = (ADATA.obs["batch"] == "batch_1").to_numpy()
OPTIONS = TrainingOptions(Devices.resolve("cpu", 1, 1, "auto"), {"callbacks": [], "enable_progress_bar": False})


def cells_of(rows, batch):
    covariates = np.full((rows.sum(), 1), batch), (batch + 1,), np.empty((rows.sum(), 0), dtype=np.float32)
    return Cells(Counts(ADATA.X[rows]), np.arange(100), *covariates)


def types(engine, embedding):
    return engine.assign(embedding.latent, engine.fitted.hierarchy.cut())


REFERENCE, QUERY = cells_of(~IS_QUERY, 1), cells_of(IS_QUERY, 2)


@pytest.fixture(scope="module", params=["SCMGCA", "ZIGACL"])
def untrained(request):
    settings = choose_settings(request.param, "default", {"pretrain_steps": 40, "finetune_steps": 6}, True)
    return Engine.create(request.param, settings, (100, 0, (2,)), 3, None, seed=0)


@pytest.fixture(scope="module")
def result(untrained):
    return untrained.fit(REFERENCE, OPTIONS, seed=0)


def test_a_fit_gives_a_new_engine_that_finds_the_types(untrained, result):
    assert_array_equal(result.engine.embed(REFERENCE).latent, result.embedding.latent)
    assert adjusted_rand_score(ADATA.obs["cell_type"][~IS_QUERY], types(result.engine, result.embedding)) > 0.95
    with pytest.raises(RuntimeError, match="not trained"):
        untrained.embed(REFERENCE)


def test_an_adapted_engine_labels_a_query_and_keeps_the_reference(result):
    engine = result.engine.adapt(QUERY, result.engine.judge(QUERY), seed=0)
    embedding = engine.embed(QUERY)
    assert adjusted_rand_score(ADATA.obs["cell_type"][IS_QUERY], types(engine, embedding)) > 0.95
    assert_array_equal(engine.embed(REFERENCE).latent, result.embedding.latent)
    assert (result.engine.module.sizes.n_categories, engine.module.sizes.n_categories) == ((2,), (3,))


def test_a_first_fit_sizes_the_networks_anew_and_the_sizes_are_saved(untrained):
    fitted = replace(untrained, settings=replace(untrained.settings, n_latent=5)).fit(REFERENCE, OPTIONS, seed=0)
    loaded = from_saved(*to_saved(replace(fitted.engine, settings=untrained.settings)))
    assert fitted.embedding.latent.shape == (150, 5)
    assert_array_equal(loaded.embed(REFERENCE).latent, fitted.embedding.latent)
