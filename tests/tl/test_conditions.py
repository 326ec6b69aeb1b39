import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import given, settings
from hypothesis import strategies as st
from pydeseq2.dds import DeseqDataSet
from pydeseq2.ds import DeseqStats
from scipy import sparse, special, stats

from scvi_graph import tl

pytestmark = pytest.mark.filterwarnings("ignore:::pydeseq2")

CALL = "is_de_fdr_0.05"
UP, DOWN = [f"g{i}" for i in range(6)], [f"g{i}" for i in range(6, 12)]
TOOLS = [tl.compare_expression, tl.compare_abundance]


@pytest.fixture(scope="module")
def original():
    """Four donors give a control and a treated sample. Treatment changes twelve genes, in the cluster "a" alone."""
    rng = np.random.default_rng(0)
    samples, in_a = np.arange(480) % 8, np.arange(480) < 240
    means = rng.uniform(1, 6, 50) * rng.lognormal(0, 0.1, (8, 50))[samples]
    means[np.ix_(in_a & (samples >= 4), range(12))] *= np.repeat([4, 0.25], 6)
    means[:, -1] = 0
    columns = {
        "cluster": np.where(in_a, "a", "b"),
        "sample": samples,
        "condition": np.where(samples >= 4, "case", "control"),
        "donor": samples % 4,
        "sex": samples % 2,
        "age": np.array([30, 41, 58, 62, 35, 70, 44, 51])[samples],
    }
    var = pd.DataFrame(index=[f"g{i}" for i in range(50)])
    return AnnData(rng.poisson(means).astype(np.float32), pd.DataFrame(columns).rename(index=str), var)


@pytest.fixture
def study(original):
    return original.copy()


@pytest.fixture(scope="module")
def changes(original):
    return tl.compare_expression(original)


def direct(cells, formula, contrast=("condition", "case", "control"), by=("sample",)):
    keys = [cells.obs[key] for key in by]
    sums = cells.to_df().groupby(keys).sum().astype(int).reset_index(drop=True).rename(index=str)
    metadata = cells.obs.groupby(keys).first().reset_index().rename(index=str)
    data = DeseqDataSet(counts=sums, metadata=metadata, design=formula, n_cpus=1, quiet=True)
    data.deseq2()
    test = DeseqStats(data, list(contrast), n_cpus=1, quiet=True)
    test.summary()
    return test.results_df[:-1]


def composition(sizes, **columns):
    """Make cells from a table of samples x clusters, of which the first half are controls."""
    samples, clusters = np.divmod(np.repeat(np.arange(sizes.size), sizes.ravel()), sizes.shape[1])
    obs = {"sample": samples, "cluster": clusters, "condition": np.where(samples < len(sizes) / 2, "ctrl", "stim")}
    return AnnData(obs=pd.DataFrame(obs | {key: value[samples] for key, value in columns.items()}).rename(index=str))


@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ({}, "~condition"),
        ({"pair_key": "donor", "categorical_covariate_keys": ["sex"]}, "~C(donor) + condition"),
        ({"pair_key": "donor", "sample_key": "donor"}, "~C(donor) + condition"),
        ({"categorical_covariate_keys": ["sex", "sample"], "continuous_covariate_keys": "age"}, "~sex+age+condition"),
    ],
)
def test_expression_equals_pydeseq2_on_plain_sums(study, options, formula):
    cells = study[study.obs["cluster"] == "a"]
    expected = direct(cells, formula)
    table = tl.compare_expression(cells, None, **options).set_index("gene").loc[expected.index]
    ours = table[["mean_count", "log2_fold_change", "standard_error", "score", "p_value", "fdr"]]
    np.testing.assert_allclose(ours, expected, rtol=2e-3, atol=1e-4)


def test_the_changed_genes_are_called_in_their_cluster_alone(changes):
    called = changes[changes[CALL]]
    assert set(called["group"]) == {"a"}
    assert set(called.query("log2_fold_change > 1")["gene"]) == set(UP)
    assert set(called.query("log2_fold_change < -1")["gene"]) == set(DOWN)
    assert changes[["condition", "reference"]].drop_duplicates().to_numpy().tolist() == [["case", "control"]]
    assert "g49" not in set(changes["gene"])
    assert changes.attrs["skipped"] == {}


