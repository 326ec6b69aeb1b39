import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from sklearn.metrics import adjusted_rand_score

from scvi_graph import SCMGCA, datasets

pytestmark = pytest.mark.filterwarnings("ignore:.*only ambient RNA")
MARKS = ["is_empty", "is_low_quality", "is_doublet"]


def raw_matrix(seed, batch):
    """400 cells, then 10 damaged ones, 30 pairs and 1,500 droplets."""
    adata, rng = datasets.simulate(1000, 200, 3, marker_fraction=0.2), np.random.default_rng(seed)
    adata = adata[rng.permutation(1000)]
    counts = adata.X.toarray().astype(int)
    added = rng.binomial(counts[400:410], 0.05), counts[410:440] + counts[440:470]
    droplets = rng.multinomial(rng.poisson(15, 1500), counts.sum(axis=0) / counts.sum())
    kinds = [*adata.obs["cell_type"][:400], *["damaged"] * 10, *["pair"] * 30, *["droplet"] * 1500]
    obs = pd.DataFrame({"kind": kinds, "batch": batch}).rename(index=str)
    return AnnData(np.vstack([counts[:400], *added, droplets]), obs, adata.var)


def train(adata, **settings):
    SCMGCA.setup_anndata(adata, batch_key="batch")
    model = SCMGCA(adata, pretrain_steps=60, finetune_steps=6, **settings)
    model.train(accelerator="cpu", enable_progress_bar=False)
    return model


@pytest.fixture(scope="module")
def raw():
    with pytest.warns(UserWarning, match="only ambient RNA"):
        return train(raw_matrix(0, "first"))


def assert_marked(model):
    summary, kinds = model.cell_summary(), model.adata.obs["kind"]
    shares = summary[MARKS].groupby(kinds).mean()
    assert shares.loc["droplet", "is_empty"] >= 0.98
    assert shares.loc["damaged"].sum() >= 0.8
    assert shares.loc["pair", "is_doublet"] >= 0.4  # A third of the pairs are of one type.
    assert summary[MARKS][:400].any(axis=1).mean() <= 0.01
    assert summary["cluster"].notna().all()
    assert adjusted_rand_score(kinds[:400], summary["cluster"][:400]) > 0.95


def test_bad_cells_are_marked_and_get_no_cluster_of_their_own(raw):
    assert_marked(raw)
    assert raw.n_clusters == 3
    assert not raw.cell_summary()["is_novel"][:400].any()


def test_marked_cells_are_not_trained_on_counted_or_compared(raw):
    summary = raw.cell_summary()
    is_kept = ~summary[MARKS].any(axis=1).to_numpy()
    assert np.array_equal(raw.train_indices, np.flatnonzero(is_kept))
    assert raw.cluster_summary()["n_cells"].to_dict() == summary["cluster"][is_kept].value_counts().to_dict()
    assert raw.batch_summary()["n_cells"].tolist() == [is_kept.sum()]

    adata = raw.adata.copy()
    adata.obs["cluster"] = summary["cluster"]
    kept = adata[is_kept].copy()
    kept.obs[MARKS] = False
    expected = raw.differential_expression(kept, "cluster")
    pd.testing.assert_frame_equal(raw.differential_expression(), expected)
    pd.testing.assert_frame_equal(raw.differential_expression(adata, "cluster"), expected)


def test_a_loaded_model_gives_the_same_marks_and_sizes(raw, tmp_path):
    raw.save(tmp_path / "model")
    loaded = SCMGCA.load(tmp_path / "model", accelerator="cpu")
    assert loaded.cluster_summary()["n_cells"].equals(raw.cluster_summary()["n_cells"])
    pd.testing.assert_frame_equal(loaded.cell_summary(raw.adata.copy()), raw.cell_summary(), atol=1e-4)


def test_a_raw_query_is_marked_and_a_single_cell_is_not(raw):
    cells = raw_matrix(1, "second")
    whole, clean = (SCMGCA.load_query_data(part.copy(), raw, accelerator="cpu") for part in (cells, cells[:400]))
    assert_marked(whole)
    assert whole.cell_summary()["is_novel"][:400].sum() <= clean.cell_summary()["is_novel"].sum()
    assert not raw.cell_summary(raw.adata[:1].copy())[MARKS].any(axis=None)


@pytest.mark.parametrize(("setting", "is_marking"), [("mark", True), ("none", False)])
@pytest.mark.slow
def test_every_cell_can_be_trained_on(setting, is_marking):
    model = train(raw_matrix(0, "first")[:440].copy(), quality_control=setting)
    assert len(model.train_indices) == 440
    assert model.cell_summary()[MARKS].any(axis=None) == is_marking
