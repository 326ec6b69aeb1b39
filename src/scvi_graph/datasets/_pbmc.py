import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

_SCANPY_TARGET_SUM = 1e4


def pbmc() -> AnnData:
    """Load real counts of 700 human blood cells and 765 genes.

    These are the cells of 10x Genomics' 68k PBMC sample (Zheng et al., 2017) that ship inside scanpy as
    :func:`scanpy.datasets.pbmc68k_reduced`, with scanpy's normalisation undone. The authors labelled each cell by
    its correlation with sorted populations, so the five kinds of T cell overlap heavily.

    Returns
    -------
    Raw counts in `X` (float32, CSR) and the ten published labels in `obs["cell_type"]`.
    """
    from scanpy.datasets import pbmc68k_reduced  # Seconds to import, and `simulate` does without.

    source = pbmc68k_reduced()
    counts = sparse.csr_matrix(source.raw.X, dtype=np.float32)
    totals = np.repeat(source.obs["n_counts"].to_numpy(), np.diff(counts.indptr))
    counts.data = np.rint(np.expm1(counts.data) * totals / _SCANPY_TARGET_SUM).astype(np.float32)
    labels = pd.Categorical(source.obs["bulk_labels"].tolist())
    return AnnData(
        counts,
        obs=pd.DataFrame({"cell_type": labels}, index=source.obs_names.tolist()),
        var=pd.DataFrame(index=source.raw.var_names.tolist()),
    )