def test_results_feed_the_pathway_tools(changes):
    sets = {"up": UP, "down": DOWN, "other": [f"g{i}" for i in range(20, 30)]}
    for direction in ("up", "down"):
        best = tl.enrich(changes, sets, direction=direction).iloc[0]
        assert best[["group", "term", "n_shared"]].tolist() == ["a", direction, 6]
        assert best["p_value"] == pytest.approx(stats.hypergeom.sf(5, 49, 6, best["n_selected"]))
    assert list(tl.gsea(changes, sets, min_size=5).query("group == 'a'")["term"]) == ["up", "other", "down"]
    with pytest.raises(ValueError, match="Pass background"):
        tl.enrich(changes[changes[CALL]], sets)


def test_a_contrast_picks_two_of_several_conditions_and_sets_the_sign(study, changes):
    third = study[:80].copy()
    third.obs["condition"], third.obs["sample"] = "other", third.obs["sample"] + 8
    study = anndata.concat([study, third], index_unique="-")
    reverse = tl.compare_expression(study, contrast=("control", "case")).merge(changes, on=["group", "gene"])
    np.testing.assert_allclose(reverse["score_x"], -reverse["score_y"], atol=1e-2)
    with pytest.raises(ValueError, match=r"3 condition.*contrast="):
        tl.compare_expression(study)


