"""The labels that a reference's author already has."""

from typing import Any

import numpy as np
import pandas as pd

from scvi_graph.data._fields import obs_column
from scvi_graph.data._genes import list_some
from scvi_graph.utils.arrays import notice
from scvi_graph.utils.limits import MAX_LABELS

#: The answer for a cell of no type that the reference has.
UNASSIGNED = "unassigned"
# With fewer, a label could not be tested on held-out cells, and its weights would outline a single cell.
_FEWEST_CELLS = 3


def read_labels(data: Any, modality: str | None, key: str, unlabeled: Any) -> pd.Categorical:
    """Give each cell's label as text, in the column's own order. Cells without a usable one get none."""
    column = pd.Categorical(obs_column(data, modality, key))
    merged, names = pd.factorize(np.array([str(value) for value in column.categories], dtype=object))
    labels = pd.Categorical.from_codes(np.append(merged, -1)[column.codes], names)
    is_marker = [value == unlabeled or str(value) == str(unlabeled) for value in column.categories]
    markers = names[merged[np.flatnonzero(is_marker)]] if unlabeled is not None else []
    sizes = labels.value_counts().drop([*markers, UNASSIGNED, ""], errors="ignore")
    kept, rare = sizes.index[sizes >= _FEWEST_CELLS], sizes.index[sizes.between(1, _FEWEST_CELLS - 1)]
    if len(kept) > MAX_LABELS or sizes[rare].sum() > sizes.sum() / 2:
        raise ValueError(
            f"obs[{key!r}] has {len(kept) + len(rare):,} different values for {sizes.sum():,} cells, like barcodes or "
            f"a measurement. Name a column of at most {MAX_LABELS:,} cell types."
        )
    if not len(kept):
        raise ValueError(f"No cell has a label in obs[{key!r}]. Label some, or leave out `labels_key`.")
    if len(rare):
        notice(
            f"{len(rare)} of the labels in obs[{key!r}] have fewer than {_FEWEST_CELLS} cells, too few to learn, and "
            f"their cells count as unlabelled: {list_some(list(rare))}."
        )
    return labels.set_categories(list(kept))
