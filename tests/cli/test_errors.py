import os
import subprocess
import sys
from importlib.metadata import version
from unittest.mock import patch

import numpy as np
import pytest

from scvi_graph import datasets
from scvi_graph.cli import main


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, adata = tmp_path_factory.mktemp("inputs"), datasets.simulate(210, 30)
    adata.obs["barcode"], adata.obs["donor"] = adata.obs_names, [np.nan, *range(209)]
    adata.write_h5ad(folder / "cells.h5ad")
    adata.layers["counts"], adata.uns["log1p"] = adata.X.copy(), {"base": 2}
    adata.X = adata.X.log1p()
    adata.write_h5ad(folder / "logged.h5ad")
    (folder / "mouse.gmt").write_text("T cell\t\tCd3e\tCd3d\n")
    (folder / "unclear.csv").write_text(",a,b\nx,1,0\ny,0,2\n")
    return folder


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "scvi_graph.cli", "run", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--batch-key" in process.stdout
    assert "numpy" not in process.stderr
    assert "importlib.metadata" not in process.stderr


def test_the_version_is_that_of_the_installed_package(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["--version"])
    assert (stop.value.code, capsys.readouterr().out) == (0, f"scvi-graph {version('scvi-graph')}\n")


@pytest.mark.parametrize(
    ("given", "spins"), [({}, "1000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "ACTIVE"}, None)]
)
def test_idle_threads_soon_sleep_unless_the_user_says_otherwise(given, spins, tmp_path):
    with patch.dict(os.environ, given, clear=True):
        assert main(["run", str(tmp_path / "absent.h5ad"), "--out", str(tmp_path / "out")]) == 1
        assert os.environ.get("GOMP_SPINCOUNT") == spins


@pytest.mark.parametrize(
    "arguments",
    ["", "run", "run a.h5ad", "run --out x", "name x", "demo --n-clusters 0", "demo --model x", "demo --seed -1"],
)
def test_wrong_usage_is_one_line(capsys, arguments):
    with pytest.raises(SystemExit) as stop:
        main(arguments.split())
    assert stop.value.code == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent.h5ad", "absent.h5ad: there is no such file"),
        ("run logged.h5ad", "pass --layer 'counts'"),
        ("run cells.h5ad logged.h5ad", "logged.h5ad: "),
        ("run cells.h5ad --use-raw", "Leave out --use-raw"),
        ("run cells.h5ad --batch-key sample", "they have: 'cell_type', 'batch'"),
        ("run cells.h5ad --batch-key donor", "missing for 1 cells"),
        ("run cells.h5ad --label-key barcode", "210 values"),
        ("run cells.h5ad --min-counts 999999", "no cell reaches"),
        ("run cells.h5ad --gene-sets absent.gmt", "absent.gmt"),
        ("run cells.h5ad --gene-sets mouse.gmt", "same species"),
        ("run cells.h5ad --layer x", "--layer can be: none"),
        ("run unclear.csv", "--genes-in 'rows' or --genes-in 'columns'"),
        ("run cells.h5ad --markers mouse.gmt", "same species"),
        ("run cells.h5ad --reference cells.h5ad", "is not a folder with a model.pt"),
        ("run cells.h5ad --continuous-covariate-keys cycle", "--continuous-covariate-keys 'cycle' is not a column"),
        ("map cells.h5ad cells.h5ad", "Pass the model first"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(inputs, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(inputs)
    assert main([*arguments.split(), "--out", str(tmp_path / "out")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("scvi-graph: error: ")
    assert message in line
    assert not list(tmp_path.iterdir())
