"""The inputs that users bring."""

import os
import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
import scvi
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from scvi_graph import datasets


@pytest.fixture(scope="module")
def plain_latent(fit, population):
    return fit(population[population.obs["batch"] != "batch_2"].copy(), max_epochs=2).get_latent_representation()


def agreement(model, rows=slice(None)):
    return adjusted_rand_score(model.adata.obs["cell_type"][rows], model.predict()[rows])


def test_a_normal_fit_is_silent_and_leaves_no_trace(fit, cells, tmp_path, monkeypatch, capfd, caplog):
    monkeypatch.chdir(tmp_path)
    counts, environment = cells.X.copy(), dict(os.environ)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = fit(cells)
        model.cell_summary(), model.cluster_summary(), model.get_normalized_expression(), model.rank_genes()
    assert [str(warning.message) for warning in caught] == []
    assert (capfd.readouterr(), caplog.messages) == (("", ""), [])
    assert not list(tmp_path.iterdir())
    assert {name: os.environ.get(name) for name in environment} == environment
    assert (counts != cells.X).nnz == 0
    assert agreement(model) > 0.95


@pytest.mark.parametrize("n_cells", [127, 128, 129])
def test_any_cell_count_trains(fit, cells, assert_finite, n_cells):
    assert_finite(fit(cells[:n_cells].copy(), max_epochs=2))


@pytest.mark.parametrize(
    "stored",
    [
        pytest.param(lambda counts: counts.toarray().astype(np.uint16), id="dense uint16"),
        pytest.param(lambda counts: np.asfortranarray(counts.toarray(), dtype=np.float64), id="Fortran float64"),
        pytest.param(lambda counts: sparse.csc_matrix(counts, dtype=np.int64), id="CSC int64"),
        pytest.param(lambda counts: sparse.csr_array(counts, dtype=np.int32), id="CSR array int32"),
    ],
)
def test_storage_does_not_matter(fit, cells, plain_latent, stored):
    cells.X = counts = stored(cells.X)
    np.testing.assert_array_equal(fit(cells, max_epochs=2).get_latent_representation(), plain_latent)
    assert (type(cells.X), cells.X.dtype) == (type(counts), counts.dtype)


def test_a_layer_and_a_view_give_the_same(fit, cells, population, plain_latent):
    cells.layers["counts"] = cells.X.copy()
    cells.X = cells.X.log1p()
    view = population[population.obs["batch"] != "batch_2"]
    for model in (fit(cells, layer="counts", max_epochs=2), fit(view, max_epochs=2)):
        np.testing.assert_array_equal(model.get_latent_representation(), plain_latent)
    assert not population.uns


@pytest.mark.parametrize("stored", [sparse.csr_matrix, sparse.csc_matrix, sparse.csr_matrix.toarray])
def test_a_backed_file_gives_the_same_and_stays_as_it_is(fit, model_class, cells, plain_latent, tmp_path, stored):
    cells.X = stored(sparse.csr_matrix(cells.X))
    cells.write_h5ad(path := tmp_path / "cells.h5ad")
    content, backed = path.read_bytes(), anndata.read_h5ad(path, backed="r")
    model = fit(backed, max_epochs=2)
    np.testing.assert_array_equal(model.get_latent_representation(), plain_latent)
    assert len(model.differential_expression(groupby="cell_type")) == 3 * cells.n_vars
    model.save(tmp_path / "model", save_anndata=True)
    assert model_class.load(tmp_path / "model").predict().equals(model.predict())
    assert (backed.filename, path.read_bytes()) == (path, content)
    assert model.cluster_summary()["stability"].notna().any()
    with pytest.raises(ValueError, match="to_memory"):
        model_class.setup_anndata(backed[:100])


def test_fractional_counts_get_one_notice_and_are_not_rounded(fit, cells):
    cells.X.data *= np.random.default_rng(0).uniform(0.3, 0.45, cells.X.nnz).astype(np.float32)
    with pytest.warns(UserWarning, match="fractional") as caught:
        model = fit(cells, max_epochs=2)
    assert len(caught) == 1
    totals = model.get_normalized_expression(library_size="latent").sum(axis=1)
    np.testing.assert_allclose(totals, cells.X.toarray().sum(axis=1), rtol=1e-4)


