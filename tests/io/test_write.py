import csv

import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from scvi_graph.io import write_results


@pytest.mark.parametrize("name", ["=1+1", "+A1", "-1+1", "@SUM(A1)", "\t=1", " =1"])
@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path, name, dtype):
    table = pd.DataFrame({name: pd.Series([name, "-1", None], dtype=dtype), "score": [-1.5, -2, 3], "flag": True})
    write_results(AnnData(np.ones((1, 1)), pd.DataFrame(index=[name])), {"cells": table}, tmp_path)
    with open(tmp_path / "cells.csv", newline="") as file:
        assert list(csv.reader(file)) == [
            [f"'{name}", "score", "flag"],
            [f"'{name}", "-1.5", "True"],
            ["-1", "-2.0", "True"],
            ["", "3.0", "True"],
        ]
    assert anndata.read_h5ad(tmp_path / "annotated.h5ad").obs_names.tolist() == [name]
