import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from scvi_graph.data import CellManager

SETUP = {
    "model_name": "SCMGCA",
    "setup_method_name": "setup_anndata",
    "setup_args": {
        "layer": None,
        "batch_key": "batch",
        "categorical_covariate_keys": None,
        "continuous_covariate_keys": None,
    },
}


def cells(batches):
    adata = AnnData(np.ones((len(batches), 2)))
    adata.obs["batch"] = batches
    return adata


def test_categories_keep_their_codes_as_they_grow():
    known = CellManager(cells([2] * 10 + ["1"] * 5 + [1] * 5), SETUP).registry
    grown = CellManager(cells(["rare", "2"] + ["new"] * 10), SETUP, known, extend_categories=True)
    with pytest.warns(UserWarning, match="1 of the values.*'rare'"):
        grown.report_small_categories()
    later = CellManager(cells(pd.Categorical(["1", "2", "rare", "new"])), SETUP, grown.registry)
    assert (later.covariates().ravel().tolist(), later.n_categories) == ([2, 1, 0, 3], (4,))
    with pytest.raises(ValueError, match="'new'"):
        CellManager(cells(["new"]), SETUP, known)


def test_the_cells_get_no_mark():
    adata = cells(["a"] * 10)
    assert len(CellManager(adata, SETUP).read(None)) == 10
    assert (list(adata.obs), list(adata.obsm), list(adata.uns)) == (["batch"], [], [])
