import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import colors, pyplot
from scipy.cluster import hierarchy

from scvi_graph import datasets, pl

NAMES = ["<script>", "=SUM(A1)", "a/b", "NA", "$x$", r"_$\frac$"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def adata():
    adata, rng = datasets.simulate(90, 20, 3), np.random.default_rng(0)
    adata.obs["cluster"] = pd.Categorical(rng.choice(NAMES, 90), NAMES)
    adata.obs["batch"] = rng.choice(NAMES, 90)
    adata.obsm["X_scvi_graph"] = rng.normal(size=(90, 2))
    return adata


@pytest.fixture
def summary():
    columns = {"n_cells": range(6, 0, -1), "stability": np.linspace(1, 0.5, 6), "follows_depth": False}
    return pd.DataFrame({**columns, "follows_batch": np.arange(6) == 5}, index=NAMES)


def drawn_text(figure):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(drawing := io.StringIO(), format="svg")
    return {element.text for element in ElementTree.fromstring(drawing.getvalue()).iterfind(".//{*}text")}


def values_by_cell(figure, adata, read):
    dots = figure.axes[0].collections[0]
    values = dict(zip(map(tuple, dots.get_offsets().tolist()), read(dots), strict=True))
    return np.array([values[tuple(point)] for point in adata.obsm["X_scvi_graph"].tolist()])


@pytest.mark.parametrize(
    "draw",
    [
        lambda adata, summary, ax: pl.embedding(adata, ax=ax),
        lambda adata, summary, ax: pl.agreement(adata, "batch", ax=ax),
        lambda adata, summary, ax: pl.batch_composition(adata, cluster_key="cell_type", ax=ax),
        lambda adata, summary, ax: pl.stability(summary, ax=ax),
        lambda adata, summary, ax: pl.snapshots({0: adata.obsm["X_scvi_graph"]}, adata.obs["cluster"], ax=[ax]),
    ],
)
def test_plots_use_the_given_axes_and_keep_names_as_written(adata, summary, draw):
    figure, ax = pyplot.subplots()
    assert draw(adata, summary, ax) is figure
    assert pyplot.get_fignums() == [figure.number]
    assert set(NAMES) <= drawn_text(figure)


def test_embedding_takes_scanpys_colours_and_greys_missing_cells(adata):
    adata.uns["cluster_colors"] = shades = ["red", "green", "blue", "black", "cyan", "yellow"]
    adata.obs.iloc[0, adata.obs.columns.get_loc("cluster")] = np.nan
    figure = pl.embedding(adata, legend_loc="on data")
    expected = ["#d9d9d9", *(shades[NAMES.index(name)] for name in adata.obs["cluster"][1:])]
    drawn = values_by_cell(figure, adata, lambda dots: dots.get_facecolors())
    np.testing.assert_allclose(drawn, colors.to_rgba_array(expected))
    assert len(figure.axes[0].texts) == len(NAMES)


def test_embedding_shows_a_gene_log_normalised(adata):
    counts = adata.X.toarray()
    drawn = values_by_cell(pl.embedding(adata, "gene_3"), adata, lambda dots: dots.get_array())
    np.testing.assert_allclose(drawn, np.log1p(1e4 * counts[:, 3] / counts.sum(axis=1)), rtol=1e-5)


def test_embedding_lays_out_many_dimensions_and_changes_nothing(adata):
    adata.obsm["X_scvi_graph"] = latent = adata.X.toarray()
    points = pl.embedding(adata, None).axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(np.sort(points, axis=0), np.sort(pl.layout(latent), axis=0))
    assert (list(adata.obsm), list(adata.uns)) == (["X_scvi_graph"], [])


def test_snapshots_span_training(adata):
    figure = pl.snapshots(dict.fromkeys(range(0, 50, 10), adata.obsm["X_scvi_graph"]), n_panels=3, max_cells=20)
    assert [ax.get_title() for ax in figure.axes] == ["epoch 0", "epoch 20", "epoch 40"]
    assert [len(ax.collections[0].get_offsets()) for ax in figure.axes] == [20] * 3


def test_losses_keep_their_epochs():
    curves = {"cluster_loss_train": {2: 0.2, 3: 0.1}, "rate": {0: 1}, "train_loss": {0: 9, 1: 8, 2: 7, 3: 6}}
    figure = pl.losses({key: pd.DataFrame({key: curve}, dtype=object) for key, curve in curves.items()})
    drawn = [(ax.get_title(), dict(ax.lines[0].get_xydata().tolist())) for ax in figure.axes]
    assert drawn == [("total loss", curves["train_loss"]), ("cluster loss", curves["cluster_loss_train"])]


def test_tree_names_its_leaves_in_order(summary):
    tree = hierarchy.linkage([[0], [50], [1], [53], [20], [25]])
    expected = {f"{NAMES[leaf]} ({6 - leaf})": row for row, leaf in enumerate(hierarchy.leaves_list(tree))}
    ax = pl.cluster_tree(tree, summary).axes[0]
    assert {label.get_text().replace(r"\$", "$"): label.get_position()[1] for label in ax.get_yticklabels()} == expected
    lowest_join = min(ax.lines, key=lambda line: max(line.get_xdata()))
    assert set(lowest_join.get_ydata()) == {expected["<script> (6)"], expected["a/b (4)"]}
    assert "<script> (6)" in drawn_text(pl.cluster_tree(np.empty((0, 4)), summary[:1]))


def test_each_splits_evidence_stands_between_its_sides():
    tree = np.array([[0, 2, 1.0, 2], [1, 3, 2.0, 3]])
    summary = pd.DataFrame({"n_cells": [5, 6, 7]}, index=list("abc"))
    splits = pd.DataFrame({"left": [("c",), ("b",)], "right": [("a",), ("a", "c")], "accuracy": [0.9, np.nan]})
    splits = splits.assign(left_genes=[("C1",), ("B1", "B2")], right_genes=[("A1",), ()])
    ax = pl.cluster_tree(tree, summary, splits).axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b (6)", "a (5)", "c (7)"]
    evidence = {label.get_position()[1]: label.get_text() for label in ax.child_axes[0].get_yticklabels()}
    assert evidence == {0.5: "↑ B1, B2", 1.5: "90%  ↑ A1  ↓ C1"}


def test_stability_marks_doubtful_clusters(summary):
    ax = pl.stability(summary).axes[0]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(summary["stability"].tolist())
    assert [text.get_text() for text in ax.texts[-2:]] == ["0.60", "0.50, follows batch"]


def test_levels_mark_the_choice():
    levels = pd.DataFrame({"separation": [0.1, 0.6, 0.3], "chosen": [False, True, False]}, index=[2, 3, 4])
    curve, mark = pl.cluster_levels(levels).axes[0].lines
    assert (curve.get_xydata().tolist(), mark.get_xdata()[0]) == ([[2, 0.1], [3, 0.6], [4, 0.3]], 3)


def test_agreement_counts_the_cells(adata):
    ax = pl.agreement(adata, "cell_type").axes[0]
    types = [label.get_text() for label in ax.get_yticklabels()]
    drawn = {(types[text.get_position()[1]], NAMES[text.get_position()[0]]): int(text.get_text()) for text in ax.texts}
    assert drawn == pd.Series(zip(adata.obs["cell_type"], adata.obs["cluster"], strict=True)).value_counts().to_dict()


def test_composition_shows_shares_of_each_cluster_and_of_all_cells(adata):
    rows = pl.batch_composition(adata).axes[0].collections
    groups = [adata.obs["batch"][adata.obs["cluster"] == name] for name in NAMES] + [adata.obs["batch"]]
    for row, batches in zip(rows, groups, strict=True):
        widths = [np.ptp(path.vertices[:, 0]) for path in row.get_paths()]
        assert widths == pytest.approx([np.mean(batches == name) for name in sorted(NAMES)])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda adata: pl.embedding(adata, "absent"), "column of adata.obs"),
        (lambda adata: pl.embedding(adata, use_rep="X_umap"), "X_umap"),
        (lambda adata: pl.embedding(adata, legend_loc="top"), "legend_loc"),
        (lambda adata: pl.snapshots({}), "snapshot_every"),
        (lambda adata: pl.snapshots(dict.fromkeys([0, 1], np.eye(2)), ax=[pyplot.gca()]), "2 axes"),
        (lambda adata: pl.losses({}), "Train the model"),
    ],
)
def test_mistakes_are_named(adata, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(adata)
