"""Figures for the manual, each from a study's rows."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks import peers, sets
from benchmarks.study import MODELS
from benchmarks.tables import means

_COLOURS = {"SCMGCA": "#0072b2", "ZIGACL": "#d55e00", "scanpy": "#444444", "scVI": "#009e73"}
_MARKERS = {"SCMGCA": "o", "ZIGACL": "D", "scanpy": "s", "scVI": "^"}
#: Other methods of ours. All other peers look like scanpy.
_DRAWN_LIKE = {"compare_abundance": "SCMGCA"}


def every_set(rows: pd.DataFrame) -> Figure:
    """Plot each set's scores with default settings."""
    rows = rows[rows["clusters"].isin(["type", peers.DEFAULT_RESOLUTION]) & rows["method"].isin(_COLOURS)]
    rows = rows.sort_values("panel", key=lambda panels: panels.map(sets.PANELS.index), kind="stable")
    return dots(rows.assign(set=rows["set"] + " (" + rows["panel"] + ")"), {"ari": "ARI", "f1": "matched F1"})


def dots(rows: pd.DataFrame, titles: dict[str, str], by: str = "set") -> Figure:
    """Plot a panel for each score, with a line for each value of `by` and a dot for each method."""
    table = means(rows, [by, "method"], list(titles))
    places, names = pd.factorize(table[by])
    figure, panels = _figure(len(titles), 1.2 + 0.22 * len(names), sharey=True)
    for axes, (score, title) in zip(panels, titles.items(), strict=True):
        for method, own in table.assign(place=places).groupby("method", sort=False):
            axes.plot(own[score], own["place"], linestyle="", markersize=4, **_style(method))
        axes.set(xlabel=title, yticks=range(len(names)), yticklabels=names, ylim=(len(names), -1))
        axes.grid(axis="y", linewidth=0.3)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=4, frameon=False)
    return figure


def purity_and_mixing(rows: pd.DataFrame) -> Figure:
    """Plot purity against mixing. Batches with no type in common have no mixing, and get a dashed line."""
    table = means(rows, ["effect", "method", "types_shared"], ["purity", "mixing"])
    table = table.reindex(columns=table.columns.union(["mixing"]))
    figure, panels = _figure(table["effect"].nunique(), 4, sharex=True, sharey=True)
    for axes, (effect, chosen) in zip(panels, table.groupby("effect", sort=False), strict=True):
        for method, own in chosen.groupby("method", sort=False):
            style = _style(method) | {"label": method.replace("scanpy", "Harmony")}
            axes.plot(own["mixing"], own["purity"], **style)
            for row in own.itertuples():
                if np.isnan(row.mixing):
                    axes.axhline(row.purity, color=style["color"], linestyle="--", linewidth=1)
                else:
                    axes.annotate(f" {row.types_shared}", (row.mixing, row.purity), color=style["color"], fontsize=7)
        axes.set(title=f"{effect} effect", xlabel="mixing")
    panels[0].set(ylabel="purity")
    fullest = max(panels, key=lambda axes: len(axes.lines))
    fullest.legend(title="Labels: types shared\nDashed: none shared", fontsize=8, title_fontsize=8, loc="center left")
    return figure


def costs(rows: pd.DataFrame) -> Figure:
    """Plot time and memory against the number of cells."""
    rows = rows[rows["method"].isin([*MODELS, "scanpy"])].assign(cells=lambda rows: rows["condition"].astype(int))
    table = means(rows, ["method", "cells"], ["seconds", "peak_gb"])
    figure, panels = _figure(2, 3.2)
    for axes, (cost, title) in zip(panels, {"seconds": "seconds", "peak_gb": "peak GB"}.items(), strict=True):
        for method, own in table.groupby("method", sort=False):
            axes.plot(own["cells"] / 1000, own[cost], **_style(method))
        axes.set(xlabel="thousands of cells", ylabel=title, xlim=(0, None), ylim=(0, None))
    panels[0].legend(frameon=False)
    return figure


def _figure(n_panels: int, height: float, **sharing: bool) -> tuple[Figure, list[Axes]]:
    figure = Figure((1 + 4 * n_panels, height), dpi=110, layout="constrained")
    return figure, list(figure.subplots(1, n_panels, squeeze=False, **sharing)[0])


def _style(method: str) -> dict[str, str]:
    like = method if method in _COLOURS else _DRAWN_LIKE.get(method, "scanpy")
    return {"color": _COLOURS[like], "marker": _MARKERS[like], "label": method}
