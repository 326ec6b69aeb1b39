import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="module")
def labelled(model_class, population):
    """As `trained`, with the types of two cells in three."""
    cells = population[population.obs["batch"] != "batch_2"].copy()
    cells.obs["known"] = np.where(np.arange(cells.n_obs) % 3, cells.obs["cell_type"].astype(str), "?")
    model_class.setup_anndata(cells, batch_key="batch", labels_key="known", unlabeled_category="?")
    model = model_class(cells, n_clusters=3, n_genes=100, pretrain_steps=100, finetune_steps=6)
    model.train(accelerator="cpu", enable_progress_bar=False)
    return model


def accuracy(labels, cells):
    return np.mean(labels.astype(str) == cells.obs["cell_type"].astype(str))


def test_labels_are_learnt_and_leave_the_clusters_alone(labelled, trained):
    labels = labelled.predict_labels()
    assert list(labels.cat.categories) == ["type_0", "type_1", "type_2", "unassigned"]
    assert accuracy(labels, labelled.adata) > 0.97
    np.testing.assert_array_equal(labelled.get_latent_representation(), trained.get_latent_representation())


def test_a_saved_reference_labels_a_query(model_class, labelled, query, tmp_path):
    labelled.save(tmp_path / "model")
    mapped = model_class.load_query_data(query, tmp_path / "model")
    soft = mapped.predict_labels(soft=True)
    is_known = ~mapped.cell_summary()["is_novel"]
    assert accuracy(mapped.predict_labels()[is_known], query[is_known]) > 0.97
    np.testing.assert_allclose(soft.sum(axis=1), 1, rtol=1e-5)
    assert list(soft.idxmax(axis=1)) == list(mapped.predict_labels())


def test_the_card_of_a_saved_reference_lists_its_labels(model_class, labelled, tmp_path):
    labelled.save(tmp_path / "model")
    reference = model_class.load(tmp_path / "model")
    summary, card = reference.label_summary(), reference.to_hub_model(tmp_path / "hub").model_card.text
    assert summary["n_cells"].to_dict() == labelled.adata.obs["known"].value_counts().drop("?").to_dict()
    assert summary["accuracy"].min() > 0.95
    for label, size, share in summary.itertuples():
        assert f"| {label} | {size} | {share:.1%} |" in card.replace("\\", "")


def test_labels_that_can_only_be_learnt_by_heart_score_no_better_than_chance(model_class, population):
    cells = population[:90].copy()
    cells.obs["coin"] = np.random.default_rng(0).permutation(cells.n_obs) % 2
    model_class.setup_anndata(cells, labels_key="coin")
    model = model_class(cells, n_clusters=3)
    model.train(max_epochs=2, accelerator="cpu", enable_progress_bar=False)
    assert model.label_summary()["accuracy"].mean() == pytest.approx(0.5, abs=0.15)


def test_a_model_without_labels_answers_with_its_clusters(model):
    assert model.label_summary().empty
    model.rename_clusters({"0": "T"})
    pd.testing.assert_series_equal(model.predict_labels().astype(str), model.predict().astype(str), check_names=False)
