"""The manual's way into R gives the same cells."""

import re
import shutil
import subprocess

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from scvi_graph import datasets
from scvi_graph.cli import main

pytestmark = pytest.mark.slow

PARTS = {
    "SeuratObject": 'GetAssayData(seurat, "RNA", "counts"), Embeddings(seurat, "scvigraph"), Idents(seurat)',
    "SingleCellExperiment": 'counts(sce), reducedDim(sce, "scvigraph"), sce$cluster',
}
WRITE = """
write <- function(x, z, clusters) write.csv(data.frame(clusters, z[, 1], t(as.matrix(x)), check.names = FALSE), "r.csv")
"""


@pytest.mark.parametrize("storage", [sparse.csr_matrix, sparse.csc_matrix, np.asarray])
def test_the_results_reach_r(repository, tmp_path, monkeypatch, storage):
    def has(package):
        return not subprocess.run(["Rscript", "-e", f"library({package})"], capture_output=True).returncode

    if not (packages := shutil.which("Rscript") and has("hdf5r") and list(filter(has, PARTS))):
        pytest.skip("no R with hdf5r and SeuratObject or SingleCellExperiment")
    monkeypatch.chdir(tmp_path)
    adata = datasets.simulate(90, 40, 3)
    adata.X = storage(adata.X.toarray() * (np.arange(90) > 0)[:, None])
    adata.var_names = adata.var_names.str.replace("_", "-")  # As Seurat would.
    adata.obs_names = [f"{number}-1" for number in range(90)]
    adata.write_h5ad("cells.h5ad")
    assert main(["run", "cells.h5ad", "--out", "results", "--n-clusters", "3", "--max-epochs", "2"]) == 0
    adata = anndata.read_h5ad("results/annotated.h5ad")
    kept = adata[~adata.obs.filter(["is_empty", "is_low_quality", "is_doublet"]).any(axis=1)]
    page = (repository / "docs/cli/python-and-r.md").read_text(encoding="utf-8")
    reading, *endings = re.findall(r"```r\n(.*?)```", page, re.DOTALL)
    for package in packages:
        ending = next(block for block in endings if package in block)
        subprocess.run(
            ["Rscript", "-"], input=f"{reading}{ending}{WRITE}write({PARTS[package]})\n", text=True, check=True
        )
        found = pd.read_csv("r.csv", index_col=0)
        pd.testing.assert_frame_equal(found.iloc[:, 2:], kept.to_df(), check_dtype=False)
        assert found["clusters"].astype(str).tolist() == kept.obs["cluster"].tolist()
        np.testing.assert_allclose(found.iloc[:, 1], kept.obsm["X_scvi_graph"][:, 0], rtol=1e-6)
