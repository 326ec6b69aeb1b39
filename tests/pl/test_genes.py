import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib import colormaps, pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text

from scvi_graph import tl
from scvi_graph.pl._genes import marker_dotplot, marker_heatmap, marker_violin

PLOTS = [marker_dotplot, marker_violin, marker_heatmap]
GENES = ["$\\x$", "NA", "silent", "other"]


@pytest.fixture
def cells():
    counts = np.array([[9, 0, 0, 1], [0, 0, 0, 10], [0, 5, 0, 5]]).repeat([30, 10, 20], axis=0)
    obs = pd.DataFrame({"cluster": np.repeat(["$\\y$", "b"], [40, 20])}).rename(index=str)
    return AnnData(counts.astype(np.float32), obs=obs, var=pd.DataFrame(index=GENES))


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.parametrize("plot", PLOTS)
def test_markers_are_drawn_on_the_given_axes_with_their_names_as_text(cells, ax, plot):
    assert plot(cells, tl.markers(cells), n_genes=1, ax=ax) is ax.figure
    ax.figure.draw_without_rendering()
    labels = {label.get_text() for label in ax.figure.findobj(Text)}
    assert labels >= {"\\$\\x\\$", "NA", "\\$\\y\\$", "b"}


def test_dots_show_shares_and_relative_means(cells, ax):
    marker_dotplot(cells, GENES, ax=ax)
    (dots,) = ax.figure.axes[1].collections
    shares = np.array([0.75, 0, 0, 1, 0, 1, 0, 1])
    np.testing.assert_allclose(dots.get_sizes() / dots.get_sizes().max(), shares**1.5)  # scanpy's scale of sizes
    other = np.log1p([1000, 1000, 1000, 10000]).mean() / np.log1p(5000)
    np.testing.assert_allclose(dots.get_facecolors(), colormaps["Reds"]([1, 0, 0, other, 0, 1, 0, 1]))


def test_violins_sit_high_where_the_gene_is_expressed(cells, ax):
    marker_violin(cells, ["NA", "silent"], ax=ax)
    rows = ax.figure.axes[2:4]
    assert [[line.get_ydata()[0] for line in row.lines] for row in rows] == [[0, 0], [1, 0]]


@pytest.mark.parametrize("plot", PLOTS)
def test_axes_outside_any_grid_and_new_figures_hold_the_whole_plot(cells, plot):
    figure = Figure()
    assert plot(cells, GENES, ax=figure.add_axes((0.5, 0.5, 0.4, 0.4))) is figure
    assert all(min(panel.get_position().p0) >= 0.499 for panel in figure.axes)
    figure = plot(cells, GENES)
    figure.draw_without_rendering()
    assert all(figure.bbox_inches.contains(*corner) for corner in figure.get_tightbbox().corners())
    pyplot.close(figure)


def test_heatmap_gives_every_group_the_same_width(cells, ax):
    marker_heatmap(cells, ["NA", "silent"], ax=ax)
    np.testing.assert_allclose(ax.images[0].get_array(), [np.repeat([-1, 1], 100), np.zeros(200)], atol=1e-4)


@pytest.mark.parametrize("plot", PLOTS)
def test_no_markers_is_a_message_and_an_unknown_gene_an_error(cells, ax, plot):
    plot(cells, tl.markers(cells[:40]), ax=ax)
    assert [text.get_text() for text in ax.texts] == ["No marker genes"]
    with pytest.raises(ValueError, match="CD3E"):
        plot(cells, ["CD3E"])
