import numpy as np
import pandas as pd
import pytest
from scipy import stats

from scvi_graph import datasets, tl

CALL = "is_de_fdr_0.05"


def test_two_groups_match_scipy(cells, normalized):
    result = tl.differential_expression(cells, "cluster", "a", "b")
    assert set(result["comparison"]) == {"a vs b"}
    assert result["score"].abs().is_monotonic_decreasing
    assert result.loc["g199", ["p_value", "fdr", "lfc_mean"]].tolist() == [1, 1, 0]
    result = result.loc[cells.var_names[:-1]]
    first, second = (cells.obs["cluster"] == group for group in "ab")
    p_values = stats.mannwhitneyu(normalized[first, :-1], normalized[second, :-1], use_continuity=False).pvalue
    np.testing.assert_allclose(result["p_value"], p_values)
    np.testing.assert_allclose(result["fdr"], stats.false_discovery_control(p_values))
    for side, mask in (("1", first), ("2", second)):
        np.testing.assert_allclose(result[f"raw_mean{side}"], cells.X[mask, :-1].mean(0), rtol=1e-5)
        np.testing.assert_allclose(result[f"non_zeros_proportion{side}"], (cells.X[mask, :-1] > 0).mean(0))
        np.testing.assert_allclose(result[f"raw_normalized_mean{side}"], normalized[mask, :-1].mean(0), rtol=1e-5)
    ratio = (result["raw_normalized_mean1"] + 0.01) / (result["raw_normalized_mean2"] + 0.01)
    np.testing.assert_allclose(result["lfc_mean"], np.log2(ratio), atol=1e-9)
    assert result[CALL].iloc[:20].all()


def test_every_way_to_name_cells_gives_the_same_test(cells):
    expected = tl.differential_expression(cells, "cluster").query("group1 == 'a'").iloc[:, 3:]
    mask = cells.obs["cluster"] == "a"
    for idx1 in (mask, mask.astype("boolean"), list(mask), np.flatnonzero(mask), "cluster == 'a'"):
        for idx2 in (None, ~mask):
            result = tl.differential_expression(cells, idx1=idx1, idx2=idx2)
            pd.testing.assert_frame_equal(result.iloc[:, 3:], expected, check_like=True)


def test_groups_and_thresholds_follow_the_arguments(cells):
    assert set(tl.differential_expression(cells, "cluster", group2="b")["comparison"]) == {"a vs b", "NA vs b"}
    assert set(tl.differential_expression(cells, "batch", [1], 0)["comparison"]) == {"1 vs 0"}
    assert not tl.differential_expression(cells, "cluster", delta=20, fdr_target=0.1)["is_de_fdr_0.1"].any()
    alone = tl.differential_expression(cells[cells.obs["cluster"] == "a"], "cluster")
    assert alone.empty
    assert list(alone) == list(tl.differential_expression(cells, "cluster"))


def test_batches_are_not_taken_for_a_difference(cells):
    # Half the genes are the same everywhere; the others follow a batch that "x" is mostly, but not only, in.
    in_batch = (cells.obs["cluster"] == "a").to_numpy()
    cells.obs["side"] = np.where(np.random.default_rng(0).random(120) < np.where(in_batch, 0.85, 0.15), "x", "y")
    cells.obs["batch"] = in_batch
    pooled, within = (tl.differential_expression(cells, "side", "x", batch_key=key) for key in (None, "batch"))
    shifted = cells.var_names[:10]
    assert pooled.loc[shifted, CALL].all()
    assert not within[CALL].any()
    assert within.loc[shifted, "lfc_mean"].abs().mean() < 0.4 < 2 < pooled.loc[shifted, "lfc_mean"].mean()


@pytest.mark.parametrize("batch_key", [None, "batch"])
def test_depth_is_not_taken_for_a_difference(batch_key):
    cells = datasets.simulate(600, 1000, 1, n_batches=2)
    shallow = np.arange(600) % 2 == 0
    kept = np.where(shallow[:, None], 0.3, np.ones(1000))
    changed = np.asarray(cells.X.sum(axis=0)).ravel().argsort()[-200:-190]
    kept[np.ix_(shallow, changed)] = 0.075
    cells.X = np.random.default_rng(0).binomial(cells.X.toarray().astype(int), kept)
    result = tl.differential_expression(cells, idx1=shallow, batch_key=batch_key)
    assert set(result.index[:10]) == set(cells.var_names[changed])
    assert 10 <= result[CALL].sum() <= 12


def test_with_unequal_depth_a_score_is_the_lesser_of_the_two_tests(cells):
    first = (cells.obs["cluster"] == "a").to_numpy()
    cells.X[first] *= 3
    inside, outside = (1e4 * side[:, :-1] / side.sum(1, keepdims=True) for side in (cells.X[first], cells.X[~first]))
    pooled = np.vstack([inside, outside]).mean(axis=0)
    errors = [
        np.maximum(side.var(axis=0), pooled * np.mean(1e4 / cells.X[mask].sum(axis=1))) / len(side)
        for side, mask in ((inside, first), (outside, ~first))
    ]
    welch = (inside.mean(axis=0) - outside.mean(axis=0)) / np.sqrt(sum(errors))
    ranks = stats.mannwhitneyu(inside, outside, use_continuity=False)
    wilcoxon = stats.norm.isf(ranks.pvalue / 2) * np.sign(ranks.statistic - len(inside) * len(outside) / 2)
    expected = np.median([welch, wilcoxon, np.zeros(199)], axis=0)
    scores = tl.differential_expression(cells, idx1=first).loc[cells.var_names[:-1], "score"]
    np.testing.assert_allclose(scores, expected, atol=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "in one way"),
        ({"groupby": "cluster", "idx1": [0]}, "in one way"),
        ({"groupby": "cluster", "group1": "z"}, "group1 cannot be 'z'"),
        ({"groupby": "cluster", "group1": "a", "group2": "a"}, "share 40 cells"),
        ({"groupby": "cluster", "batch_key": "cluster"}, "No batch holds"),
        ({"idx1": []}, "idx1 holds no cells"),
        ({"idx1": range(120)}, "Rest holds no cells"),
        ({"idx1": [True, False]}, "mask of length 120"),
        ({"idx1": [500]}, "does not select"),
        ({"idx1": "absent == 1"}, "does not select"),
        ({"idx1": "cluster"}, "does not select"),
    ],
)
def test_bad_comparisons_are_named(cells, arguments, message):
    with pytest.raises(ValueError, match=message):
        tl.differential_expression(cells, **arguments)
