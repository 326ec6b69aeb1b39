"""The cells that the report draws, packed so that the file's size does not grow with their number."""

import base64
import zlib
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colors
from scipy import sparse

from scvi_graph.data import get_counts
from scvi_graph.data._gene_names import shown_names
from scvi_graph.pl._canvas import palette
from scvi_graph.pl._layout import sample_cells
from scvi_graph.preprocessing import log_normalise
from scvi_graph.report._analysis import (
    ANTIBODY,
    LEVEL_KEYS,
    PREDICTED_KEY,
    PROBABILITY_KEY,
    Results,
    antibody_cells,
    called_genes,
)
from scvi_graph.report._quality import KEPT, MARKS, quality_of
from scvi_graph.tl._expression import DEPTH
from scvi_graph.utils.parallel import progress

_MOST_CELLS = 50_000  # More only cover each other.
_MOST_STORED_VALUES = 4_000_000  # of expression above zero. Each takes one to three bytes.
_N_SHADES = 15
_CELLS_INSPECTED = 1000
_GROUPINGS = {
    **{key: level for level, key in LEVEL_KEYS.items()},
    **{key: key for key in ("sample", "batch", "condition")},
    "label": "known label",
    PREDICTED_KEY: "predicted label",
}


def describe_cells(results: Results) -> dict[str, Any]:
    """Give the places of a sample of the cells, and everything that can colour them. Empty droplets are not drawn."""
    table = results.tables["cells"]
    quality = quality_of(table)
    rows = _sample(np.flatnonzero(quality != MARKS["is_empty"]), _MOST_CELLS, table["cluster"])
    rows = np.random.default_rng(0).permutation(rows)  # Or the last batch would hide the others.
    cells, is_kept = table.iloc[rows], quality[rows] == KEPT

    groupings = {"cluster": cells["cluster"].where(is_kept)}
    for key, title in _GROUPINGS.items():
        if key in cells and key != LEVEL_KEYS[results.level]:
            groupings[title] = cells[key].where(is_kept) if key in LEVEL_KEYS.values() else cells[key]
    groupings["quality"] = quality[rows].remove_unused_categories()
    numbers = {name.replace("_", " "): column.to_numpy()[rows] for name, column in results.measures.items()}
    scores = cells.filter(["confidence", "novelty", PROBABILITY_KEY])
    numbers |= {str(name).replace("_", " "): column.to_numpy() for name, column in scores.items()}
    return {
        "nDrawable": int((quality != MARKS["is_empty"]).sum()),
        "x": _pack(cells["x"], "<f4"),
        "y": _pack(cells["y"], "<f4"),
        "groupings": [_grouping(title, pd.Categorical(values)) for title, values in groupings.items()],
        "numbers": [{"title": title, "values": _pack(values, "<f4")} for title, values in numbers.items()],
        **_expression(results, rows),
    }


def shades(n_colors: int) -> list[str]:
    """Give the colours of so many categories."""
    return [colors.to_hex(color) for color in palette(n_colors)]


def antibody_title(name: str) -> str:
    """Tell an antibody from the gene of the same name."""
    return f"{name} ({ANTIBODY})"


def _sample(rows: np.ndarray, size: int, clusters: pd.Series) -> np.ndarray:
    return rows[sample_cells(len(rows), size, clusters.array[rows], seed=0)]


def _pack(values: Any, dtype: str) -> str:
    return base64.b64encode(zlib.compress(np.asarray(values, dtype=dtype).tobytes())).decode()


def _grouping(title: str, groups: pd.Categorical) -> dict[str, Any]:
    names = list(map(str, groups.categories))
    is_level = title in ("cluster", *LEVEL_KEYS)
    return {
        "title": title,
        "names": names,
        "colors": shades(len(names)),
        "codes": _pack(groups.codes, "<i4"),
        "isLevel": is_level,
    }


def _expression(results: Results, drawn: np.ndarray) -> dict[str, Any]:
    """Give every marker, changed gene and antibody, for as many of the drawn cells as there is room for."""
    adata, tables, names = results.adata, results.tables, shown_names(results.adata)
    wanted = set(tables["markers"]["gene"])
    if "splits" in tables:
        wanted.update(*tables["splits"]["left_genes"], *tables["splits"]["right_genes"])
    if "changed_genes" in tables:
        wanted.update(called_genes(tables["changed_genes"])["gene"])
    genes, counts = np.flatnonzero(names.isin(wanted)), get_counts(adata, results.layer)
    antibodies = (
        antibody_cells(adata).to_df() if "feature_type" in tables["markers"] else pd.DataFrame(index=adata.obs_names)
    )

    def read(rows: np.ndarray) -> sparse.csc_array:
        values = log_normalise(counts.take(rows, genes), counts.totals[rows], DEPTH)
        logs = np.log1p(antibodies.iloc[rows].to_numpy(np.float32))
        return sparse.csc_array(sparse.hstack([values, sparse.csr_array(logs)]))

    clusters = tables["cells"]["cluster"]
    per_cell = read(np.sort(drawn[:_CELLS_INSPECTED])).nnz / min(len(drawn), _CELLS_INSPECTED)
    size = int(_MOST_STORED_VALUES / max(per_cell, 1))
    positions = _sample(np.arange(len(drawn)), size, clusters.iloc[drawn])
    values, titles = read(drawn[positions]), list(names[genes])
    titles += map(antibody_title, antibodies.columns)
    features = []
    for column, title in progress(list(enumerate(titles)), "Storing the markers"):
        entries, levels = slice(*values.indptr[column : column + 2]), np.zeros(len(positions))
        step = float(values.data[entries].max(initial=0)) / _N_SHADES or 1.0
        levels[values.indices[entries]] = np.rint(values.data[entries] / step)
        unit = "log(1 + counts per 10,000)" if column < len(genes) else "log(1 + counts)"
        features.append({"title": title, "unit": unit, "step": step, "levels": _pack(levels, "u1")})
    return {"measured": _pack(positions, "<i4"), "features": features}
