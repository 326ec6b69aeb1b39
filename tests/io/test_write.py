import csv

import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from scvi_graph.io import read_cluster_names, write_results


@pytest.mark.parametrize(
    "name",
    [
        "=1+1",
        "+A1",
        "-1+1",
        "@SUM(A1)",
        "\t=1",
        " =1",
        "MARCH1",
        "Sept2",
        "1-Mar",
        "1/2",
        "2310009E13",
        "007",
        "3.10",
        "true",
    ],
)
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


def test_other_names_are_written_exactly_and_our_tables_read_back(tmp_path):
    plain = ["CD3E", "MARCHF1", "SEPTIN2", "MARCO", "AAAC-1", "0", "12", "3.1", "0610007P14Rik", "naïve T"]
    table = pd.DataFrame({"cluster": list("abcdefghijkl"), "name": [*plain, "DEC1", "=A1"]})
    write_results(AnnData(np.ones((1, 1))), {"names": table}, tmp_path)
    assert pd.read_csv(tmp_path / "names.csv")["name"].tolist() == [*plain, "'DEC1", "'=A1"]
    assert read_cluster_names(tmp_path / "names.csv") == dict(table.to_numpy())
