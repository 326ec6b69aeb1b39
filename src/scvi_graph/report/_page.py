"""One HTML file that needs no network and no other file."""

import logging
from collections.abc import Mapping, Sequence
from importlib import metadata, resources
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

from scvi_graph.io._folder import PICTURE, REPORT
from scvi_graph.io._spreadsheets import CONVERTED
from scvi_graph.pl._layout import SAMPLE_SIZE
from scvi_graph.report._analysis import LATENT_KEY, Results
from scvi_graph.report._cell_data import describe_cells
from scvi_graph.report._cluster_data import describe_clusters, describe_tree, records
from scvi_graph.report._figures import draw_figures, save_overview

logger = logging.getLogger(__name__)

_TERMS_LISTED, _LARGEST_FDR = 5, 0.05
_SCRIPTS = ("common.js", "cells.js", "tree.js", "panel.js", "names.js", "main.js")
_LIBRARIES = ("scvi-graph", "scvi-tools", "scanpy", "torch", "pydeseq2")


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
        What to show at the top of the page. The settings are in its methods too.
    """
    logger.debug("Drawing the report.")
    save_overview(results, Path(folder, PICTURE))
    loader, strict = jinja2.PackageLoader("scvi_graph.report", "page"), jinja2.StrictUndefined
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=strict, trim_blocks=True, lstrip_blocks=True)
    pages.filters["number"] = lambda value, form=".2f": "n/a" if pd.isna(value) else format(value, form)
    pages.filters["records"] = records
    keys = {"layer": results.layer, "batch": results.batch_key, "label": results.label_key, "level": results.level}
    clusters, scripts = describe_clusters(results), resources.files("scvi_graph.report") / "page"
    data = {"cells": describe_cells(results), "clusters": clusters, "tree": describe_tree(results)}
    page = pages.get_template("report.html.jinja").render(
        title=title,
        versions={name: metadata.version(name) for name in _LIBRARIES},
        results=results,
        tables=results.tables,
        model_name=type(results.model).__name__,
        umap_size=SAMPLE_SIZE,
        n_latent=results.adata.obsm[LATENT_KEY].shape[1],
        settings={name: _as_text(value) for name, value in {**(settings or {}), **keys}.items() if value is not None},
        notes=notes,
        figures=draw_figures(results),
        clusters=clusters,
        data=data | {"converted": CONVERTED},
        plotly=get_plotlyjs(),
        script="\n".join((scripts / name).read_text(encoding="utf-8") for name in _SCRIPTS),
        terms=_best_terms(results.tables["enrichment"]) if "enrichment" in results.tables else None,
        files=sorted(path.name for path in Path(folder).iterdir()),
    )
    Path(folder, REPORT).write_text(page, encoding="utf-8")


def _as_text(setting: object) -> str:
    return ", ".join(map(str, setting)) if isinstance(setting, list | tuple) else str(setting)


def _best_terms(enrichment: pd.DataFrame) -> list[dict[str, Any]]:
    return enrichment[enrichment["fdr"] <= _LARGEST_FDR].groupby("group").head(_TERMS_LISTED).to_dict("records")
