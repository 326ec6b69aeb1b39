import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib.figure import Figure

from scvi_graph import pl

ODD = "$\\x$"  # Typeset as mathematics, it would fail to draw.


@pytest.fixture
def changes():
    rows = [
        ("a", "A", 1, 0.5, False),
        (ODD, ODD, 2, 0, True),
        (ODD, "B", -3, 1e-4, True),
        (ODD, "beside B", -3, 1.1e-4, True),
        (ODD, "C", 0.1, 0.1, False),
        (ODD, "outlier", 5, np.nan, False),
    ]
    table = pd.DataFrame(rows, columns=["group", "gene", "log2_fold_change", "p_value", "is_de_fdr_0.05"])
    table.attrs["skipped"] = {"rare": "Too few cells."}
    return table.assign(condition=ODD, reference="ctrl")


@pytest.fixture
def ax():
    return Figure().subplots()


def test_the_volcano_shows_the_most_changed_group_and_names_called_genes(changes, ax):
    assert pl.volcano(changes, ax=ax) is ax.figure
    ax.figure.draw_without_rendering()
    (dots,) = ax.collections
    np.testing.assert_allclose(dots.get_offsets()[[1, 3]], [[-3, 4], [0.1, 1]])
    assert len(np.unique(dots.get_facecolors(), axis=0)) == 3
    assert [text.get_text() for text in ax.texts] == ["\\$\\x\\$", "B"]


def test_changed_genes_are_counted_in_each_direction(changes, ax):
    pl.changed_genes(changes, ax=ax).draw_without_rendering()
    assert [bar.get_width() for bar in ax.patches] == [0, -2, 0, 1]
    assert (ax.get_yticklabels()[-1].get_text(), ax.texts[-1].get_text()) == ("rare", " not tested")


@pytest.mark.parametrize("plot", [pl.volcano, pl.changed_genes, lambda table, ax: pl.volcano(table, "rare", ax=ax)])
def test_no_test_is_a_message_and_a_foreign_table_an_error(changes, ax, plot):
    plot(changes[:0], ax=ax)
    assert ax.texts[0].get_text() == "Not tested"
    with pytest.raises(ValueError, match=r"tl\.compare_expression"):
        plot(changes[["group", "gene"]], ax=ax)


def test_each_samples_shares_are_dots_without_the_marked_cells(ax):
    columns = {
        "sample": [1, 1, 1, 1, 2, 2, 1, 1, 1],
        "condition": ["ctrl"] * 6 + [ODD] * 3,
        "cluster": list("abbbaaaba"),
        "is_doublet": np.arange(9) == 8,
    }
    table = pd.DataFrame({"group": ["b", "a"], "fdr": [0.012, 0.4], "is_changed": [True, False]})
    pl.abundance(AnnData(obs=pd.DataFrame(columns).rename(index=str)), table=table, ax=ax).draw_without_rendering()
    assert [dots.get_offsets()[:, 0].tolist() for dots in ax.collections[0:4:2]] == [[0.5, 0.5], [0.25, 0.75, 1, 0]]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b (FDR 0.01)"]
