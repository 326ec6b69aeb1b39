import warnings

import numpy as np
import pytest
import scvi
import torch
from mudata import MuData

from scvi_graph import SCMGCA, ZIGACL, datasets
from scvi_graph.quality._doublets import find_doublets

_DOUBLETS = {}


@pytest.fixture(
    scope="session", params=[SCMGCA, pytest.param(ZIGACL, marks=pytest.mark.slow)], ids=lambda model: model.__name__
)
def model_class(request):
    return request.param


@pytest.fixture(autouse=True)
def _no_seed(monkeypatch):
    monkeypatch.setattr(scvi.settings, "_seed", None)


@pytest.fixture(scope="module", autouse=True)
def _doublets_found_once():
    """Hundreds of tests pass the same cells, and the search for their doublets would take a third of the time."""

    def remembered(*arrays):
        key = tuple((array.shape, array.tobytes()) for array in arrays)
        if key not in _DOUBLETS:
            _DOUBLETS[key] = find_doublets(*arrays)
        return _DOUBLETS[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("scvi_graph.quality._marks.find_doublets", remembered)
        yield


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    """These tests compare results to the last digit, in which devices differ."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


@pytest.fixture(scope="session")
def population():
    return datasets.simulate(360, 120, 3, n_batches=3, batch_effect=0.3, marker_fraction=0.2)


@pytest.fixture
def cells(population):
    """240 cells of three types, from two batches."""
    return population[population.obs["batch"] != "batch_2"].copy()


@pytest.fixture
def query(population):
    """120 cells of the same types, from a third batch."""
    return population[population.obs["batch"] == "batch_2"].copy()


@pytest.fixture
def mdata(cells):
    """The cells, with their first 20 genes as proteins."""
    with warnings.catch_warnings(action="ignore"):
        return MuData({"rna": cells[:, 20:].copy(), "adt": cells[:, :20].copy()})


@pytest.fixture(scope="session")
def fit(model_class):
    """Set up and train briefly. Keywords go to the model."""

    def fit(adata, *, layer=None, batch_key="batch", covariates=None, modalities=None, max_epochs=None, **options):
        if modalities:
            model_class.setup_mudata(adata, modalities=modalities, batch_key=batch_key)
        else:
            model_class.setup_anndata(adata, layer, batch_key, covariates)
        model = model_class(adata, **{"n_clusters": 3, "pretrain_steps": 40, "finetune_steps": 6} | options)
        model.train(max_epochs, accelerator="cpu", enable_progress_bar=False)
        return model

    return fit


@pytest.fixture(scope="session")
def trained(fit, population):
    """A model of `cells`, with 100 of their genes. Tests that change a model take `model`."""
    return fit(population[population.obs["batch"] != "batch_2"].copy(), n_genes=100, pretrain_steps=100)


@pytest.fixture(scope="session")
def saved(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "model"
    trained.save(folder)
    return folder


@pytest.fixture
def model(model_class, saved, cells):
    """A copy of `trained`."""
    return model_class.load(saved, cells, accelerator="cpu")


@pytest.fixture(scope="session")
def assert_finite():
    def assert_finite(model):
        n_cells, summary = model.adata.n_obs, model.cell_summary()
        latent, soft = model.get_latent_representation(), model.predict(soft=True)
        assert len(latent) == len(summary) == n_cells
        assert summary["cluster"].notna().all()
        assert np.isfinite(latent).all()
        assert np.isfinite(summary[["confidence", "novelty"]].to_numpy()).all()
        np.testing.assert_allclose(soft.sum(axis=1), 1, rtol=1e-4)
        np.testing.assert_allclose(model.get_normalized_expression().sum(axis=1), 1, rtol=1e-4)

    return assert_finite
