"""One HTML file that needs no network, scripts or other files."""

import base64
import io
import logging
from collections.abc import Iterator, Mapping, Sequence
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
from scvi_graph.cli._output import PICTURE, REPORT
from scvi_graph.cli._results import LAYOUT_KEY, Results
from scvi_graph.pl._canvas import palette

__all__ = ["summarize", "write_report"]

logger = logging.getLogger(__name__)

_SCORE_NAMES = {"ari": "ARI", "nmi": "NMI", "f1": "matched F1", "mixing": "batch mixing"}
_MARKERS_LISTED = 8
_MOST_DOTTED_GENES = 45
_TERMS_LISTED = 5
_LARGEST_FDR = 0.05
# Text stays text, so that the browser finds a font for any script.
_STYLE: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "scvi-graph", "savefig.dpi": 160}


def summarize(results: Results) -> str:
    """Say in a few lines what was found."""
    cells = results.clustering.cells
    n_clusters = cells["cluster"].nunique()
    lines = [
        f"{results.clustering.model_name} put {len(cells):,} cells in {n_clusters} cluster{'s' * (n_clusters != 1)}."
    ]
    if results.clustering.training is None:
        lines.append(f"Cells unlike any in the reference (is_novel): {cells['is_novel'].sum():,}.")
    if n_empty := cells["is_empty"].sum():
        lines.append(f"Cells with no counts to go by (is_empty): {n_empty:,}.")
    if "scores" in results.tables:
        scores = results.tables["scores"].dropna().itertuples(index=False)
        listed = ", ".join(f"{_SCORE_NAMES[metric]} {score:.2f}" for metric, score in scores)
        lines.append(f"Agreement with the labels in {results.keys.label!r}: {listed}.")
    return "\n".join(lines)


def write_report(
    results: Results, title: str, settings: Mapping[str, object], notes: Sequence[str], folder: Path
) -> None:
    """Write the report, and the embedding as a picture of its own."""
    logger.debug("Drawing the report.")
    pyplot.switch_backend("agg")
    with matplotlib.rc_context(_STYLE):
        _save(_draw_overview(results), folder / PICTURE)
        figures = {name: _as_data_url(figure) for name, figure in _draw(results)}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("scvi_graph.cli", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["decimal"] = lambda value: "n/a" if pd.isna(value) else f"{value:.2f}"
    page = environment.get_template("report.html.jinja").render(
        title=title,
        version=__version__,
        summary=summarize(results).splitlines(),
        is_mapping=results.clustering.training is None,
        n_genes=results.adata.n_vars,
        settings={name: value for name, value in {**settings, **vars(results.keys)}.items() if value is not None},
        notes=notes,
        figures=figures,
        clusters=_describe_clusters(results),
        terms=_best_terms(results.tables["enrichment"]) if "enrichment" in results.tables else None,
        files=sorted(path.name for path in folder.iterdir()),
    )
    (folder / REPORT).write_text(page, encoding="utf-8")


def _draw_overview(results: Results) -> Figure:
    keys = [key for key in ("cluster", results.keys.label) if key is not None]
    margin = 2 * (len(keys) - 1)
    figure, panels = pyplot.subplots(1, len(keys), figsize=(4.6 * len(keys) + margin, 4.6), layout="constrained")
    for key, panel in zip(keys, np.ravel(panels), strict=True):
        _draw_groups(results, key, panel)
    return figure


def _draw_groups(results: Results, key: str, ax: Axes | None = None) -> Figure:
    # Batches and labels may be numbers, which would get a colour scale.
    obs = pd.DataFrame({key: results.adata.obs[key].astype("category")})
    cells = AnnData(obs=obs, obsm={LAYOUT_KEY: results.adata.obsm[LAYOUT_KEY]})
    place = "on data" if key == "cluster" else "right margin"
    return pl.embedding(cells, key, use_rep=LAYOUT_KEY, legend_loc=place, ax=ax)


def _draw(results: Results) -> Iterator[tuple[str, Figure]]:
    adata, keys, training = results.adata, results.keys, results.clustering.training
    yield "clusters", _draw_groups(results, "cluster")
    yield "confidence", pl.embedding(adata, "confidence", use_rep=LAYOUT_KEY)
    if training is None:
        yield "novelty", pl.embedding(adata, "novelty", use_rep=LAYOUT_KEY)
    else:
        yield "losses", pl.losses(training.history)
        if len(training.summary) > 1:
            yield "tree", pl.cluster_tree(training.tree, training.summary)
            yield "stability", pl.stability(training.summary)
        if len(training.levels) > 1:
            yield "levels", pl.cluster_levels(training.levels)
    if keys.batch is not None:
        yield "batches", _draw_groups(results, keys.batch)
        yield "composition", pl.batch_composition(adata, keys.batch)
    if keys.label is not None:
        yield "labels", _draw_groups(results, keys.label)
        yield "agreement", pl.agreement(results.labelled(), keys.label)
    markers = results.tables["markers"]
    markers = markers[~markers["gene"].isin(adata.var_names[adata.var_names.duplicated()])]  # Plots find genes by name.
    if len(markers):
        n_genes = np.clip(_MOST_DOTTED_GENES // markers["group"].nunique(), 1, 4)
        yield "markers", pl.marker_dotplot(adata, markers, n_genes=int(n_genes), layer=keys.layer)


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
