"""Everything public that comes from `BaseModelClass` works, or refuses with a reason."""

import copy

import numpy as np
import pytest
import torch
from scvi.model.base import BaseModelClass

REFUSED = {
    "convert_legacy_save": "legacy format",
    "differential_abundance": "posterior",
    "setup_annbatch": "backed",
    "transfer_fields": "need no setup",
    "update_setup_method_args": "fixed",
}
PROPERTIES = {
    *("adata", "adata_manager", "device", "get_normalized_function_name", "history", "is_trained", "registry"),
    *("run_id", "run_name", "summary_string", "test_indices", "train_indices", "validation_indices"),
}
METHODS = {
    *("data_registry", "deregister_manager", "get_anndata_manager", "get_from_registry", "get_setup_arg"),
    *("get_state_registry", "get_var_names", "to_device", "view_anndata_setup", "view_registry"),
    *("view_setup_args", "view_setup_method_args", "load_registry"),
    *("get_normalized_expression", "load", "register_manager", "save", "setup_anndata", "train"),
}


@pytest.fixture(params=["with data", "without data", "query"])
def any_model(request, model_class, saved, cells, query):
    if request.param == "query":
        return model_class.load_query_data(query, saved, accelerator="cpu")
    return model_class.load(saved, cells if request.param == "with data" else None, accelerator="cpu")


def test_scvi_tools_has_added_nothing_unexamined():
    assert {name for name in dir(BaseModelClass) if not name.startswith("_")} <= {*REFUSED, *PROPERTIES, *METHODS}


def test_what_cannot_work_says_why(any_model):
    for name, reason in REFUSED.items():
        with pytest.raises(NotImplementedError, match=reason):
            getattr(any_model, name)(any_model.adata)


def test_descriptions_need_no_data(any_model, cells, saved, capsys):
    values = {name: getattr(any_model, name) for name in PROPERTIES}
    assert (values["is_trained"], values["device"]) == (True, torch.device("cpu"))
    assert callable(getattr(any_model, values["get_normalized_function_name"]))
    assert list(any_model.get_var_names()) == list(cells.var_names)
    assert any_model.get_setup_arg("batch_key") == any_model.load_registry(saved)["setup_args"]["batch_key"] == "batch"
    assert set(any_model.get_state_registry("batch").categorical_mapping) - {"batch_2"} == {"batch_0", "batch_1"}
    views = any_model.view_registry, any_model.view_anndata_setup, any_model.view_setup_method_args
    for view in (*views, lambda: any_model.view_setup_args(saved)):
        view()
        assert "batch_key" in capsys.readouterr().out
    any_model.to_device("cpu")
    assert len(any_model.predict(cells)) == 240


def test_only_the_own_cells_have_a_manager(any_model, cells):
    other = cells[:, ::-1].copy()
    assert any_model.get_anndata_manager(other) is None
    for call in (lambda: any_model.get_from_registry(other, "X"), lambda: any_model.view_anndata_setup(other)):
        with pytest.raises(ValueError, match="own cells"):
            call()
    if any_model.adata is None:
        for call in (any_model.deregister_manager, any_model.predict, any_model.train):
            with pytest.raises(ValueError, match="without data"):
                call()
        with pytest.raises(ValueError, match="without data"):
            any_model.data_registry("X")
        return
    any_model.deregister_manager()
    assert any_model.get_anndata_manager(any_model.adata) is any_model.adata_manager
    assert any_model.data_registry("X") is any_model.adata.X
    assert len(any_model.get_from_registry(any_model.adata, "batch")) == any_model.adata.n_obs


def test_the_cells_can_be_replaced(any_model, trained, cells):
    any_model.adata = part = cells[100::-1, ::-1].copy()
    assert any_model.predict().equals(trained.predict().iloc[100::-1])
    assert list(any_model.get_var_names()) == list(cells.var_names)
    unseen = cells.copy()
    unseen.obs["batch"] = "new"
    for bad, message in ((unseen, "load_query_data"), (cells[:, :5].copy(), "genes"), (None, "None")):
        with pytest.raises(ValueError, match=message):
            any_model.adata = bad
    assert any_model.adata is part


def test_a_deep_copy_is_a_model_of_its_own(trained):
    latent, twin = trained.get_latent_representation(), copy.deepcopy(trained)
    twin.train(2, enable_progress_bar=False)
    assert not np.allclose(twin.get_latent_representation(), latent)
    np.testing.assert_array_equal(trained.get_latent_representation(trained.adata.copy()), latent)