def test_a_backed_file_with_odd_names_and_marked_cells_gives_the_same(study, changes, tmp_path):
    junk = study[:100].copy()
    junk.X = junk.X[:, ::-1] * 9
    study = anndata.concat([study, junk], label="is_doublet", keys=[False, True], index_unique="-")
    study.obs = study.obs.astype({"is_doublet": bool}).rename(columns={"condition": "C(x) + `y"})
    study.X, study.var_names = sparse.csr_matrix(study.X), ["=A1"] * 50
    study.write_h5ad(tmp_path / "cells.h5ad")
    table = tl.compare_expression(anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r"), "cluster", "C(x) + `y")
    pd.testing.assert_frame_equal(table, changes.assign(gene="=A1"))


def test_clusters_without_replicates_are_listed_with_the_reason(study):
    in_b = study.obs["cluster"] == "b"
    study.obs.loc[in_b & (study.obs["sample"] > 4), "cluster"] = "c"
    with pytest.warns(UserWarning, match=r"not tested.\n- b: 'case' has 1 sample"):
        table = tl.compare_expression(study)
    assert set(table["group"]) == {"a"}
    assert table.attrs["skipped"]["c"].startswith("'control' has 0 sample(s) of 10 cells or more")
    with pytest.warns(UserWarning, match=r"\n- a, b, c: 'case' has 0 sample\(s\) of 31 cells or more[^\n]*$"):
        nothing = tl.compare_expression(study, min_cells=31)
    assert (len(nothing), list(nothing)) == (0, list(table))


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_key": "condition"}, "'case' has 1 sample.*no p-value"),
        ({"sample_key": "donor"}, "'0' is in both conditions.*pair_key='donor'"),
        ({"categorical_covariate_keys": ["sex", "day"]}, "coincides with 'day'"),
        ({"continuous_covariate_keys": ["dose"]}, "coincides with 'dose'"),
        ({"pair_key": "sample"}, "coincides with 'sample'"),
        ({"pair_key": "one_pair"}, "leave no replicates"),
        ({"categorical_covariate_keys": ["cluster"]}, "varies within the sample"),
        ({"continuous_covariate_keys": ["cluster"]}, "no numeric column"),
        ({"contrast": ("case", "treated")}, "contrast cannot be 'treated'"),
        ({"contrast": "case"}, "must name two"),
        ({"sample_key": "absent"}, "no column 'absent'"),
    ],
)
def test_designs_that_cannot_be_tested_are_explained(study, tool, options, message):
    samples = study.obs["sample"]
    study.obs = study.obs.assign(day=samples // 2, dose=2.5 * (samples // 4), one_pair=samples % 7)
    with pytest.raises(ValueError, match=message):
        tool(study, **options)


def test_differential_expression_by_sample_is_the_same_test(study, changes):
    cells = study[study.obs["cluster"] == "a"]
    table = tl.differential_expression(cells, "condition", "case", "control", sample_key="sample", batch_key="sample")
    expected = changes.query("group == 'a'").set_index("gene")[["log2_fold_change", "score", "fdr"]]
    np.testing.assert_allclose(table.loc[expected.index, ["lfc_mean", "score", "fdr"]], expected)
    by_cell = tl.differential_expression(cells, "condition", "case", "control")
    assert list(table) == list(by_cell)
    pd.testing.assert_frame_equal(table.filter(like="raw_"), by_cell.filter(like="raw_"), check_like=True)
    assert table.loc["g49", ["score", "p_value", CALL]].tolist() == [0, 1, False]


def test_clusters_are_compared_within_samples_and_only_with_replicates(study):
    expected = direct(study, "~C(sample) + cluster", ("cluster", "a", "b"), ("sample", "cluster"))
    table = tl.differential_expression(study, "cluster", "a", sample_key="sample")
    np.testing.assert_allclose(table.loc[expected.index, "score"], expected["stat"], atol=1e-2)
    with pytest.raises(ValueError, match="has 1 sample"):
        tl.differential_expression(study, "condition", sample_key="condition")
    with pytest.raises(ValueError, match="coincides with 'batch'"):
        tl.differential_expression(study, "condition", sample_key="sample", batch_key="condition")


def test_two_clusters_match_a_plain_analysis_of_deviance():
    cells, totals = np.array([20, 90, 45, 70, 150, 55]), np.array([100, 400, 150, 120, 300, 80])
    row = tl.compare_abundance(composition(np.c_[cells, totals - cells])).set_index("group").loc["0"]
    prior, weights, stim = 0.5 / totals.mean(), np.minimum(totals, np.median(totals)), np.arange(6) >= 3
    shares = (cells / totals + prior) / (1 + 2 * prior)
    means = [np.average(shares[side], weights=weights[side]) for side in (~stim, stim, slice(None))]
    full, reduced = (
        2 * weights @ (special.rel_entr(shares, fitted) + special.rel_entr(1 - shares, 1 - fitted))
        for fitted in (np.repeat(means[:2], 3), means[2])
    )
    assert row["p_value"] == pytest.approx(stats.f.sf((reduced - full) / (full / 4), 1, 4), rel=1e-5)
    assert row["log2_fold_change"] == pytest.approx(np.diff(special.logit(means[:2]))[0] / np.log(2))
    assert row["share_condition"] == pytest.approx((cells / totals)[stim].mean())


@settings(max_examples=10)
@given(st.integers(0, 10_000), st.sampled_from([0, 0.1, 8]))
def test_one_changed_cluster_leads_and_does_not_drag_the_others(seed, factor):
    rng = np.random.default_rng(seed)
    means = np.outer(rng.uniform(0.5, 2, 10), [400, 100, 100, 80, 60]) * rng.lognormal(0, 0.15, (10, 5))
    means[5:, 0] *= factor
    table = tl.compare_abundance(composition(rng.poisson(means)), fdr_target=0.001)
    assert table.loc[table["is_changed"], "group"].tolist() == ["0"]
    assert np.sign(table["log2_fold_change"][0]) == np.sign(factor - 1)
    assert table["log2_fold_change"][1:].abs().max() < 0.8


def test_spread_between_samples_of_unequal_size_is_not_a_change():
    rng = np.random.default_rng(0)
    sizes = rng.multinomial(rng.lognormal(6, 1, (60, 10)).astype(int) + 30, rng.dirichlet([9, 6, 3], (60, 10)))
    assert sum(tl.compare_abundance(composition(table))["is_changed"].any() for table in sizes) <= 6


def test_pairs_reveal_a_change_that_donors_hide():
    first = np.array([50, 200, 450, 700, 80, 270, 550, 790])
    cells = composition(np.c_[first, 1000 - first], donor=np.arange(8) % 4)
    assert not tl.compare_abundance(cells)["is_changed"].any()
    assert tl.compare_abundance(cells, pair_key="donor")["is_changed"].all()


def test_a_single_cluster_has_no_abundance_to_test():
    with pytest.warns(UserWarning, match="holds every cell"):
        assert tl.compare_abundance(composition(np.full((4, 1), 20))).empty
