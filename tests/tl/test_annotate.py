import pandas as pd
import pytest

from scvi_graph import tl


def test_overlap_is_the_share_of_a_types_measured_markers(cells, programs):
    reference = {
        "A": [*programs["a"][:6], "g50", "g51", "unmeasured"],
        "A-like": programs["a"][:4] + programs["none"],
        "B": programs["b"],
    }
    table = pd.DataFrame(
        [(name, gene) for name in reference for gene in reference[name]], columns=["Cell type", "Gene"]
    )
    result = tl.annotate(cells, table, n_genes=10).set_index("group")
    assert result["cell_type"].to_dict() == {"NA": "unknown", "a": "A", "b": "B"}
    assert result.loc["a", ["overlap", "runner_up", "runner_up_overlap"]].tolist() == [6 / 8, "A-like", 4 / 14]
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
