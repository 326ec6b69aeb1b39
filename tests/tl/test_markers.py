import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.metrics.pairwise import cosine_similarity

from scvi_graph import tl
from scvi_graph.preprocessing import _counts

NO_FILTER = {"min_pct": 0, "min_log2_fold_change": -np.inf, "max_p_adjusted": 1}


@pytest.mark.parametrize("method", ["wilcoxon", "cosg"])
def test_planted_markers_come_first(cells, programs, method):
    table = tl.markers(cells, method=method, n_genes=10)
    assert list(table["group"].unique()) == ["NA", "a", "b"]
    for group, rows in table.groupby("group"):
        assert set(rows["gene"]) == set(programs[group])
        assert rows["score"].is_monotonic_decreasing


def test_wilcoxon_matches_scipy_and_thresholds_only_drop_rows(cells, normalized):
    everything = tl.markers(cells, **NO_FILTER)
    table = everything.query("group == 'a'").set_index("gene").loc[cells.var_names[:-1]]
    inside, outside = (normalized[mask, :-1] for mask in (cells.obs["cluster"] == "a", cells.obs["cluster"] != "a"))
    p_values = stats.mannwhitneyu(inside, outside, use_continuity=False).pvalue
    np.testing.assert_allclose(table["p_value"], p_values)
    np.testing.assert_allclose(table["p_adjusted"], np.minimum(200 * p_values, 1))
    fold_change = np.log2(inside.mean(axis=0) + 1) - np.log2(outside.mean(axis=0) + 1)
    np.testing.assert_allclose(table["log2_fold_change"], fold_change, atol=1e-4)
    np.testing.assert_allclose(table[["pct_in", "pct_out"]].T, [(inside > 0).mean(0), (outside > 0).mean(0)])
    passing = everything.query("pct_in >= 0.25 and log2_fold_change >= 0.5 and p_adjusted <= 0.05")
    pd.testing.assert_frame_equal(tl.markers(cells), passing.reset_index(drop=True))


def test_cosg_matches_its_formula(cells, normalized):
    cosines = cosine_similarity(np.log1p(normalized[:, :-1]).T, pd.get_dummies(cells.obs["cluster"]).T)
    scores = tl.markers(cells, method="cosg", **NO_FILTER).pivot(index="gene", columns="group", values="score")
    np.testing.assert_allclose(scores.loc[cells.var_names[:-1]], cosines**3 / (cosines**2).sum(1)[:, None], atol=1e-6)
    assert (scores.loc["g199"] == 0).all()


@pytest.mark.parametrize("storage", ["csr", "csc", "integers", "layer", "backed"])
def test_storage_changes_nothing_and_is_not_changed(cells, storage, tmp_path, monkeypatch):
    cells.X[3] = 0
    expected, counts, layer = tl.markers(cells), cells.X.copy(), None
    monkeypatch.setattr(_counts, "_CHUNK_ENTRIES", 5000)
    if storage == "layer":
        cells.layers["counts"], cells.X, layer = counts.copy(), -counts, "counts"
    else:
        cells.X = counts.astype(np.uint8) if storage == "integers" else sparse.csr_matrix(counts)
        cells.X = cells.X.tocsc() if storage == "csc" else cells.X
    stored = cells.layers[layer] if layer else cells.X
    if storage == "backed":
        cells.write_h5ad(tmp_path / "cells.h5ad")
        cells = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    pd.testing.assert_frame_equal(tl.markers(cells, layer=layer), expected)
    np.testing.assert_array_equal(sparse.csr_array(stored).toarray(), counts)


@pytest.mark.parametrize("method", ["wilcoxon", "cosg"])
def test_a_single_group_has_no_markers(cells, method):
    columns = list(tl.markers(cells, method=method))
    table = tl.markers(cells[cells.obs["cluster"] == "a"], method=method)
    assert table.empty
    assert list(table) == columns


def test_background_is_the_genes_that_pass_the_detection_filter(cells):
    shares = (cells.to_df() > 0).groupby(cells.obs["cluster"]).mean().max()
    assert tl.expressed_genes(cells) == list(shares.index[shares >= 0.25])
    assert tl.expressed_genes(cells, min_pct=0) == list(cells.var_names[:-1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "t-test"}, "Choose from"),
        ({"min_pct": 25}, "between 0 and 1"),
        ({"n_genes": 0}, "at least 1"),
        ({"groupby": "barcode"}, "differs for every cell"),
        ({"layer": "logged"}, "not raw counts"),
    ],
)
def test_bad_arguments_are_named(cells, normalized, arguments, message):
    cells.obs["barcode"], cells.layers["logged"] = cells.obs_names, np.log1p(normalized)
    with pytest.raises(ValueError, match=message):
        tl.markers(cells, **arguments)


@pytest.mark.parametrize("mark", ["is_empty", "is_low_quality", "is_doublet"])
@pytest.mark.parametrize(
    "tool",
    [
        tl.markers,
        lambda cells: pd.DataFrame(tl.expressed_genes(cells)),
        lambda cells: tl.differential_expression(cells, "cluster", batch_key="batch"),
        lambda cells: tl.differential_expression(cells, idx1="batch == 1"),
        lambda cells: tl.annotate(cells, {"A": ["g0", "g1"], "B": ["g10", "g11"]}),
    ],
)
def test_marked_cells_are_left_out(cells, mark, tool):
    marked = (np.arange(120) % 4 == 0) | (cells.obs["cluster"] == "b")
    expected = tool(cells[~marked])
    cells.obs[mark] = marked.astype("boolean").where(marked)
    cells.obs.loc["c0", "cluster"] = None
    pd.testing.assert_frame_equal(tool(cells), expected)


def test_only_boolean_marks_count_and_they_can_be_studied(cells):
    expected = tl.markers(cells)
    cells.obs["is_doublet"] = "no"
    pd.testing.assert_frame_equal(tl.markers(cells), expected)
    cells.obs["is_doublet"] = cells.obs["cluster"] == "a"
    assert set(tl.markers(cells, "is_doublet")["group"]) == {"False", "True"}
    cells.obs["is_doublet"] = True
    with pytest.raises(ValueError, match="Every cell is marked"):
        tl.markers(cells)
