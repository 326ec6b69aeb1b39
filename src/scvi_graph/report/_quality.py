"""The cells that a model has marked, and the measurements that show why."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scvi_graph.data import GeneNames, get_counts

#: The columns of `cell_summary` that keep a cell out of sizes, markers and comparisons, and what such cells are called.
MARKS = {"is_empty": "empty", "is_low_quality": "low quality", "is_doublet": "doublet"}
KEPT = "kept"


def quality_of(cells: pd.DataFrame) -> pd.Categorical:
    """Give each cell the first of its marks, or `KEPT`."""
    marks = [mark for mark in MARKS if mark in cells]
    codes = np.select([cells[mark].to_numpy(dtype=bool) for mark in marks], list(range(1, len(marks) + 1)), 0)
    return pd.Categorical.from_codes(codes, [KEPT, *(MARKS[mark] for mark in marks)])


def measure_cells(adata: AnnData, layer: str | None) -> pd.DataFrame:
    """Give each cell's counts, detected genes and, if any genes are mitochondrial, their share."""
    counts = get_counts(adata, layer)
    is_mitochondrial = GeneNames.of(adata.var).is_mitochondrial.astype(np.float32)
    parts = list(counts.map(lambda _, chunk: ((chunk > 0).sum(axis=1), chunk @ is_mitochondrial), "Measuring cells"))
    n_genes, mitochondrial = map(np.concatenate, zip(*parts, strict=True))
    table = pd.DataFrame({"counts": counts.totals, "genes": n_genes})
    if is_mitochondrial.any():
        table["mitochondrial_share"] = mitochondrial / np.maximum(counts.totals, np.finfo(np.float32).tiny)
    return table


def quality_table(quality: pd.Categorical, measures: pd.DataFrame, samples: pd.Categorical | None) -> pd.DataFrame:
    """Count the cells of each quality in each sample, and give their median measurements."""
    keys = {"quality": quality} if samples is None else {"sample": samples, "quality": quality}
    groups = measures.assign(**keys).groupby(list(keys), observed=True)
    return pd.concat([groups.size().rename("n_cells"), groups.median().add_prefix("median_")], axis=1).reset_index()