def log_normalised(adata):
    adata.layers["umis"] = adata.X.copy()
    counts = adata.X.toarray()
    adata.X = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))


def with_value(value):
    def spoil(adata):
        adata.X = adata.X.toarray()
        adata.X[[7, 9], 3] = value

    return spoil


def with_batches(make):
    def spoil(adata):
        adata.obs["batch"] = make(adata.obs)

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (log_normalised, "log-normalised.*layer='umis'"),
        *((with_value(value), "2 negative, NaN or infinite.*cell 7, gene 3") for value in (-1, np.nan, np.inf)),
        (with_batches(lambda obs: obs["batch"].mask(np.arange(len(obs)) < 4)), "'batch'.*missing for 4 cells"),
        (with_batches(lambda obs: obs.index), "240 different values.*barcodes"),
        (lambda adata: adata.obs.pop("batch"), "'batch' is not a column.*cell_type"),
    ],
)
def test_bad_input_is_refused_at_setup_and_left_alone(model_class, cells, spoil, message):
    spoil(cells)
    before = cells.copy()
    with pytest.raises(ValueError, match=message):
        model_class.setup_anndata(cells, batch_key="batch")
    pd.testing.assert_frame_equal(cells.obs, before.obs)
    assert (list(cells.uns), list(cells.obsm)) == (list(before.uns), [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 241}, "more than the 240 cells"),
        ({"n_clusters": 0}, "whole number"),
        ({"n_clusters": 2.5}, "whole number"),
        ({"preset": "best"}, "default"),
        ({"n_gene": 5}, "n_genes"),
        ({"genes": ["CD3E"]}, "CD3E"),
        ({"genes": []}, "empty"),
    ],
)
def test_bad_arguments_are_refused(model_class, cells, options, message):
    model_class.setup_anndata(cells)
    with pytest.raises(ValueError, match=message):
        model_class(cells, **options)


def test_a_model_needs_the_setup(model_class, cells):
    with pytest.raises(ValueError, match="setup_anndata"):
        model_class(cells)
    with pytest.raises(ValueError, match="AnnData"):
        model_class(cells.X)


def test_empty_cells_are_marked_and_harm_nobody(fit, cells, assert_finite):
    cells.X = cells.X.toarray()
    cells.X[:5], cells.X[5:8, :100] = 0, 0
    with pytest.warns(UserWarning, match="8 cells have no counts"):
        model = fit(cells, genes=cells.var_names[:100])
    assert_finite(model)
    assert np.flatnonzero(model.cell_summary()["is_empty"]).tolist() == list(range(8))
    assert agreement(model, slice(8, None)) > 0.95
    with pytest.warns(UserWarning, match="5 cells have no counts"):
        assert model.cell_summary(cells[:5])["is_empty"].all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_zero_and_constant_genes_pass_silently(fit, cells, assert_finite, preset):
    cells.X = cells.X.toarray()
    cells.X[:, 0], cells.X[:, 1] = 0, 3
    cells.X[cells.obs["batch"] == "batch_0", 2:4] = 0, 5
    assert_finite(fit(cells, preset=preset, max_epochs=2))


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize(("n_cells", "n_genes", "clipped"), [(240, 30, "30 principal"), (9, 120, "9 neighbours")])
def test_sizes_are_clipped_with_a_notice(fit, cells, assert_finite, n_cells, n_genes, clipped, preset):
    with pytest.warns(UserWarning, match=clipped):
        model = fit(
            cells[:n_cells, :n_genes].copy(), batch_key=None, n_clusters=2, n_pcs=50, preset=preset, max_epochs=2
        )
    assert_finite(model)


