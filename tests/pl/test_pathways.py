import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from scvi_graph.pl._pathways import communication, enrichment, modules, trends

ODD = "$\\x$"  # Typeset as mathematics, it would fail to draw.
TERMS = pd.DataFrame(
    [("0", ODD, 8, 1e-30), ("0", "B", 4, 0.01), ("0", "C", 2, 0.5), ("1", "B", 2, 0.02)],
    columns=["group", "term", "fold_enrichment", "fdr"],
)
MODULES = pd.DataFrame(
    [
        (group, 1, score, gene, ";".join({ODD, "B", "C"} - {gene}))
        for group, score in ("a3", "b4")
        for gene in (ODD, "B", "C")
    ],
    columns=["group", "module", "score", "gene", "partners"],
).astype({"score": float})
SIGNALS = pd.DataFrame(
    [
        ("2", "10", "L", "R", 0.3, 0),
        ("2", "10", "M", "R", 0.2, 0),
        ("2", ODD, "L", "R", 0.1, 0),
        ("10", "2", "N", "R", 1, 1),
    ],
    columns=["source", "target", "ligand", "receptor", "score", "p_value"],
)
TRENDS = pd.DataFrame(
    [
        (group, gene, time, value, 0.1)
        for group in ("a", "b")
        for time in (0, 1, 2)
        for gene, value in ((ODD, 3 * time), ("down", 5 - time))
    ],
    columns=["group", "gene", "pseudotime", "expression", "standard_error"],
)
CASES = [(enrichment, TERMS), (modules, MODULES), (communication, SIGNALS), (trends, TRENDS)]


@pytest.fixture
def ax():
    return Figure().subplots()


def row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize(("plot", "table"), CASES)
def test_names_stay_text_on_the_given_axes(ax, plot, table):
    assert plot(table, ax=ax) is ax.figure
    ax.figure.draw_without_rendering()
    assert "\\$\\x\\$" in {text.get_text() for text in ax.figure.findobj(Text)}


@pytest.mark.parametrize(("plot", "table"), CASES)
def test_no_result_is_a_message_and_a_foreign_table_an_error(ax, plot, table):
    plot(table[:0], ax=ax)
    assert ax.texts[0].get_text().startswith("No")
    with pytest.raises(ValueError, match="Pass the result of tl"):
        plot(pd.DataFrame({"gene": ["A"]}))


def test_enrichment_shows_leading_terms_wherever_they_are_significant(ax):
    enrichment(TERMS, n_terms=1, ax=ax)
    (dots,) = ax.collections
    assert dots.get_offsets().tolist() == [[0, 0], [0, 1], [1, 1]]
    assert dots.get_array().tolist() == [3, 2, 1]
    assert (np.diff(dots.get_sizes()) < 0).all()


def test_signed_scores_of_one_group_get_a_centred_scale(ax):
    table = pd.DataFrame({"group": ["0", "0", "1"], "tf": ["A", "B", "C"], "score": [4.0, -1, 9]})
    enrichment(table, group="0", ax=ax)
    assert (row_labels(ax), ax.collections[0].get_clim()) == (["A", "B"], (-4, 4))
    with pytest.raises(ValueError, match="no rows for the group '7'"):
        enrichment(table, group="7")


def test_the_best_module_is_drawn_with_its_links(ax):
    modules(MODULES, n_modules=1, ax=ax)
    links, genes = ax.collections
    assert (len(links.get_segments()), len(genes.get_offsets())) == (3, 3)
    assert ax.texts[-1].get_text() == "b: module 1 (score 4.0)"


@pytest.mark.parametrize(
    ("kind", "rows", "values"),
    [
        ("groups", ["\\$\\x\\$", "2", "10"], [[0, 0, 0], [0.1, 0, 0.5], [0, 0, 0]]),
        ("pairs", ["L → R", "M → R"], [[0.1, 0.3], [0, 0.2]]),
    ],
)
def test_communication_shows_only_significant_scores(ax, kind, rows, values):
    communication(SIGNALS, kind=kind, ax=ax)
    assert row_labels(ax) == rows
    np.testing.assert_allclose(ax.images[0].get_array(), values)


def test_trend_lines_tell_genes_by_colour_and_lineages_by_style(ax):
    trends(TRENDS, ax=ax)
    assert [line.get_ydata().tolist() for line in ax.lines] == [[0, 3, 6], [5, 4, 3]] * 2
    assert len({(tuple(line.get_color()), line.get_linestyle()) for line in ax.lines}) == 4


def test_trend_heatmap_scales_genes_and_sorts_them_by_peak(ax):
    trends(TRENDS, kind="heatmap", ax=ax)
    assert row_labels(ax)[0] == "down"
    np.testing.assert_allclose(ax.images[0].get_array(), [[1, 0.5, 0] * 2, [0, 0.5, 1] * 2])
