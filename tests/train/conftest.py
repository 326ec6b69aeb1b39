import pytest
import scvi
import torch

from scvi_graph import SCMGCA, ZIGACL, datasets


@pytest.fixture(
    scope="session", params=[SCMGCA, pytest.param(ZIGACL, marks=pytest.mark.slow)], ids=lambda model: model.__name__
)
def model_class(request):
    return request.param


@pytest.fixture(autouse=True)
def _in_an_empty_folder_without_a_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scvi.settings, "_seed", None)


@pytest.fixture
def new_model(model_class):
    """Make an untrained model whose fit has 8 epochs of pretraining and 3 of self-training, of 4 steps each."""

    def new_model(**settings):
        adata = datasets.simulate(200, 80, 3, n_batches=2, batch_effect=0.2, marker_fraction=0.3)
        model_class.setup_anndata(adata, batch_key="batch")
        return model_class(adata, 3, **{"batch_size": 50, "pretrain_steps": 32, "finetune_steps": 12} | settings)

    return new_model


@pytest.fixture(scope="session")
def have_equal_weights():
    def have_equal_weights(first, second):
        return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)

    return have_equal_weights
