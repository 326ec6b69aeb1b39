import subprocess
import sys
import warnings

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse

from scvi_graph.utils.h5ad import write_h5

FILL_THE_DISK = """
import errno, os, resource, sys
import mudata
from scvi_graph.utils.h5ad import write_h5

source, target = sys.argv[1:]
data = mudata.read_h5mu(source)
data["rna"].obsm["large"] = data["rna"].X.toarray().repeat(2, axis=1)
for part in (data, data["rna"]):
    for options in ({}, {"compression": "gzip"}):
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        write_h5(part, target, **options)
        size = os.path.getsize(target)
        for limit in range(0, size - 2048, size // 12):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
            try:
                write_h5(part, target, **options)
            except OSError as error:
                assert error.errno == errno.EFBIG, error
            else:
                sys.exit(f"no error at {limit} of {size} bytes")
"""


@pytest.fixture
def adata():
    obs = pd.DataFrame({"donor": ["a", "NA"] * 150}, index=[f"cell {row}" for row in range(300)])
    return AnnData(sparse.random(300, 200, 0.2, format="csr", rng=0), obs=obs, obsm={"z": np.ones((300, 3))})


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}, {"as_dense": ["X"]}])
def test_an_anndata_is_read_back(adata, tmp_path, options):
    adata.raw = adata.copy()
    write_h5(adata, tmp_path / "cells.h5ad", **options)
    found = anndata.read_h5ad(tmp_path / "cells.h5ad")
    assert (sparse.csr_matrix(found.X) != adata.X).nnz == 0
    assert found.obs["donor"].tolist() == ["a", "NA"] * 150
    assert (found.raw.X != adata.X).nnz == 0


def test_a_backed_anndata_keeps_its_own_file(adata, tmp_path):
    write_h5(adata, tmp_path / "first.h5ad")
    backed = anndata.read_h5ad(tmp_path / "first.h5ad", backed="r")
    write_h5(backed, tmp_path / "second.h5ad")
    assert backed.filename.name == "first.h5ad"
    assert (backed[:].X != anndata.read_h5ad(tmp_path / "second.h5ad").X).nnz == 0


def test_a_mudata_is_read_back_as_one(adata, tmp_path):
    write_h5(mudata.MuData({"rna": adata}), tmp_path / "cells.h5mu")
    with warnings.catch_warnings(action="error", category=UserWarning):
        pd.testing.assert_frame_equal(mudata.read_h5mu(tmp_path / "cells.h5mu")["rna"].to_df(), adata.to_df())


@pytest.mark.slow
def test_a_disk_that_fills_at_any_point_is_an_error_and_no_crash(adata, tmp_path):
    pytest.importorskip("resource")
    write_h5(mudata.MuData({"rna": adata}), source := tmp_path / "cells.h5mu")
    process = subprocess.run([sys.executable, "-c", FILL_THE_DISK, source, tmp_path / "full"], capture_output=True)
    assert process.returncode == 0, process.stderr.decode()
    assert b"Exception ignored" not in process.stderr
