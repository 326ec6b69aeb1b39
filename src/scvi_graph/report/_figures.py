"""The report's still figures, which matplotlib draws."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import pyplot
from matplotlib.figure import Figure

from scvi_graph import pl
from scvi_graph.report._analysis import ANTIBODY, LAYOUT_KEY, Results, called_genes, labelled
from scvi_graph.report._quality import KEPT, quality_of

_MOST_DOTTED_GENES = 45
_MOST_ROWS = 60  # Beyond this, a figure with a row for each cluster is slow to draw, and the cluster's panel serves.
_MOST_VOLCANOES = 6
# Text stays text, so that the browser finds a font for any script.
_STYLE: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "scvi-graph", "savefig.dpi": 160}


def save_overview(results: Results, path: Path) -> None:
    """Draw the cells that are not marked, by cluster and by known label."""
    keys = [key for key in ("cluster", results.label_key) if key is not None]
    is_kept = quality_of(results.tables["cells"]) == KEPT
    # Labels may be numbers, which would get a colour scale.
    obs = pd.DataFrame({key: results.adata.obs[key].astype("category") for key in keys})
    cells = AnnData(obs=obs[is_kept], obsm={LAYOUT_KEY: results.adata.obsm[LAYOUT_KEY][is_kept]})
    with matplotlib.rc_context(_STYLE):
        size = 4.6 * len(keys) + 2 * (len(keys) - 1), 4.6
        figure, panels = pyplot.subplots(1, len(keys), figsize=size, layout="constrained")
        place = "on data" if len(results.tables["clusters"]) <= _MOST_ROWS else "none"
        for key, panel in zip(keys, np.ravel(panels), strict=True):
            pl.embedding(
                cells, key, use_rep=LAYOUT_KEY, legend_loc=place if key == "cluster" else "right margin", ax=panel
            )
        _save(figure, path)


def draw_figures(results: Results) -> dict[str, str]:
    """Give each figure as the URL of an SVG image, by name."""
    with matplotlib.rc_context(_STYLE):
        return {name: _as_data_url(figure) for name, figure in _draw(results)}


def _draw(results: Results) -> Iterator[tuple[str, Figure]]:
    adata, model, tables = results.adata, results.model, results.tables
    if not results.is_query:
        yield "losses", pl.losses(model.history)
        if len(levels := model.cluster_levels()) > 1:
            yield "levels", pl.cluster_levels(levels)
    if results.comparison is not None:
        changed = called_genes(tables["changed_genes"])["group"].astype(str).value_counts()
        for number, group in enumerate(changed.index[:_MOST_VOLCANOES], start=1):
            yield f"volcano-{number}", pl.volcano(tables["changed_genes"], group)
    if len(tables["clusters"]) > _MOST_ROWS:
        return
    if not results.is_query and len(summary := tables["clusters"].set_index("cluster")) > 1:
        yield "stability", pl.stability(summary)
    if (comparison := results.comparison) is not None:
        yield "changed-genes", pl.changed_genes(tables["changed_genes"])
        keys = comparison.condition_key, comparison.sample_key
        yield "changed-sizes", pl.abundance(adata, "cluster", *keys, table=tables["changed_sizes"])
    if results.batch_key is not None:
        yield "composition", pl.batch_composition(adata, results.batch_key)
    if results.label_key is not None:
        yield "agreement", pl.agreement(labelled(adata, results.label_key), results.label_key)
    markers = tables["markers"]
    is_repeated = markers["gene"].isin(adata.var_names[adata.var_names.duplicated()])  # Plots find genes by name.
    if len(markers := markers[~is_repeated & (markers.get("feature_type") != ANTIBODY)]):
        n_genes = np.clip(_MOST_DOTTED_GENES // markers["group"].nunique(), 1, 4)
        yield "markers", pl.marker_dotplot(adata, markers, n_genes=int(n_genes), layer=results.layer)


def _save(figure: Figure, target: Path | io.BytesIO, **options: Any) -> None:
    figure.savefig(target, **options)
    pyplot.close(figure)


def _as_data_url(figure: Figure) -> str:
    drawing = io.BytesIO()
    _save(figure, drawing, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()
