"""Everything after the model, on clusters whose answer is known."""

import base64
import re
from html.parser import HTMLParser
from types import MappingProxyType, SimpleNamespace
from xml.etree import ElementTree

import anndata
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import sparse, stats

from scvi_graph import datasets
from scvi_graph.io import write_results
from scvi_graph.report import _analysis, analyze, write_report

pytestmark = pytest.mark.filterwarnings("ignore:.*names are not unique")

NAMES = ["<script>", "=SUM(A1)", "a/b", "NA", "$x$"]
IN_TABLES = ["<script>", "'=SUM(A1)", "a/b", "NA", "$x$"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data if self.lasttag != "script" else ""


def read_table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def analyse(adata, codes, marks=MappingProxyType({}), **options):
    """Give the results of a model that put the cells in the clusters `codes`."""
    clusters = pd.Categorical(codes.astype(str))
    columns = {"cluster": clusters, "confidence": 0.9, "novelty": 0.1, "is_novel": False, "is_empty": False, **marks}
    latent = np.random.default_rng(0).normal(10 * codes[:, None], size=(adata.n_obs, 2))
    cells = pd.DataFrame(columns, index=adata.obs_names)
    model = SimpleNamespace(
        cell_summary=lambda level: cells,
        predict=lambda level: cells["cluster"],
        get_latent_representation=lambda: latent,
        label_summary=lambda: pd.DataFrame({"n_cells": 10, "accuracy": 1.0}, index=["B", "T"]),
        genes=adata.var_names,
    )
    return analyze(model, adata, is_query=True, **options)


def write(adata, codes, folder, *marks, **options):
    results = analyse(adata, codes, *marks, **options)
    write_results(adata, results.tables, folder)
    write_report(results, folder, "<script>", {"seed": 0}, ["a <b>note</b>"])
    return results


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Types and batches have awkward names, as has one marker of each type, and names of cells and genes repeat."""
    folder, adata = tmp_path_factory.mktemp("results"), datasets.simulate(200, 60, n_batches=5, batch_effect=0)
    types = adata.obs.pop("cell_type").cat.codes.to_numpy()
    adata.X = np.c_[500 * np.eye(5)[types], adata.X.toarray()[:, 5:-10], 90 * np.eye(5)[types].repeat(2, axis=1)]
    adata.var_names, adata.obs_names = [*NAMES, *adata.var_names[5:-10], *["twin"] * 10], ["NA"] * 200
    adata.obs["cluster"] = pd.Categorical.from_codes(np.r_[-1, types[1:]], NAMES)
    adata.obs["batch"] = adata.obs["batch"].cat.rename_categories(NAMES)
    gene_sets = {f"{name} set": [name, *adata.var_names[5:12]] for name in NAMES}
    results = write(adata, types, folder, batch_key="batch", label_key="cluster", gene_sets=gene_sets)
    return folder, results, types


def test_annotated_cells_keep_the_users_columns(written):
    folder, results, types = written
    adata = anndata.read_h5ad(folder / "annotated.h5ad")
    assert adata.obs["cluster"].astype(int).tolist() == types.tolist()
    assert adata.obs["cluster_original"].tolist()[1:] == [NAMES[code] for code in types[1:]]
    assert adata.var_names[:5].tolist() == adata.obs["batch"].cat.categories.tolist() == NAMES
    np.testing.assert_array_equal(adata.obsm["X_scvi_graph"], results.model.get_latent_representation())


def test_tables_keep_names_as_text(written):
    folder, _, types = written
    cells = read_table(folder / "cells.csv")
    assert cells["label"].tolist() == ["", *(IN_TABLES[code] for code in types[1:])]
    assert (set(cells["cell"]), set(cells["batch"])) == ({"NA"}, set(IN_TABLES))
    assert read_table(folder / "markers.csv").groupby("group")["gene"].first().tolist() == IN_TABLES
    assert read_table(folder / "clusters.csv")["n_cells"].tolist() == ["40"] * 5
    assert set(read_table(folder / "enrichment.csv")["term"]) == {f"{name} set" for name in IN_TABLES}


def test_scores_are_of_the_labelled_cells(written):
    assert "ARI 1.00, NMI 1.00, matched F1 1.00" in written[1].summary()


def test_report_is_self_contained_and_shows_names_as_text(written):
    page = Page(written[0] / "report.html")
    assert [tag for tag in page.tags if tag in ("script", "link", "b")] == ["script"] * 3  # Data, plotly and ours.
    assert all(name in page.text for name in [*NAMES, "a <b>note</b>"])
    drawings = [base64.b64decode(link.removeprefix("data:image/svg+xml;base64,"), validate=True) for link in page.links]
    texts = [{text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")} for svg in drawings]
    assert sum(set(NAMES) <= text for text in texts) == 3  # Markers, labels and batches.
    assert not any(re.search(rb'href="(?!#|data:)', svg) for svg in drawings)
    assert not pyplot.get_fignums()


def test_marked_cells_are_listed_but_count_in_no_size_or_marker(tmp_path):
    adata, rows = datasets.simulate(120, 40, 2), np.arange(120)
    marks = {"is_empty": rows < 10, "is_low_quality": rows < 16, "is_doublet": (rows >= 14) & (rows < 60)}
    adata.X = adata.X.toarray()
    adata.X[:, 0] = 500 * ((rows < 60) & (rows % 2 == 0))
    results = write(adata, rows % 2, tmp_path, marks)
    assert "10 empty (is_empty), 6 low quality (is_low_quality), 44 doublet" in results.summary()
    assert len(read_table(tmp_path / "cells.csv")) == 120
    assert results.tables["clusters"]["n_cells"].tolist() == [30, 30]
    assert adata.var_names[0] not in set(results.tables["markers"]["gene"])
    quality = results.tables["quality"].set_index("quality")
    assert quality["n_cells"].to_dict() == {"kept": 60, "empty": 10, "low quality": 6, "doublet": 44}
    assert quality.loc["empty", "median_counts"] == np.median(adata.X[:10].sum(axis=1))
    assert quality.loc["kept", "median_genes"] == np.median((adata.X[60:] > 0).sum(axis=1))


def test_a_reference_names_a_cluster_only_by_a_majority(tmp_path):
    labels = pd.Categorical(np.repeat(["B", "T", "T", "B", "unassigned", "unassigned", "B"], [16, 4, 9, 6, 5, 15, 5]))
    predictions = pd.get_dummies(labels)
    results = write(datasets.simulate(60, 20, 3), np.arange(60) // 20, tmp_path, predictions=predictions)
    proposed = results.tables["proposed_names"]
    assert proposed["name"].tolist() == ["B", "", ""]
    assert "80% B and 20% T" in proposed["evidence"][0]
    assert "(unassigned): 33.3%" in results.summary()


def test_one_cluster_has_a_report_and_no_markers(tmp_path):
    adata = datasets.simulate(30, 20, 1)
    write(adata, np.zeros(30, int), tmp_path, gene_sets={"set": ["gene_1"]})
    assert "30 cells in 1 cluster." in Page(tmp_path / "report.html").text
    assert read_table(tmp_path / "markers.csv").empty


def test_sampled_markers_spend_no_room_on_marked_cells_and_keep_small_clusters_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(_analysis, "_CELLS_FOR_MARKERS", 90)
    monkeypatch.setattr(_analysis, "_FEWEST_OF_A_CLUSTER", 25)
    counts, codes = np.random.default_rng(0).poisson(3, (1000, 20)), np.repeat([1, 0], [25, 975])
    counts[:, 0] = 0
    counts[:20, 0] = 30
    adata = anndata.AnnData(counts.astype(np.float32))
    markers = write(adata, codes, tmp_path, {"is_empty": np.arange(1000) >= 200}).tables["markers"]
    (found,) = markers[markers["group"] == "1"].itertuples()
    expected = stats.mannwhitneyu(counts[:25, 0] / counts[:25].sum(axis=1), np.zeros(65), use_continuity=False)
    assert (found.gene, found.pct_in) == ("0", 0.8)
    assert np.log(found.p_value) == pytest.approx(np.log(expected.pvalue), rel=1e-3)


@pytest.mark.slow
def test_a_million_cells_give_a_report_under_25_mb(tmp_path):
    few, rng = datasets.simulate(10_000, 300, 30, depth=300), np.random.default_rng(0)
    adata = anndata.AnnData(sparse.vstack([few.X] * 100, "csr"), var=few.var)
    codes = np.tile(few.obs["cell_type"].cat.codes, 100).astype(int)
    results = analyse(adata, codes, layout=rng.normal(size=(adata.n_obs, 2)).astype(np.float32))
    write_report(results, tmp_path)
    assert results.tables["markers"]["gene"].nunique() > 150  # The expression of each is stored.
    assert (tmp_path / "report.html").stat().st_size < 25e6
