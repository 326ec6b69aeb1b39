"""The tree of clusters, as a user meets it."""

import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from scvi_graph import SCMGCA, datasets, tl

LEVELS = ("class", "type", "subtype")


def fit(adata, model_class=SCMGCA, **settings):
    model_class.setup_anndata(adata)
    model = model_class(adata, **{"pretrain_steps": 60, "finetune_steps": 10} | settings)
    model.train(accelerator="cpu", enable_progress_bar=False)
    return model


def matched_f1(adata, model):
    cells = AnnData(obs=adata.obs.assign(cluster=model.predict().array))
    return tl.evaluate(cells, label_key="cell_type", metrics=["f1"])["f1"]


@pytest.fixture(scope="module")
def atlas():
    """Three classes of three types. Genes are named after the class or type that switches them on."""
    rng, types = np.random.default_rng(0), np.arange(900) % 9
    owners = np.array([f"class{n // 60}" for n in range(180)] + [f"type{n // 8}" for n in range(72)] + ["all"] * 148)
    obs = pd.DataFrame({"cell_type": [f"type{n}" for n in types], "cell_class": [f"class{n // 3}" for n in types]})
    is_on = (owners == "all") | (obs.to_numpy(str)[:, :, None] == owners).any(axis=1)
    means = np.where(is_on, rng.uniform(2, 8, 400), 0.03) * rng.lognormal(0, 0.3, (900, 1))
    genes = pd.DataFrame(index=[f"{owner}-{n}" for n, owner in enumerate(owners)])
    return AnnData(sparse.csr_array(rng.poisson(means), dtype=np.float32), obs=obs.rename(index=str), var=genes)


@pytest.fixture(scope="module")
def grown(atlas, model_class):
    return fit(atlas.copy(), model_class)


def test_one_fit_gives_classes_types_and_subtypes_inside_each_other(grown, atlas):
    classes, types, subtypes = (grown.predict(level=level) for level in LEVELS)
    assert types.equals(grown.predict())
    assert adjusted_rand_score(atlas.obs["cell_class"], classes) == 1
    assert adjusted_rand_score(atlas.obs["cell_type"], types) > 0.98
    for coarse, fine in ((classes, types), (types, subtypes)):
        assert (coarse.groupby(fine, observed=True).nunique() == 1).all()


@pytest.mark.parametrize("level", LEVELS)
def test_every_table_follows_the_level(grown, level):
    labels = grown.predict(level=level)
    assert grown.predict(level=level, soft=True).idxmax(axis=1).tolist() == labels.tolist()
    assert grown.cell_summary(level=level)["cluster"].equals(labels)
    assert grown.cluster_summary(level)["n_cells"].to_dict() == labels.value_counts().to_dict()
    assert len(grown.cluster_tree(level)) == labels.nunique() - 1


def test_a_wrong_level_is_refused(grown):
    with pytest.raises(ValueError, match="`level` must be one of"):
        grown.predict(level="family")
    with pytest.raises(ValueError, match="not both"):
        grown.predict(level="class", n_clusters=3)


def test_each_split_names_genes_of_its_two_sides(grown, atlas):
    table, labels = grown.cluster_tree(as_table=True), grown.predict()
    np.testing.assert_array_equal(table["separation"], grown.cluster_tree()[:, 2])
    assert (table["accuracy"] > 0.95).all()
    for split in table.itertuples():
        for clusters, genes in ((split.left, split.left_genes), (split.right, split.right_genes)):
            assert genes
            assert {gene.split("-")[0] for gene in genes} <= set(atlas.obs[labels.isin(clusters)].to_numpy().ravel())


def test_a_split_cluster_is_kept_through_saving_and_for_other_cells(grown, atlas, model_class, tmp_path):
    grown.save(tmp_path / "before")
    model, before = model_class.load(tmp_path / "before", atlas.copy()), grown.predict()
    model.split_cluster("3")
    after = model.predict()
    assert {"3.0", "3.1"} <= set(after[before == "3"])
    assert after.str.partition(".")[0].tolist() == before.tolist()
    assert model.predict(level="class").equals(grown.predict(level="class"))
    assert (after.groupby(model.predict(level="subtype"), observed=True).nunique() == 1).all()

    model.save(tmp_path / "after")
    loaded = model_class.load(tmp_path / "after")
    assert loaded.predict(atlas.copy()).equals(after)
    assert loaded.cluster_tree(as_table=True).equals(model.cluster_tree(as_table=True))
    with pytest.raises(ValueError, match="no cluster '3'"):
        loaded.split_cluster("3")


def test_a_cluster_that_holds_several_types_is_split_into_those(atlas):
    model = fit(atlas.copy(), n_clusters=3)
    is_inside = model.predict() == "0"
    model.split_cluster(0)
    assert adjusted_rand_score(atlas.obs["cell_type"][is_inside], model.predict()[is_inside]) > 0.98


@pytest.mark.parametrize("depth_spread", [0.35, 1.0])
def test_one_population_is_one_cluster_at_every_level_whatever_its_depths(depth_spread):
    model = fit(datasets.simulate(500, n_types=1, depth_spread=depth_spread))
    assert [model.predict(level=level).nunique() for level in LEVELS] == [1, 1, 1]
    assert "cluster_loss_train" not in model.history


def test_copies_of_the_cells_add_no_cluster(atlas):
    model = fit(anndata.concat([atlas, atlas], index_unique="-"))
    assert [model.predict(level=level).nunique() for level in LEVELS] == [3, 9, 9]


def with_dominant_gene(adata):
    """Let one more gene hold 55% to 90% of the counts in 40% of the cells, whatever their type."""
    rng, counts = np.random.default_rng(0), sparse.csr_array(adata.X)
    shares = rng.uniform(0.55, 0.9, adata.n_obs) * (rng.random(adata.n_obs) < 0.4)
    added = np.rint(counts.sum(axis=1) * shares / (1 - shares))[:, None]
    genes = pd.DataFrame(index=[*adata.var_names, "dominant"])
    return AnnData(sparse.hstack([counts, added], "csr", np.float32), obs=adata.obs.copy(), var=genes)


def test_a_dominant_gene_does_not_change_the_clusters(atlas):
    assert matched_f1(atlas, fit(with_dominant_gene(atlas))) > 0.95


@pytest.mark.slow
def test_a_dominant_gene_costs_real_cells_little(shared, model_class):
    adata = anndata.read_h5ad(shared / "data" / "pbmc3k_seurat.h5ad")
    scores = []
    for cells in (adata, with_dominant_gene(adata)):
        model_class.setup_anndata(cells)
        model = model_class(cells)
        model.train(accelerator="cpu", enable_progress_bar=False)
        scores.append(matched_f1(adata, model))
    assert scores[1] >= scores[0] - 0.05
