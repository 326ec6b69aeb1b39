import numpy as np
import pandas as pd
import pytest

from scvi_graph import datasets, tl


def test_overlap_is_the_larger_share_of_either_sides_markers(cells, normalized, programs):
    reference = {
        "A": [*programs["a"][:6], "g50", "g51", "unmeasured"],
        "A-like": programs["a"][:5] + programs["none"],
        "B": programs["b"],
    }
    table = pd.DataFrame(
        [(name, gene) for name in reference for gene in reference[name]], columns=["Cell type", "Gene"]
    )
    result = tl.annotate(cells, table, n_genes=10).set_index("group")
    assert result["cell_type"].to_dict() == {"NA": "unknown", "a": "A", "b": "B"}
    weights = pd.Series(1 / np.arange(1, 11), tl.markers(cells, method="cosg").query("group == 'a'")["gene"][:10])
    means = pd.Series(normalized[cells.obs["cluster"] == "a", :10].mean(axis=0), programs["a"])
    by_abundance = weights.set_axis(means.nlargest(10).index)
    for column, genes, n_listed in (("overlap", programs["a"][:6], 8), ("runner_up_overlap", programs["a"][:5], 15)):
        shares = [order[genes].sum() / order.sum() for order in (weights, by_abundance)]
        assert result.loc["a", column] == pytest.approx(max(len(genes) / n_listed, *shares))
    assert result.loc["a", "runner_up"] == "A-like"
    assert set(result.loc["a", "genes"].split(";")) == set(programs["a"][:6])
    assert list(tl.annotate(cells, reference, n_genes=10, min_overlap=0.9)["cell_type"]) == ["unknown", "unknown", "B"]


def test_a_labelled_reference_names_only_the_types_that_it_has(cells):
    reference = cells[cells.obs["cluster"] != "b", ::-1][:, :-3].copy()
    reference.obs["cell_type"] = "type " + reference.obs["cluster"]
    assert list(tl.annotate(cells, reference, n_genes=7)["cell_type"]) == ["type NA", "type a", "unknown"]


def test_a_single_cluster_is_unknown(cells, programs):
    assert list(tl.annotate(cells[cells.obs["cluster"] == "a"], programs)["cell_type"]) == ["unknown"]


def test_useless_references_are_refused(cells):
    with pytest.raises(ValueError, match="same species"):
        tl.annotate(cells, {"T": ["Cd3e"]})
    with pytest.raises(ValueError, match="two or more"):
        tl.annotate(cells, cells[cells.obs["cluster"] == "a"], label_key="cluster")


@pytest.mark.parametrize("length", [1, 5, 96, 400])
def test_lists_of_any_length_name_their_type_and_random_ones_do_not(length):
    cells, rng = datasets.simulate(300, 6000, 3, depth=5000), np.random.default_rng(0)
    markers = tl.markers(cells, "cell_type", method="cosg")
    specific = markers.groupby("group").head(min(length, 5)).groupby("group")["gene"].agg(list)
    others = cells.var_names.difference(markers["gene"])
    reference = {name: [*genes, *rng.choice(others, length - len(genes))] for name, genes in specific[:2].items()}
    reference["random"] = list(rng.choice(cells.var_names, 400))
    assert list(tl.annotate(cells, reference, "cell_type")["cell_type"]) == ["type_0", "type_1", "unknown"]
