"""One HTML file that needs no network, scripts or other files."""

import base64
import io
import logging
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colors, pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scvi_graph import __version__, pl
from scvi_graph.io._folder import PICTURE, REPORT
from scvi_graph.pl._canvas import palette
from scvi_graph.report._analysis import LAYOUT_KEY, Results, labelled

logger = logging.getLogger(__name__)

_MARKERS_LISTED, _MOST_DOTTED_GENES = 8, 45
_TERMS_LISTED, _LARGEST_FDR = 5, 0.05
# Text stays text, so that the browser finds a font for any script.
_STYLE: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "scvi-graph", "savefig.dpi": 160}


def write_report(
    results: Results,
    folder: str | PathLike[str],
    title: str = "Clusters",
    settings: Mapping[str, object] | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Write `report.html`, and the cells by cluster as `embedding.png`.

    Parameters
    ----------
    results
        What :func:`analyze` gave.
    folder
        An existing folder, such as that of :func:`~scvi_graph.io.results_folder`.
    title, settings, notes
        What to show at the top of the page.
    """
    logger.debug("Drawing the report.")
    with matplotlib.rc_context(_STYLE):
        _save(_draw_overview(results), Path(folder, PICTURE))
        figures = {name: _as_data_url(figure) for name, figure in _draw(results)}
    loader, strict = jinja2.PackageLoader("scvi_graph.report", "."), jinja2.StrictUndefined
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=strict, trim_blocks=True, lstrip_blocks=True)
    pages.filters["decimal"] = lambda value: "n/a" if pd.isna(value) else f"{value:.2f}"
    settings = {**(settings or {}), "layer": results.layer, "batch": results.batch_key, "label": results.label_key}
    page = pages.get_template("report.html.jinja").render(
        title=title,
        version=__version__,
        results=results,
        settings=settings,
        notes=notes,
        figures=figures,
        clusters=_describe_clusters(results),
        terms=_best_terms(results.tables["enrichment"]) if "enrichment" in results.tables else None,
        files=sorted(path.name for path in Path(folder).iterdir()),
    )
    Path(folder, REPORT).write_text(page, encoding="utf-8")


def _draw_overview(results: Results) -> Figure:
    keys = [key for key in ("cluster", results.label_key) if key is not None]
    margin = 2 * (len(keys) - 1)
    figure, panels = pyplot.subplots(1, len(keys), figsize=(4.6 * len(keys) + margin, 4.6), layout="constrained")
    for key, panel in zip(keys, np.ravel(panels), strict=True):
        _draw_groups(results.adata, key, panel)
    return figure


def _draw_groups(adata: AnnData, key: str, ax: Axes | None = None) -> Figure:
    # Batches and labels may be numbers, which would get a colour scale.
    cells = AnnData(
        obs=pd.DataFrame({key: adata.obs[key].astype("category")}), obsm={LAYOUT_KEY: adata.obsm[LAYOUT_KEY]}
    )
    place = "on data" if key == "cluster" else "right margin"
    return pl.embedding(cells, key, use_rep=LAYOUT_KEY, legend_loc=place, ax=ax)


def _draw(results: Results) -> Iterator[tuple[str, Figure]]:
    adata, model = results.adata, results.model
    yield "clusters", _draw_groups(adata, "cluster")
    yield "confidence", pl.embedding(adata, "confidence", use_rep=LAYOUT_KEY)
    if results.is_query:
        yield "novelty", pl.embedding(adata, "novelty", use_rep=LAYOUT_KEY)
    else:
        yield "losses", pl.losses(model.history)
        if len(summary := results.tables["clusters"].set_index("cluster")) > 1:
            yield "tree", pl.cluster_tree(model.cluster_tree(), summary)
            yield "stability", pl.stability(summary)
        if len(levels := model.cluster_levels()) > 1:
            yield "levels", pl.cluster_levels(levels)
    if (key := results.batch_key) is not None:
        yield "batches", _draw_groups(adata, key)
        yield "composition", pl.batch_composition(adata, key)
    if (key := results.label_key) is not None:
        yield "labels", _draw_groups(adata, key)
        yield "agreement", pl.agreement(labelled(adata, key), key)
    markers = results.tables["markers"]
    markers = markers[~markers["gene"].isin(adata.var_names[adata.var_names.duplicated()])]  # Plots find genes by name.
    if len(markers):
        n_genes = np.clip(_MOST_DOTTED_GENES // markers["group"].nunique(), 1, 4)
        yield "markers", pl.marker_dotplot(adata, markers, n_genes=int(n_genes), layer=results.layer)


def _save(figure: Figure, target: Path | io.BytesIO, **options: Any) -> None:
    figure.savefig(target, **options)
    pyplot.close(figure)


def _as_data_url(figure: Figure) -> str:
    drawing = io.BytesIO()
    _save(figure, drawing, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()


def _describe_clusters(results: Results) -> list[dict[str, Any]]:
    clusters, markers = results.tables["clusters"], results.tables["markers"]
    best = markers.groupby("group")["gene"].apply(lambda genes: list(genes[:_MARKERS_LISTED]))
    return [
        {**cluster, "color": colors.to_hex(color), "markers": best.get(str(cluster["cluster"]), [])}
        for cluster, color in zip(clusters.to_dict("records"), palette(len(clusters)), strict=True)
    ]


def _best_terms(enrichment: pd.DataFrame) -> list[dict[str, Any]]:
    return enrichment[enrichment["fdr"] <= _LARGEST_FDR].groupby("group").head(_TERMS_LISTED).to_dict("records")
