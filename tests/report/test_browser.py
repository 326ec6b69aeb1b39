"""The report in a real Chromium, with clicks."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from scvi_graph import datasets, io, tl
from scvi_graph.cli import main

pytestmark = pytest.mark.slow

MARKUP = "<b>a</b></script>&amp;"
_PATIENCE = 120_000  # ms, as other tests share the cores


@pytest.fixture(scope="module")
def browser():
    if (program := shutil.which("chromium")) is None:
        pytest.skip("no chromium on the PATH")
    expect.set_options(timeout=_PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_report(browser):
    """Open a folder's report offline. A script's error, or a request for anything else, fails the test."""
    context, troubles = browser.new_context(offline=True, viewport={"width": 1400, "height": 900}), []
    context.set_default_timeout(_PATIENCE)

    def open_report(folder):
        page, address = context.new_page(), (folder / "report.html").as_uri()
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("request", lambda sent: sent.url.startswith((address, "blob:", "data:")) or troubles.append(sent))
        page.goto(address)
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_report
    context.close()
    assert not troubles


def analyse(adata, folder, options):
    adata.write_h5ad(folder / "cells.h5ad")
    assert main(["run", str(folder / "cells.h5ad"), "--out", str(folder / "out"), *options.split()]) == 0
    return folder / "out"


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """Three types. A sample, a marker and a list of markers have names that look like markup."""
    folder, adata = tmp_path_factory.mktemp("three"), datasets.simulate(300, 120, 3, n_batches=2, batch_effect=0.1)
    adata.var_names = adata.var_names.where(adata.var_names != tl.markers(adata, "cell_type")["gene"][0], MARKUP)
    adata.obs["batch"] = adata.obs["batch"].cat.rename_categories([MARKUP, "NA"])
    lists = tl.markers(adata, "cell_type", n_genes=8)
    lists.assign(cell_type=MARKUP + lists["group"])[["cell_type", "gene"]].to_csv(folder / "lists.csv", index=False)
    return analyse(adata, folder, f"--batch-key batch --n-clusters 3 --max-epochs 20 --markers {folder}/lists.csv")


def click_on(page, target):
    """Click where a part of a plot is. Plotly covers it with a layer that takes the clicks."""
    target.scroll_into_view_if_needed()
    box = target.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def colour_by(page, title):
    page.select_option("#color", label=title)
    expect(page.locator("#umap")).to_have_attribute("data-shows", title)


def saved(page, selector):
    with page.expect_download() as download:
        page.click(selector)
    return Path(download.value.path())


def test_the_cells_zoom_and_take_every_colouring(three, open_report):
    page = open_report(three)
    titles = page.locator("#color option").all_text_contents()
    assert {"cluster", "class", "subtype", "batch", "quality", "counts"} <= set(titles)
    for title in [*reversed(titles), "batch"]:
        colour_by(page, title)
    expect(page.locator("#umap .legendtext")).to_have_text([MARKUP, "NA"])

    width = "umap.layout.xaxis.range[1] - umap.layout.xaxis.range[0]"
    whole = page.evaluate(width)
    page.hover("#umap")
    page.mouse.wheel(0, -400)
    page.wait_for_function(f"{width} < {0.99 * whole}")
    page.click("#reset")
    page.wait_for_function(f"{width} > {0.99 * whole}")


def test_a_marker_is_found_by_search_and_shows_its_expression(three, open_report):
    page, adata = open_report(three), io.read(three / "annotated.h5ad")
    page.fill("#search", MARKUP.upper())
    page.press("#search", "Enter")
    expect(page.locator("#umap")).to_have_attribute("data-shows", MARKUP)
    x, shades = map(np.array, page.evaluate("[umap.data[0].x, umap.data[0].marker.color]"))
    counts, rows = adata.to_df(), np.flatnonzero(~adata.obs["is_empty"])
    expected = np.log1p(1e4 * counts[MARKUP] / counts.sum(axis=1)).to_numpy()[rows]
    order = np.argsort(adata.obsm["X_scvi_graph_2d"][rows, 0])
    np.testing.assert_allclose(shades[np.argsort(x)], expected[order], atol=expected.max() / 29)
    page.fill("#search", "absent")
    page.press("#search", "Enter")
    expect(page.locator("#not-found")).to_be_visible()


def test_a_click_on_a_cell_or_in_the_tree_shows_the_evidence(three, open_report):
    page, markers = open_report(three), pd.read_csv(three / "markers.csv")
    panel = page.locator("#panel")
    click_on(page, page.locator("#umap .annotation-text", has_text="2"))
    expect(panel.locator("h3")).to_have_text("Cluster 2")
    click_on(page, page.locator("#tree .textpoint").nth(1))
    expect(panel.locator("h3")).to_have_text("Cluster 1")
    expect(panel.locator("h4")).to_contain_text(["Proposed name", "Markers", "Against its sibling", "Largest samples"])
    expect(panel.locator("strong")).to_contain_text(MARKUP)
    panel.locator("td button").first.click()
    expect(page.locator("#umap")).to_have_attribute("data-shows", markers.query("group == 1")["gene"].iloc[0])
    click_on(page, page.locator("#tree .trace").last.locator(".point").last)
    expect(panel.locator("h3")).to_have_text("A split")
    root = pd.read_csv(three / "splits.csv").iloc[-1]
    expect(panel.locator("button")).to_have_text(f"{root['left_genes']}; {root['right_genes']}".split("; "))
    assert page.locator("b").count() == 0


def test_typed_names_are_saved_as_the_file_that_the_command_takes(three, open_report, tmp_path):
    page, names = open_report(three), ['=T, "naïve"', "MARCH1"]
    for cluster, name in enumerate(names):
        page.fill(f"#clusters input[data-cluster='{cluster}']", name)
    page.click("#accept-names")
    expect(page.locator("#tree .textpoint").first).to_contain_text(names[0])
    folder = shutil.copytree(three, tmp_path / "out")
    assert main(["name", str(folder), str(shutil.copy(saved(page, "#save-names"), tmp_path / "names.csv"))]) == 0
    names.append(pd.read_csv(three / "proposed_names.csv")["name"][2])
    expect(open_report(folder).locator("#clusters button")).to_have_text(names)


def test_figures_are_saved_for_a_paper(three, open_report):
    page = open_report(three)
    for selector in ("[data-plot=umap][data-format=svg]", "[data-plot=tree][data-format=svg]", "figcaption a"):
        assert ElementTree.parse(saved(page, selector)).getroot().tag.endswith("svg")
    assert saved(page, "[data-plot=umap][data-format=png]").read_bytes().startswith(b"\x89PNG")


def test_one_cluster_has_cells_and_a_panel_but_no_tree(open_report, tmp_path):
    page = open_report(analyse(datasets.simulate(60, 40, 1), tmp_path, "--n-clusters 1 --max-epochs 2"))
    page.click("#clusters button")
    expect(page.locator("#panel")).to_contain_text("100% of all")
    assert (page.locator("#umap .point").count(), page.locator("#tree").count()) == (60, 0)


def test_300_clusters_each_have_a_line_of_their_own(open_report, tmp_path):
    adata = datasets.simulate(6000, 300, 300, type_effect=3, depth=3000)
    page = open_report(analyse(adata, tmp_path, "--n-clusters 300 --max-epochs 2"))
    leaves = page.locator("#tree .textpoint")
    boxes = np.array(
        leaves.evaluate_all("all => all.map(one => one.getBoundingClientRect()).map(b => [b.top, b.bottom])")
    )
    boxes = boxes[boxes[:, 0].argsort()]
    assert len(boxes) == 300
    assert (boxes[1:, 0] >= boxes[:-1, 1]).all()
    for cluster in (0, 150, 299):
        click_on(page, leaves.nth(cluster))
        expect(page.locator("#panel h3")).to_have_text(f"Cluster {cluster}")
        expect(page.locator("#panel")).to_contain_text("Against its sibling")
    colour_by(page, "class")