@pytest.mark.filterwarnings("ignore:Observation names")
def test_identical_cells_share_a_label(fit, cells, assert_finite):
    copies = anndata.concat([cells, cells[[0] * 100]], index_unique="-")
    model = fit(copies)
    assert_finite(model)
    assert model.predict().iloc[[0, *range(240, 340)]].nunique() == 1


@pytest.mark.filterwarnings("ignore:Observation names")
def test_repeated_cell_names_are_aligned_by_position(fit, cells, tmp_path):
    cells.obs_names, cells.obs["site"] = ["a", "b"] * 120, ["x"] * 120 + ["y"] * 120
    model = fit(cells, covariates=["site"])
    cells.obs["cluster"] = model.predict()
    cells.write_h5ad(tmp_path / "cells.h5ad")
    written = anndata.read_h5ad(tmp_path / "cells.h5ad").obs
    assert adjusted_rand_score(written["cell_type"], written["cluster"]) > 0.95
    assert model.differential_expression()["group1"].nunique() == 3


@pytest.mark.filterwarnings("ignore:Variable names")
def test_repeated_gene_names_train_and_are_never_mismatched(fit, model_class, cells):
    cells.var_names = ["twin", "twin", *cells.var_names[2:]]
    model = fit(cells, max_epochs=2)
    np.testing.assert_array_equal(model.get_latent_representation(cells.copy()), model.get_latent_representation())
    assert model.get_normalized_expression(gene_list=["twin"]).shape == (240, 2)
    for match in (model.predict, lambda other: model_class.load_query_data(other, model)):
        with pytest.raises(ValueError, match="repeated: 'twin'"):
            match(cells[:, ::-1].copy())


@pytest.mark.parametrize("values", [("b", "a"), (7, 3), (True, False), ("NA", "<script>")])
def test_the_type_of_the_batch_column_does_not_matter(fit, model_class, cells, plain_latent, values, tmp_path):
    cells.obs["batch"] = np.where(cells.obs["batch"] == "batch_0", *values)
    fit(cells, max_epochs=2).save(tmp_path / "model")
    model = model_class.load(tmp_path / "model", cells)
    np.testing.assert_array_equal(model.get_latent_representation(), plain_latent)
    assert {f"batch:{value}" for value in values} < set(model.cluster_summary())


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("batches", [["lone"] + ["rest"] * 239, [f"well{cell // 2}" for cell in range(240)]])
def test_tiny_batches_are_named(fit, cells, assert_finite, batches, preset):
    cells.obs["batch"] = batches
    with pytest.warns(UserWarning, match=f"too few to correct.*'{batches[0]}'"):
        assert_finite(fit(cells, preset=preset, max_epochs=2))


def test_hundreds_of_corrected_batches_stay_finite(fit, assert_finite):
    assert_finite(fit(datasets.simulate(2200, 60, 3, n_batches=200), max_epochs=1))


def test_one_population_from_ten_samples_is_one_cluster(fit):
    model = fit(datasets.simulate(600, 120, 1, n_batches=10), n_clusters=None, pretrain_steps=100)
    assert model.n_clusters == 1


def test_subsets_shuffles_and_copies_get_their_own_rows(trained, cells):
    labels, latent = trained.predict(), trained.get_latent_representation()
    np.testing.assert_array_equal(trained.get_latent_representation(cells), latent)
    order = np.random.default_rng(0).permutation(240)
    np.testing.assert_allclose(trained.get_latent_representation(cells[order]), latent[order], atol=1e-3)
    for rows in (order, order[:48], order[:1]):
        assert trained.predict(cells[rows]).equals(labels.iloc[rows])
    assert not cells.uns


def test_results_follow_the_models_cells_when_they_are_filtered_in_place(model):
    labels = model.predict()
    model.adata._inplace_subset_obs(np.arange(240)[:100:-1])
    assert model.predict().equals(labels.iloc[:100:-1])


