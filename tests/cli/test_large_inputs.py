import anndata
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from scvi_graph import datasets
from scvi_graph.cli import _commands, main
from scvi_graph.report import _analysis


@pytest.mark.parametrize("name", ["cells.h5ad", "cells.csv"])
def test_large_counts_are_left_out_of_the_results_and_found_again_for_naming(tmp_path, monkeypatch, name):
    monkeypatch.setattr(_commands, "LARGE_COUNTS_GB", 1e-6)
    monkeypatch.setattr(_analysis, "_CELLS_FOR_MARKERS", 200)
    adata, path, out = datasets.simulate(300, 150, 3, type_effect=3), tmp_path / name, tmp_path / "results"
    if name == "cells.csv":
        adata.to_df().astype(int).to_csv(path)
        options = ["--genes-in", "columns"]
    else:
        anndata.AnnData(np.log1p(adata.X), adata.obs, adata.var, layers={"counts": adata.X}).write_h5ad(path)
        options = ["--layer", "counts"]
    assert main(["run", str(path), "--out", str(out), "--max-epochs", "2", "--traceback", *options]) == 0
    written = anndata.read_h5ad(out / "annotated.h5ad")
    assert (written.X, written.shape, list(filter(None, written.layers))) == (None, adata.shape, [])
    assert adjusted_rand_score(written.obs["cluster"], adata.obs["cell_type"]) > 0.95

    (names := tmp_path / "names.csv").write_text("cluster,name\n0,T cells\n")
    assert main(["name", str(out), str(names), "--traceback"]) == 0
    assert set(pd.read_csv(out / "markers.csv", dtype=str)["group"]) == {"T cells", "1", "2"}
