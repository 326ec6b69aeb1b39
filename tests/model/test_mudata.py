import numpy as np
import pytest
from mudata import MuData
from sklearn.metrics import adjusted_rand_score

from scvi_graph import datasets

pytestmark = pytest.mark.filterwarnings("ignore:::mudata")

RNA = {"rna_layer": "rna", "batch_key": "rna"}
BOTH = RNA | {"protein_layer": "adt"}


def test_rna_alone_equals_the_anndata(fit, mdata):
    expected = fit(mdata["rna"].copy(), max_epochs=2).get_latent_representation()
    model = fit(mdata, modalities=RNA, max_epochs=2)
    np.testing.assert_array_equal(model.get_latent_representation(), expected)
    assert "protein_loss_train" not in model.history


def test_proteins_separate_what_rna_cannot(fit):
    proteins, rna = datasets.simulate(240, 20, 3, marker_fraction=0.5), datasets.simulate(240, 100, 1, seed=1)
    proteins.var_names = "anti_" + proteins.var_names
    model = fit(MuData({"rna": rna, "adt": proteins}), modalities=BOTH, pretrain_steps=100)
    assert adjusted_rand_score(proteins.obs["cell_type"], model.predict()) > 0.9
    assert "protein_loss_train" in model.history


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_every_method_works_with_proteins(fit, model_class, mdata, assert_finite, tmp_path, preset):
    model = fit(mdata, modalities=BOTH, preset=preset, max_epochs=3)
    assert_finite(model)
    assert model.cluster_summary()["n_cells"].sum() == 240
    assert set(model.rank_genes(method="weights").index) == set(mdata["rna"].var_names)
    assert {name: len(names) for name, names in model.get_var_names().items()} == {"rna": 100, "adt": 20}
    by_type = model.differential_expression(groupby="rna:cell_type")
    assert by_type.equals(model.differential_expression(groupby="cell_type"))
    model.save(tmp_path / "model", save_anndata=True)
    assert model_class.load(tmp_path / "model").predict().equals(model.predict())
    assert model.predict(mdata[:30]).index.equals(mdata.obs_names[:30])


def test_a_query_brings_its_proteins_in_any_order(fit, model_class, mdata, query):
    reference = fit(mdata, modalities=BOTH)

    def mapped(proteins):
        return model_class.load_query_data(MuData({"rna": query[:, 20:].copy(), "adt": proteins.copy()}), reference)

    model = mapped(query[:, :20])
    np.testing.assert_allclose(
        mapped(query[:, 19::-1]).get_latent_representation(), model.get_latent_representation(), atol=1e-4
    )
    model.train(2, enable_progress_bar=False)
    assert adjusted_rand_score(query.obs["cell_type"], model.predict()) > 0.95
    with pytest.raises(ValueError, match="missing: 'gene_0'"):
        mapped(query[:, 1:20])
    with pytest.raises(ValueError, match="Expected a MuData"):
        model_class.load_query_data(query, reference)


def test_a_view_with_layers_and_shared_columns_trains(model_class, mdata, assert_finite):
    for modality in mdata.mod.values():
        modality.layers["counts"] = modality.X.copy()
        modality.X = modality.X * -1
    mdata.obs["donor"], mdata.obs["site"] = mdata["rna"].obs["batch"], ["a", "b"] * 120
    view = mdata[:200]
    modalities = {"rna_layer": "rna", "protein_layer": "adt"}
    model_class.setup_mudata(view, "counts", "counts", "donor", ["site"], modalities)
    model = model_class(view, n_clusters=3)
    model.train(2, enable_progress_bar=False)
    assert_finite(model)
    assert len(model.differential_expression(groupby="site")) == 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name the modality"),
        ({"modalities": {"rna_layer": "atac"}}, "no modality 'atac'"),
        ({"modalities": RNA, "protein_layer": "counts"}, "modality of `protein_layer`"),
        ({"modalities": BOTH, "protein_layer": "counts"}, "'counts'"),
    ],
)
def test_bad_setups_are_refused(model_class, mdata, options, message):
    with pytest.raises(ValueError, match=message):
        model_class.setup_mudata(mdata, **options)


def test_unpaired_cells_and_the_wrong_setup_are_refused(model_class, mdata, cells):
    unpaired = MuData({"rna": mdata["rna"], "adt": mdata["adt"][5:].copy()})
    with pytest.raises(ValueError, match="'adt' does not hold"):
        model_class.setup_mudata(unpaired, modalities=BOTH)
    with pytest.raises(ValueError, match="setup_mudata"):
        model_class.setup_anndata(mdata)
    with pytest.raises(ValueError, match="setup_anndata"):
        model_class.setup_mudata(cells, modalities=RNA)
