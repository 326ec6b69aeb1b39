"""The model's own cells are changed in place after training, as in any scanpy analysis."""

import anndata
import numpy as np
import pytest
import scanpy as sc
from scipy import sparse

pytestmark = pytest.mark.filterwarnings("ignore:zero-centering", "ignore:::mudata")


def normalise(adata):
    sc.pp.normalize_total(adata, target_sum=1e4)


def log_normalise(adata, base=None):
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata, base=base)


def scale(adata):
    log_normalise(adata)
    sc.pp.scale(adata, max_value=10)


def scale_beside_raw(adata):
    log_normalise(adata)
    adata.raw = adata.copy()
    sc.pp.scale(adata)


@pytest.mark.parametrize("change", [normalise, log_normalise, lambda adata: log_normalise(adata, 2), scale_beside_raw])
def test_every_result_and_the_saved_folder_outlast_a_normalisation(model, model_class, trained, tmp_path, change):
    change(model.adata)
    values, layers = sparse.csr_array(model.adata.X, copy=True), set(model.adata.layers)
    assert model.cell_summary().equals(trained.cell_summary())
    assert model.differential_expression().equals(trained.differential_expression())
    model.save(tmp_path / "model", save_anndata=True)
    assert set(model.adata.layers) == layers
    for given in (None, anndata.read_h5ad(tmp_path / "model" / "adata.h5ad")):
        loaded = model_class.load(tmp_path / "model", given)
        assert loaded.cell_summary().equals(trained.cell_summary())
        assert (sparse.csr_array(loaded.adata.X) != values).nnz == 0


def test_normalised_proteins_are_saved_with_their_counts(fit, model_class, mdata, tmp_path):
    model = fit(mdata, modalities={"rna_layer": "rna", "protein_layer": "adt"}, batch_key=None, max_epochs=2)
    latent = model.get_latent_representation()
    log_normalise(mdata["rna"])
    scale(mdata["adt"])
    model.save(tmp_path / "model", save_anndata=True)
    np.testing.assert_array_equal(model_class.load(tmp_path / "model").get_latent_representation(), latent)


def test_labels_outlast_the_loss_of_the_counts_and_no_unreadable_folder_is_saved(model, tmp_path):
    labels, summary = model.predict(), model.cluster_summary()
    scale(model.adata)
    assert model.predict().equals(labels)
    assert model.cluster_summary().equals(summary)
    with pytest.raises(ValueError, match="raw counts"):
        model.get_normalized_expression(library_size="latent")
    with pytest.raises(ValueError, match="raw counts"):
        model.save(tmp_path / "model", save_anndata=True)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def order(cells):
    """A shuffle within each batch."""
    order, rng = np.arange(240), np.random.default_rng(0)
    for rows in cells.obs.groupby("batch", observed=True).indices.values():
        order[rows] = rng.permutation(rows)
    return order


@pytest.mark.parametrize("is_same_array", [False, True])
def test_reordered_counts_get_their_own_labels(model, order, is_same_array):
    model.adata.X = model.adata.X.toarray()
    labels = model.predict().to_numpy()
    if is_same_array:
        model.adata.X[:] = model.adata.X[order]
    else:
        model.adata.X = model.adata.X[order]
    assert model.predict().tolist() == labels[order].tolist() != labels.tolist()


@pytest.mark.parametrize("change", [log_normalise, scale])
def test_reordered_values_that_are_no_counts_are_refused(model, order, change):
    model.predict()
    change(model.adata)
    model.adata.X = model.adata.X[order]
    with pytest.raises(ValueError, match="raw counts"):
        model.predict()


def test_changed_batches_are_noticed(model):
    model.predict()
    model.adata.obs["batch"] = "new"
    with pytest.raises(ValueError, match="load_query_data"):
        model.predict()
