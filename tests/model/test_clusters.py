import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from sklearn.metrics import adjusted_rand_score

from scvi_graph import datasets


def test_labels_are_the_argmax_of_the_head_and_numbered_by_size(fit, cells):
    types = cells.obs["cell_type"].cat.codes.to_numpy()
    uneven = cells[np.arange(240) >= 60 * types].copy()
    model = fit(uneven)
    labels, soft = model.predict(), model.predict(soft=True)
    assert labels.index.equals(uneven.obs_names)
    assert list(labels.cat.categories) == list(soft) == list(labels.value_counts().index) == ["0", "1", "2"]
    assert soft.idxmax(axis=1).tolist() == labels.tolist()
    assert adjusted_rand_score(uneven.obs["cell_type"], labels) > 0.95


@pytest.mark.parametrize("indices", [[5, 2, 2], np.arange(240) % 7 == 0, [], [-1]])
def test_indices_select_from_the_whole_result(trained, indices):
    np.testing.assert_array_equal(
        trained.get_latent_representation(indices=indices), trained.get_latent_representation()[indices]
    )
    assert trained.predict(indices=indices).equals(trained.predict().iloc[indices])
    assert trained.cell_summary(indices=indices).equals(trained.cell_summary().iloc[indices])
    assert trained.predict(indices=indices, soft=True).shape == (len(np.arange(240)[indices]), 3)


@pytest.mark.parametrize("indices", [[240], [0.5], ["cell_0"], [True], [[0, 1]]])
def test_bad_indices_are_refused(trained, indices):
    with pytest.raises(ValueError, match="`indices`"):
        trained.predict(indices=indices)


def test_a_result_can_be_changed_without_harm(trained):
    trained.get_latent_representation()[:] = 0
    assert trained.get_latent_representation().any()


def test_the_pretrained_embedding_is_kept(trained):
    assert not np.allclose(trained.get_latent_representation(pretrained=True), trained.get_latent_representation())


def test_levels_are_nested(trained):
    levels = trained.cluster_levels()
    assert levels.index[levels["chosen"]].tolist() == [3]
    assert trained.predict(n_clusters=3).equals(trained.predict())
    for n_clusters in (2, 3, 4, len(levels)):
        coarse, fine = trained.predict(n_clusters=n_clusters - 1), trained.predict(n_clusters=n_clusters)
        assert fine.nunique() == n_clusters
        assert (coarse.groupby(fine, observed=True).nunique() == 1).all()
        assert trained.predict(soft=True, n_clusters=n_clusters).idxmax(axis=1).tolist() == fine.tolist()
    with pytest.raises(ValueError, match=f"levels of 1 to {len(levels)}"):
        trained.predict(n_clusters=len(levels) + 1)


def test_the_tree_agrees_with_the_levels(trained):
    tree = trained.cluster_tree()
    assert hierarchy.is_valid_linkage(tree)
    halves = hierarchy.cut_tree(tree, 2).ravel()[trained.predict().cat.codes]
    assert adjusted_rand_score(halves, trained.predict(n_clusters=2)) == 1


def test_the_summary_describes_the_clusters(trained, model_class, saved):
    summary, labels = trained.cluster_summary(), trained.predict()
    assert summary["n_cells"].to_dict() == labels.value_counts().to_dict()
    shares = pd.crosstab(labels, trained.adata.obs["batch"], normalize="index")
    np.testing.assert_allclose(summary[["batch:batch_0", "batch:batch_1"]], shares)
    assert (summary["stability"] > 0.9).all()
    assert (summary["nearest_cluster"] != summary.index).all()
    assert not summary[["follows_batch", "follows_depth"]].any(axis=None)
    without_data = model_class.load(saved).cluster_summary()
    assert without_data.equals(summary[without_data.columns])


def test_clusters_that_follow_batch_or_depth_are_flagged(fit):
    adata = datasets.simulate(200, 120, 2, marker_fraction=0.3)
    adata.X = adata.X.toarray() * np.where(adata.obs["cell_type"] == "type_0", 9, 1)[:, None]
    summary = fit(adata, batch_key="cell_type", batch_correction="none", n_clusters=2).cluster_summary()
    assert summary[["follows_batch", "follows_depth"]].all(axis=None)


def test_names_reach_every_result_and_survive_saving(model, model_class, tmp_path):
    numbers, soft = model.predict(), model.predict(soft=True)
    model.rename_clusters({0: "<script>", "2": "NA"})
    model.rename_clusters(pd.Series({"NA": "=SUM(A1)"}))
    names = ["<script>", "1", "=SUM(A1)"]
    model.save(tmp_path / "model", save_anndata=True)
    loaded = model_class.load(tmp_path / "model")
    assert loaded.predict().equals(numbers.cat.rename_categories(names))
    assert loaded.predict(soft=True).equals(soft.set_axis(names, axis=1))
    assert list(loaded.cluster_summary().index) == list(loaded.rank_genes()["cluster"].cat.categories) == names


def test_clusters_may_share_a_name(model):
    numbers = model.predict()
    model.rename_clusters({0: "T", 2: "T"})
    assert model.predict().tolist() == np.where(numbers == "1", "1", "T").tolist()
    assert list(model.predict(soft=True)) == ["T", "1"]
    assert model.cluster_summary()["n_cells"].to_dict() == model.predict().value_counts().to_dict()


@pytest.mark.parametrize(("names", "message"), [({3: "B"}, "no clusters"), ({0: " "}, "blank"), ({0: None}, "blank")])
def test_bad_names_are_refused(model, names, message):
    with pytest.raises(ValueError, match=message):
        model.rename_clusters(names)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_with_one_cluster_every_method_works(fit, cells, assert_finite, preset, tmp_path):
    model = fit(cells, n_clusters=1, preset=preset, max_epochs=4)
    assert_finite(model)
    assert set(model.predict()) == {"0"}
    assert model.cluster_summary()["n_cells"].tolist() == [240]
    assert model.cluster_tree().shape == (0, 4)
    assert model.cluster_levels()["chosen"][1]
    assert len(model.rank_genes(10)) == 10
    assert model.differential_expression().empty
    assert model.to_hub_model(tmp_path / "hub").model.n_clusters == 1


@pytest.mark.slow
@pytest.mark.parametrize("n_cells", [1000, 50_000])
def test_one_population_is_one_cluster(model_class, n_cells):
    adata = datasets.simulate(n_cells, n_types=1)
    model_class.setup_anndata(adata)
    model = model_class(adata)
    model.train(accelerator="cpu", enable_progress_bar=False)
    assert model.n_clusters == 1
    assert model.cluster_levels()["separation"].max() < 0.9
