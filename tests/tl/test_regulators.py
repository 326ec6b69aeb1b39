import numpy as np
import pandas as pd
import pytest
from scipy import stats

from scvi_graph import tl


@pytest.fixture
def regulons(programs):
    rows = [("UP", gene, 1) for gene in programs["a"]] + [("DOWN", gene, -0.5) for gene in programs["a"][:7]]
    rows += [("MIXED", gene, (-1) ** i) for i, gene in enumerate(programs["none"])]
    return pd.DataFrame(
        [*rows, rows[0], ("UP", "unmeasured", 1), ("FEW", "g1", 1)], columns=["source", "target", "mor"]
    )


def test_activity_is_the_t_value_of_a_regression(cells, regulons):
    tested = tl.differential_expression(cells, "cluster", "a")
    table = tl.tf_activity(tested, regulons)
    assert table[["tf", "n_targets"]].to_numpy().tolist() == [["UP", 10], ["MIXED", 10], ["DOWN", 7]]
    scores = tested["score"].drop("g199")
    weights = regulons.pivot_table("mor", "target", "source").reindex(scores.index).fillna(0)
    for row in table.itertuples():
        fit = stats.linregress(weights[row.tf], scores)
        assert (row.score, row.p_value) == pytest.approx((fit.slope / fit.stderr, fit.pvalue))


def test_activity_asks_for_all_genes(cells, regulons):
    with pytest.warns(UserWarning, match="all genes"), pytest.raises(ValueError, match="lower min_targets"):
        tl.tf_activity(tl.markers(cells, n_genes=3).query("group == 'a'"), regulons)


@pytest.fixture
def rankings(programs):
    """A constructed database of 100 random motifs, of which m7 ranks the genes of "a" near the top."""
    affinity = np.random.default_rng(0).normal(size=(100, 1000))
    affinity[7, :8] += 10
    ranks = pd.DataFrame((-affinity).argsort(axis=1).argsort(axis=1).astype(np.int16)).add_prefix("g")
    return ranks.assign(motifs=[f"m{i}" for i in range(100)])


def test_a_planted_motif_leads_with_its_factor_and_targets(rankings, programs):
    links = pd.DataFrame({"#motif_id": ["m7", "m7", "m1"], "gene_name": ["STAT1", "IRF1", "MYC"]})
    table = tl.motif_enrichment({"a": [*programs["a"], "unranked"], "lost": ["unranked"]}, rankings, annotations=links)
    assert table.iloc[0][["group", "motif", "tfs"]].tolist() == ["a", "m7", "STAT1;IRF1"]
    assert set(table["genes"][0].split(";")) >= set(programs["a"][:8])
    assert (table["score"] >= 3).all()


@pytest.mark.parametrize("first_rank", [0, 1])
def test_motif_scores_standardise_the_area_under_the_recovery_curve(rankings, programs, first_rank):
    ranks = rankings.set_index("motifs")
    auc = np.mean([(ranks[programs["a"]] <= rank).mean(axis=1) for rank in range(30)], axis=0)
    table = (
        tl.motif_enrichment(programs["a"], ranks + first_rank, min_score=-np.inf).set_index("motif").loc[ranks.index]
    )
    np.testing.assert_allclose(table[["auc", "score"]].T, [auc, stats.zscore(auc, ddof=1)])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda ranks: ranks / 3, "not that of scores"),
        (lambda ranks: ranks.iloc[:, :50], "whole database"),
        (lambda ranks: ranks.add_prefix("mouse"), "same species"),
        (lambda ranks: "rankings.feather", "read_feather"),
    ],
)
def test_bad_rankings_are_refused(rankings, programs, spoil, message):
    with pytest.raises(ValueError, match=message):
        tl.motif_enrichment(programs, spoil(rankings.set_index("motifs")))