def test_genes_are_aligned_by_name(trained, cells):
    extra = cells[:, :10].copy()
    extra.var_names = "other_" + extra.var_names
    changed = anndata.concat([extra, cells[:, ::-1]], axis=1, merge="same")
    latent = trained.get_latent_representation()
    np.testing.assert_allclose(trained.get_latent_representation(changed), latent, atol=1e-3)
    with pytest.warns(UserWarning, match="90 of the model's 100 genes"):
        labels = trained.predict(cells[:, ~cells.var_names.isin(trained.genes[:10])])
    assert np.mean(labels == trained.predict()) > 0.97
    cells.var_names = cells.var_names.str.upper()
    with pytest.raises(ValueError, match=r"0 of the model's 100 genes.*GENE_0"):
        trained.predict(cells)


def test_unseen_batches_point_to_query_mapping(trained, query):
    with pytest.raises(ValueError, match=r"'batch_2'.*load_query_data"):
        trained.predict(query)


def test_the_seed_alone_decides(fit, cells, plain_latent):
    def latent(seed):
        scvi.settings.seed = seed
        np.random.random(3)
        return fit(cells, max_epochs=2).get_latent_representation()

    np.testing.assert_array_equal(latent(None), plain_latent)
    first = latent(5)
    np.testing.assert_array_equal(latent(5), first)
    assert not np.allclose(first, plain_latent)


def test_rows_sorted_by_type_do_as_well(fit, cells):
    assert agreement(fit(cells[np.argsort(cells.obs["cell_type"].to_numpy(), kind="stable")].copy())) > 0.95


def test_labels_do_not_reach_training(fit, cells, plain_latent):
    del cells.obs["cell_type"]
    np.testing.assert_array_equal(fit(cells, max_epochs=2).get_latent_representation(), plain_latent)


def test_an_untrained_model_gives_no_results(model_class, cells, tmp_path):
    model_class.setup_anndata(cells)
    model_class(cells).save(tmp_path / "model")
    methods = "get_latent_representation predict cell_summary cluster_summary cluster_tree cluster_levels rank_genes"
    for model in (model_class(cells), model_class.load(tmp_path / "model", cells)):
        assert "Not Trained" in repr(model)
        for name in (*methods.split(), "get_normalized_expression", "differential_expression"):
            with pytest.raises(RuntimeError, match="not trained"):
                getattr(model, name)()
        with pytest.raises(RuntimeError, match="not trained"):
            model_class.load_query_data(cells, model)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=40, phases=[Phase.generate])
@given(
    n_cells=st.sampled_from([60, 150, 33, 20, 11, 5, 3, 2, 1]),
    n_genes=st.sampled_from([40, 70, 12, 3, 2, 1]),
    density=st.sampled_from([0.5, 1, 0.1, 0.02, 0]),
    highest=st.sampled_from([20, 1, 200, 3_000_000]),
    dtype=st.sampled_from([np.float32, np.float64, np.int64, np.uint8, bool]),
    storage=st.sampled_from([np.asarray, sparse.csr_matrix, sparse.csc_array]),
    n_batches=st.sampled_from([1, 2, 7, 40]),
    n_clusters=st.sampled_from([None, 1, 2, 5]),
    preset=st.sampled_from(["default", "paper"]),
)
def test_any_counts_give_finite_results_or_a_clear_error(
    fit, assert_finite, n_cells, n_genes, density, highest, dtype, storage, n_batches, n_clusters, preset
):
    rng = np.random.default_rng(0)
    counts = rng.integers(1, highest + 1, (n_cells, n_genes)) * (rng.random((n_cells, n_genes)) < density)
    adata = anndata.AnnData(storage(counts.astype(dtype)))
    adata.obs["batch"] = rng.integers(n_batches, size=n_cells)
    try:
        model = fit(adata, n_clusters=n_clusters, preset=preset, max_epochs=2)
    except ValueError as error:
        if not any(cause in str(error) for cause in ("cells with counts", "Ask for fewer", "like barcodes")):
            raise
    else:
        assert_finite(model)
        is_marked = model.cell_summary()[["is_empty", "is_low_quality", "is_doublet"]].any(axis=1)
        assert model.cluster_summary()["n_cells"].sum() == n_cells - is_marked.sum()
