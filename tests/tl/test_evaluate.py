from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy.spatial.distance import cdist
from sklearn import metrics

from scvi_graph import tl
from scvi_graph.tl._evaluate import batch_mixing, matched_f1


@pytest.fixture
def scored():
    rng = np.random.default_rng(0)
    types = rng.integers(3, size=240)
    adata = AnnData(rng.poisson(rng.gamma(1, 4, (3, 40))[types]).astype(np.float32))
    adata.obs["type"] = np.array(["B", "NA", "T"])[types]
    adata.obs["cluster"] = np.where(rng.random(240) < 0.2, 3, types)
    adata.obs["batch"] = rng.random(240) < 0.5
    adata.obsm["latent"] = rng.normal(size=(3, 6))[types] * 3 + rng.normal(size=(240, 6))
    return adata


def test_every_score_agrees_with_a_plain_computation(scored):
    scores = tl.evaluate(scored, label_key="type", use_rep="latent", batch_key="batch")
    types, clusters, latent = scored.obs["type"], scored.obs["cluster"], scored.obsm["latent"]
    pairs = np.triu_indices(scored.n_obs, 1)
    expression = np.log1p(scored.X / scored.X.sum(axis=1, keepdims=True) * 1e4)
    expected = {
        "ari": metrics.adjusted_rand_score(types, clusters),
        "nmi": metrics.normalized_mutual_info_score(types, clusters),
        "v_measure": metrics.v_measure_score(types, clusters),
        "f1": metrics.f1_score(pd.Categorical(types).codes, clusters, labels=[0, 1, 2], average="macro"),
        "silhouette": metrics.silhouette_score(latent, clusters),
        "davies_bouldin": metrics.davies_bouldin_score(latent, clusters),
        "mixing": pytest.approx(1, abs=0.05),
        "correlation_preservation": np.corrcoef(np.corrcoef(expression)[pairs], np.corrcoef(latent)[pairs])[0, 1],
    }
    assert list(scores.index) == list(expected)
    assert scores["mixing"] == expected.pop("mixing")
    assert scores.drop("mixing").to_dict() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("n_types", "n_clusters"), [(3, 3), (4, 2), (2, 5)])
def test_matched_f1_is_the_best_of_all_pairings(n_types, n_clusters):
    rng = np.random.default_rng(n_types)
    types, clusters = rng.integers(n_types, size=60), rng.integers(n_clusters, size=60)
    size = max(n_types, n_clusters)
    f1 = np.array([[metrics.f1_score(types == t, clusters == c) for c in range(size)] for t in range(n_types)])
    best = max(f1[range(n_types), pairing].mean() for pairing in permutations(range(size), n_types))
    assert matched_f1(types, clusters) == pytest.approx(best)


def test_mixing_counts_only_types_that_are_large_and_in_several_batches():
    rng = np.random.default_rng(0)
    types = np.repeat([0, 1, 2, 3], [100, 45, 44, 100])
    batches = np.where(types == 3, np.arange(289) > 285, rng.integers(3, size=289))
    latent = rng.normal(size=(289, 4)) + batches[:, None]
    expected = []
    for cell_type in (0, 1):
        points, batch = latent[types == cell_type], batches[types == cell_type]
        nearest = np.argsort(cdist(points, points))[:, 1:16]
        expected.append(np.mean(batch[nearest] != batch[:, None]) / np.mean(batch != batch[:, None]))
    assert batch_mixing(latent, types, batches) == pytest.approx(np.mean(expected))
    assert batch_mixing(latent + 100 * batches[:, None], np.zeros(289, int), batches) == 0
    assert np.isnan(batch_mixing(latent, types, np.zeros(289, int)))


def test_arguments_decide_the_scores(scored):
    scored.X = None
    assert list(tl.evaluate(scored, label_key="type").index) == ["ari", "nmi", "v_measure", "f1"]
    chosen = tl.evaluate(scored, label_key="type", use_rep="latent", metrics=["silhouette", "ari"])
    assert list(chosen.index) == ["silhouette", "ari"]


def test_one_cluster_and_an_empty_cell_leave_the_other_scores_intact(scored):
    scored.obs["cluster"] = "0"
    scored.X[0] = 0
    scores = tl.evaluate(scored, label_key="type", use_rep="latent")
    assert list(scores.index[scores.isna()]) == ["silhouette", "davies_bouldin"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to score"),
        ({"label_key": "type", "metrics": ["mixing"]}, "needs use_rep and batch_key"),
        ({"label_key": "type", "metrics": ["auc"]}, "metrics cannot be"),
        ({"label_key": "absent"}, "no column 'absent'"),
        ({"label_key": "gaps"}, "missing for 239 cells"),
        ({"use_rep": "absent"}, "no entry 'absent'"),
        ({"use_rep": "broken"}, "finite"),
    ],
)
def test_bad_arguments_are_named(scored, arguments, message):
    scored.obs["gaps"] = ["a"] + [None] * 239
    scored.obsm["broken"] = np.full((240, 2), np.nan)
    with pytest.raises(ValueError, match=message):
        tl.evaluate(scored, **arguments)
