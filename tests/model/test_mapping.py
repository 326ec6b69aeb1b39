"""Queries as users bring them: of another protocol, sorted, tiny or foreign, and with no columns."""

import anndata
import mudata
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from scvi_graph import SCMGCA

N_TYPES, N_GENES = 6, 600
RATES = np.tile(np.random.default_rng(0).gamma(1, 3, N_GENES), (N_TYPES, 1))
RATES[:, : 40 * N_TYPES] = np.kron(np.eye(N_TYPES), np.full(40, 10)) + 0.02
PROTOCOL = np.exp(np.random.default_rng(1).normal(0, 1, N_GENES))


def draw(sizes, seed, effect=1):
    types = np.repeat(np.arange(len(sizes)), sizes)
    cells = anndata.AnnData(np.random.default_rng(seed).poisson(RATES[types] * effect).astype(np.float32))
    cells.obs["truth"] = np.array([*"abcd", "unassigned", "unassigned"])[types]
    return cells


@pytest.fixture(scope="module")
def reference():
    """Four types of one batch, set up without a batch column."""
    SCMGCA.setup_anndata(cells := draw([100, 100, 60, 20], 0), labels_key="truth")
    model = SCMGCA(cells, pretrain_steps=60, finetune_steps=6)
    model.train(accelerator="cpu", enable_progress_bar=False)
    model.rename_clusters(cells.obs["truth"].groupby(model.predict(), observed=True).first())
    return model


def share_right(labels, cells):
    return np.mean(labels.astype(str) == cells.obs["truth"])


@pytest.mark.filterwarnings("ignore:.*too few to correct")
@pytest.mark.parametrize(
    "sizes",
    [
        [50, 50, 50, 50],
        [50, 50, 50, 0, 50],
        [0, 80],
        [80, 0, 0, 3],
        [60, 60, 0, 0, 2],
        [0, 0, 0, 0, 60, 60],
        [0, 0, 1],
        [0, 0, 0, 0, 1],
    ],
    ids=["all", "a new type", "sorted", "three among others", "two new cells", "foreign", "one", "one foreign"],
)
def test_cells_of_another_protocol_get_their_label_or_none(reference, sizes):
    query = draw(sizes, 1, PROTOCOL)
    labels = reference.predict_labels(anndata.AnnData(query.X))
    assert labels.astype(str).groupby(query.obs["truth"]).apply(lambda own: np.mean(own == own.name)).min() > 0.97


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The data have")
def test_a_blood_reference_names_another_protocol_and_no_other_tissue(shared):
    blood = anndata.read_h5ad(shared / "data" / "pbmc3k_seurat.h5ad")
    SCMGCA.setup_anndata(blood, labels_key="cell_type")
    model = SCMGCA(blood)
    model.train(accelerator="cpu", enable_progress_bar=False)
    lines = anndata.read_h5ad(shared / "data" / "cellbench_celseq2_dropseq.h5ad")
    assert np.mean(model.predict_labels(lines) == "unassigned") > 0.95
    teaseq = mudata.read_h5mu(shared / "data" / "teaseq_pbmc.h5mu")
    truth, labels = teaseq["rna"].obs["cell_type"], model.predict_labels(teaseq["rna"].copy())
    assert labels[truth.str.contains("Mono", case=False)].str.contains("Mono|DC").mean() > 0.9
    assert np.mean(labels == "unassigned") < 0.02


def test_novel_cells_are_the_unassigned_ones(reference):
    mapped = SCMGCA.load_query_data(draw([50, 50, 0, 0, 30], 1, PROTOCOL), reference)
    soft = mapped.predict_labels(soft=True)
    assert_array_equal(mapped.cell_summary()["is_novel"], soft.idxmax(axis=1) == "unassigned")
    assert_allclose(soft.sum(axis=1), 1, rtol=1e-5)


def test_a_query_without_a_column_moves_and_the_reference_does_not(reference, tmp_path):
    query = draw([50, 50, 50, 50], 1, PROTOCOL)
    mapped, known = SCMGCA.load_query_data(query, reference), reference.get_latent_representation()
    latent = mapped.get_latent_representation()

    def gap(points):
        means = [
            np.stack([z[c.obs["truth"] == t].mean(axis=0) for t in "abcd"])
            for z, c in ((points, query), (known, reference.adata))
        ]
        return np.linalg.norm(np.subtract(*means))

    assert share_right(mapped.predict(), query) == 1
    assert gap(latent) < gap(reference.get_latent_representation(query)) / 2
    assert_array_equal(mapped.get_latent_representation(reference.adata), known)
    assert_array_equal(mapped.get_latent_representation(query.copy()), latent)
    mapped.save(tmp_path / "mapped")
    assert_array_equal(SCMGCA.load(tmp_path / "mapped", query).get_latent_representation(), latent)
    assert list(query.obs) == ["truth"]


def test_each_protocol_of_a_query_is_learnt_apart(reference):
    parts = {"0": draw([40, 40, 40], 1, PROTOCOL), "1": draw([0, 40, 40, 0, 40], 2, 1 / PROTOCOL)}
    query = anndata.concat(parts, label="run", index_unique="-")
    mapped = SCMGCA.load_query_data(query, reference, batch_key="run")
    assert share_right(mapped.predict_labels(), query) > 0.98
    assert_array_equal(mapped.get_latent_representation(reference.adata), reference.get_latent_representation())
    with pytest.raises(ValueError, match="not a column"):
        SCMGCA.load_query_data(query, reference, batch_key="rnu")


def test_cells_beyond_the_sample_are_judged_with_their_group(reference, monkeypatch):
    monkeypatch.setattr("scvi_graph.mapping._comparison._MOST_CELLS", 150)
    query = draw([150, 150, 150, 0, 150], 1, PROTOCOL)
    assert share_right(reference.predict_labels(query), query) > 0.98
