import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

pytestmark = pytest.mark.filterwarnings("ignore:The data have")


@pytest.fixture(scope="module", params=["default", "paper"])
def reference(request, fit, population):
    """A model whose clusters are named after the cell types."""
    cells = population[population.obs["batch"] != "batch_2"].copy()
    model = fit(cells, preset=request.param, n_genes=100, lr=5e-3)
    model.rename_clusters(pd.crosstab(model.predict(), cells.obs["cell_type"]).idxmax(axis=1))
    return model


def accuracy(model):
    return np.mean(model.predict().astype(str) == model.adata.obs["cell_type"].astype(str))


def test_names_carry_over_without_training(model_class, reference, query, tmp_path):
    reference.save(tmp_path / "model")
    models = [model_class.load_query_data(query, given) for given in (reference, tmp_path / "model")]
    assert models[0].is_trained
    assert accuracy(models[0]) > 0.95
    assert list(models[0].predict().cat.categories) == list(reference.predict().cat.categories)
    np.testing.assert_array_equal(*(model.get_latent_representation() for model in models))


def test_training_moves_only_the_new_batch(model_class, reference, query, cells, tmp_path):
    latent, weights = reference.get_latent_representation(), reference.module.state_dict()
    model = model_class.load_query_data(query, reference)
    untrained = model.get_latent_representation()
    np.testing.assert_array_equal(model.get_latent_representation(cells), latent)
    model.train(10, plan_kwargs={"weight_decay": 0.1}, enable_progress_bar=False)
    assert not np.allclose(model.get_latent_representation(), untrained)
    assert accuracy(model) > 0.95
    for name, value in weights.items():
        assert torch.equal(model.module.state_dict()[name][tuple(map(slice, value.shape))], value), name
    model.save(tmp_path / "query")
    for each in (reference, model, model_class.load(tmp_path / "query")):
        np.testing.assert_array_equal(each.get_latent_representation(cells), latent)
        assert each.predict(cells).equals(reference.predict())
    reloaded = model_class.load(tmp_path / "query", query)
    np.testing.assert_array_equal(reloaded.get_latent_representation(), model.get_latent_representation())


@pytest.mark.parametrize("stored", [sparse.csr_matrix, sparse.csc_matrix, sparse.csr_matrix.toarray])
def test_missing_reordered_and_padded_genes_give_the_same(model_class, reference, query, stored, tmp_path):
    query.X, query.uns["note"] = stored(sparse.csr_matrix(query.X)), "kept"
    query.var["symbol"], query.var["is_mt"] = query.var_names.str.upper(), False
    missing = query[:, np.arange(120) % 10 > 0].copy()
    reordered, padded = missing[:, ::-1].copy(), missing[:, ::-1].copy()
    model_class.prepare_query_anndata(padded, reference)
    assert (list(padded.var_names), padded.uns["note"]) == (list(query.var_names), "kept")
    np.testing.assert_array_equal(padded.to_df(), query.to_df() * (np.arange(120) % 10 > 0))
    padded.write_h5ad(tmp_path / "padded.h5ad")
    with pytest.warns(UserWarning, match="of the model's 100 genes"):
        first, *others = (model_class.load_query_data(each, reference) for each in (missing, reordered, padded))
    assert accuracy(first) > 0.95
    for other in others:
        np.testing.assert_allclose(other.get_latent_representation(), first.get_latent_representation(), atol=1e-3)


def test_preparing_can_leave_the_query_alone(model_class, saved, query):
    part = query[:, 5:].copy()
    names = model_class.prepare_query_anndata(part, saved, return_reference_var_names=True)
    prepared = model_class.prepare_query_anndata(part, str(saved), inplace=False)
    assert list(names) == list(prepared.var_names) == list(query.var_names)
    assert part.n_vars == 115


def test_a_query_of_known_batches_has_nothing_to_train(model_class, trained, cells):
    model = model_class.load_query_data(cells, trained)
    with pytest.warns(UserWarning, match="nothing to train"):
        model.train()
    np.testing.assert_array_equal(model.get_latent_representation(), trained.get_latent_representation())


def test_one_cell_of_a_new_batch_is_labelled(model_class, reference, query):
    with pytest.warns(UserWarning, match="too few to correct"):
        model = model_class.load_query_data(query[:1].copy(), reference)
    assert accuracy(model) == 1
    assert model.cluster_summary()["n_cells"].sum() == 1


def test_a_query_is_a_reference_in_turn(model_class, trained, query, assert_finite):
    first, later = model_class.load_query_data(query, trained), query.copy()
    later.obs["batch"] = "batch_3"
    second = model_class.load_query_data(later, first)
    second.train(2, enable_progress_bar=False)
    assert_finite(second)
    np.testing.assert_array_equal(second.get_latent_representation(query), first.get_latent_representation())


def test_further_covariates_grow_too(fit, model_class, cells, query, assert_finite):
    cells.obs["site"], query.obs["site"] = ["a", "b"] * 120, ["b", "c"] * 60
    reference = fit(cells, covariates=np.array(["site"]), max_epochs=2)
    model = model_class.load_query_data(query, reference)
    model.train(2, enable_progress_bar=False)
    assert_finite(model)
    np.testing.assert_array_equal(model.get_latent_representation(cells), reference.get_latent_representation())


def test_a_type_that_the_reference_lacks_is_flagged(fit, model_class, cells, query):
    reference = fit(cells[cells.obs["cell_type"] != "type_2"].copy(), n_clusters=2)
    summary = model_class.load_query_data(query, reference).cell_summary()
    is_withheld = query.obs["cell_type"] == "type_2"
    assert summary["is_novel"][is_withheld].mean() > 0.8
    assert summary["is_novel"][~is_withheld].mean() < 0.2


def test_a_bad_query_is_refused_and_left_alone(model_class, trained, query):
    with pytest.raises(ValueError, match="same species"):
        model_class.load_query_data(few := query[:, :30].copy(), trained)
    query.obs["batch"] = query.obs_names
    with pytest.raises(ValueError, match="barcodes"):
        model_class.load_query_data(query, trained)
    assert not few.uns
    assert not query.uns
