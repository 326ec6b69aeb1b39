"""A correction needs evidence."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from scvi_graph import SCMGCA, datasets


def fit(adata, **setup):
    SCMGCA.setup_anndata(adata, **setup)
    model = SCMGCA(adata, pretrain_steps=60, finetune_steps=10)
    model.train(accelerator="cpu", enable_progress_bar=False)
    return model


def design(*types_of_batches):
    """Give cells of batches that each hold the types that are listed."""
    adata = datasets.simulate(400 * len(types_of_batches), 400, 4, n_batches=len(types_of_batches), type_effect=2.5)
    types, batches = (adata.obs[key].cat.codes for key in ("cell_type", "batch"))
    return adata[[own in types_of_batches[batch] for own, batch in zip(types, batches, strict=True)]].copy()


def neighbors_in(model):
    return NearestNeighbors(n_neighbors=15).fit(model.get_latent_representation()).kneighbors(return_distance=False)


def test_types_of_one_batch_stay_apart_while_the_shared_one_mixes():
    adata = design([0, 1], [0, 2], [0, 3])
    model = fit(adata, batch_key="batch")
    labels, batches, is_shared = model.predict(), adata.obs["batch"].to_numpy(), adata.obs["cell_type"] == "type_0"
    assert adjusted_rand_score(adata.obs["cell_type"], labels) > 0.98
    assert np.mean((batches[neighbors_in(model)] != batches[:, None])[is_shared]) > 0.9 * 2 / 3
    summary = model.batch_summary()
    assert summary["n_cells"].to_dict() == adata.obs["batch"].value_counts().to_dict()
    assert summary["is_linked"].all()
    assert summary["linking_clusters"].tolist() == [(labels[is_shared].mode()[0],)] * 3


def test_a_batch_that_shares_no_type_is_left_apart_and_named():
    adata = design([0, 1], [0, 1], [2])
    with pytest.warns(UserWarning, match="no kind of cell.*batch_2"):
        model = fit(adata, batch_key="batch")
    assert adjusted_rand_score(adata.obs["cell_type"], model.predict()) > 0.98
    assert model.batch_summary()["is_linked"].tolist() == [True, True, False]
    assert model.batch_summary()["linking_clusters"]["batch_2"] == ()


def test_sorted_samples_are_not_merged():
    adata = design([0], [1])
    with pytest.warns(UserWarning, match="no kind of cell"):
        assert adjusted_rand_score(adata.obs["cell_type"], fit(adata, batch_key="batch").predict()) == 1


def test_one_population_from_ten_samples_is_one_cluster():
    model = fit(datasets.simulate(1000, 400, 1, n_batches=10), batch_key="batch")
    assert model.predict(level="subtype").nunique() == 1


def test_a_model_without_batches_has_no_summary_of_them(cells):
    SCMGCA.setup_anndata(cells)
    with pytest.raises(ValueError, match="no batches"):
        SCMGCA(cells).batch_summary()


def test_a_gradient_given_as_a_covariate_splits_no_type_and_leaves_the_embedding(tmp_path):
    adata, rng = datasets.simulate(900, 400, 3, depth=3000), np.random.default_rng(1)
    places, changes = rng.random(900), rng.normal(0, 3, 400) * (rng.random(400) < 0.3)
    adata.X = rng.binomial(adata.X.toarray().astype(int), np.exp(np.outer(places, changes) - np.maximum(changes, 0)))
    adata.obs["cycle"] = places
    models = fit(adata.copy(), continuous_covariate_keys=["cycle"]), fit(adata.copy())
    given, withheld = (np.corrcoef(places, places[neighbors_in(model)].mean(axis=1))[0, 1] for model in models)
    assert adjusted_rand_score(adata.obs["cell_type"], models[0].predict()) > 0.98
    assert given**2 < withheld**2 / 2
    models[0].save(tmp_path / "model")
    assert SCMGCA.load(tmp_path / "model", adata).predict().equals(models[0].predict())


@pytest.mark.parametrize("value", [np.nan, np.inf, "G2M"])
def test_a_continuous_covariate_must_hold_finite_numbers(cells, value):
    cells.obs["cycle"] = pd.Series([value] + [0.5] * (cells.n_obs - 1), index=cells.obs_names)
    with pytest.raises(ValueError, match="cycle"):
        SCMGCA.setup_anndata(cells, continuous_covariate_keys=["cycle"])
