import logging

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from scvi_graph import tl

GENES = [f"g{i}" for i in range(40)]
subsets = st.lists(st.sampled_from(GENES), min_size=1, max_size=30, unique=True)


def running_sum(ranked_weights, members):
    hits = ranked_weights.index.isin(members)
    return np.cumsum(ranked_weights * hits) / ranked_weights[hits].sum() - np.cumsum(~hits) / (~hits).sum()


@given(subsets, st.lists(subsets, min_size=1, max_size=5))
def test_over_representation_is_fishers_test_within_the_background(selected, sets):
    named = {f"set{i}": [*genes, "unmeasured"] for i, genes in enumerate(sets)}
    table = tl.enrich(selected, named, background=GENES, min_size=1).set_index("term")
    counts = [stats.contingency.crosstab(np.isin(GENES, selected), np.isin(GENES, genes)).count for genes in sets]
    p_values = [stats.fisher_exact(count, alternative="greater").pvalue for count in counts]
    expected = pd.DataFrame(
        {
            "p_value": p_values,
            "fdr": stats.false_discovery_control(p_values),
            "fold_enrichment": [count[1, 1] / stats.contingency.expected_freq(count)[1, 1] for count in counts],
        },
        index=list(named),
    ).query("fold_enrichment > 0")
    assert set(table.index) == set(expected.index)
    np.testing.assert_allclose(table.loc[expected.index, list(expected)], expected)


def test_every_earlier_result_can_be_enriched(cells, programs):
    for genes in (tl.markers(cells), tl.differential_expression(cells, "cluster"), {"a": programs["a"]}):
        table = tl.enrich(genes, programs, background=cells.var_names).query("fdr < 0.01")
        assert len(table)
        assert list(table["term"]) == list(table["group"])
    ranking = pd.DataFrame({"score": 1.0}, index=cells.var_names)
    table = tl.enrich(ranking, programs, background=cells.var_names, n_genes=10)
    assert table[["group", "term", "genes"]].to_numpy().tolist() == [["all", "a", ";".join(programs["a"])]]
    assert list(tl.enrich(tl.markers(cells)[:0], programs, background=cells.var_names)) == list(table)


@pytest.mark.parametrize(
    ("genes", "sets", "message"),
    [
        (["other"], {"s": GENES[:9]}, "not in the background"),
        (GENES[:3], {"s": ["Cd3e"]}, "same species"),
        (GENES[:3], {"s": GENES[:2]}, "the largest has 2"),
        (pd.Series([1.0], index=["g1"]), {"s": GENES[:9]}, "holds numbers"),
        (pd.DataFrame({"names": ["g1"]}), {"s": GENES[:9]}, "needs a column 'gene'"),
    ],
)
def test_mismatched_genes_are_refused(genes, sets, message):
    with pytest.raises(ValueError, match=message):
        tl.enrich(genes, sets, background=GENES)


def test_gsea_follows_the_running_sum_and_repeats(cells, programs):
    tested = tl.differential_expression(cells, "cluster", "a", "b")
    table = tl.gsea(tested, programs, n_permutations=100)
    assert list(table["term"].iloc[[0, -1]]) == ["a", "b"]
    assert set(table.query("fdr < 0.01")["term"]) == {"a", "b"}
    weights = tested["score"].drop("g199").sort_values(ascending=False).abs()
    for row in table.itertuples():
        assert row.enrichment_score == pytest.approx(max(running_sum(weights, programs[row.term]), key=abs), abs=1e-4)
    pd.testing.assert_frame_equal(tl.gsea(tested, programs, n_permutations=100), table)


def test_gsea_takes_ties_and_zeros_silently(cells, programs, capsys, caplog):
    tied = tl.differential_expression(cells, "cluster", "a", "b")["score"].round()
    assert tl.gsea(tied, programs, n_permutations=100)["term"][0] == "a"
    assert "WARNING" not in capsys.readouterr().err
    logging.getLogger("user").warning("still heard")
    assert caplog.messages == ["still heard"]


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (pd.Series([1, np.nan], ["g0", "g1"]), "1 scores are not finite"),
        (pd.Series([1, -1], ["g0", "g0"]), "several scores"),
        (pd.Series(0.0, [f"g{i}" for i in range(200)]), "are zero"),
        (GENES, "Series of scores"),
    ],
)
def test_bad_rankings_are_refused(scores, message, programs):
    with pytest.raises(ValueError, match=message):
        tl.gsea(scores, programs)


@pytest.fixture
def bulk(cells):
    values = np.random.default_rng(0).normal(5, 1, (4, 200))
    values[0, :10] += 4
    return pd.DataFrame(values, index=["tumour", "s1", "s2", "s3"], columns=cells.var_names)


def test_ssgsea_is_the_mean_of_the_running_sum(bulk, programs):
    for row in tl.score_gene_sets(bulk, programs).itertuples():
        weights = bulk.loc[row.group].rank().sort_values(ascending=False) ** 0.25
        assert row.score == pytest.approx(running_sum(weights, programs[row.term]).mean())


@pytest.mark.parametrize("method", ["ssgsea", "gsva"])
def test_clusters_and_a_cohort_are_scored_on_shared_genes(cells, bulk, programs, method):
    cohort = bulk.iloc[:, 150::-1].assign(unshared=np.arange(4))
    table = tl.score_gene_sets(cells, programs, cohort=cohort, method=method)
    best = table.groupby("group", sort=False)["term"].first()
    assert list(best.index) == ["NA", "a", "b", *bulk.index]
    assert list(best[:4]) == ["NA", "a", "b", "a"]
    alone = tl.score_gene_sets(bulk.iloc[:, :151], programs, method=method)
    np.testing.assert_allclose(table["score"][-len(alone) :], alone["score"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda bulk: bulk.T, "cohort's columns"),
        (lambda bulk: bulk.reset_index(), "DataFrame of numbers"),
        (lambda bulk: bulk.assign(g0=np.nan), "4 missing"),
        (lambda bulk: bulk.rename(columns={"g1": "g0"}), "repeats the name 'g0'"),
        (lambda bulk: bulk.rename(index={"s1": "a"}), "both have profiles"),
        (lambda bulk: bulk[:2], "Use 'ssgsea'"),
    ],
)
def test_bad_cohorts_are_refused(cells, bulk, programs, spoil, message):
    with pytest.raises(ValueError, match=message):
        tl.score_gene_sets(cells, programs, cohort=spoil(bulk), method="gsva")
