"""Proposing names, and applying the user's."""

import shutil
from unittest.mock import patch

import anndata
import numpy as np
import pandas as pd
import pytest

from scvi_graph import SCMGCA, datasets, tl
from scvi_graph.cli import main


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Results with proposed names, for cells that came with a column called `cluster`."""
    folder, adata = tmp_path_factory.mktemp("naming"), datasets.simulate(150, 120, 3, marker_fraction=0.2)
    lists = tl.markers(adata, "cell_type", n_genes=8).rename(columns={"group": "cell_type"})
    lists[["cell_type", "gene"]].to_csv(folder / "lists.csv", index=False)
    adata.obs["cluster"] = adata.obs["cell_type"]
    adata.write_h5ad(folder / "cells.h5ad")
    options = f"--markers {folder}/lists.csv --label-key cluster --n-clusters 3 --max-epochs 20 --out {folder}/out"
    assert main(["run", str(folder / "cells.h5ad"), *options.split()]) == 0
    return folder / "out"


@pytest.fixture
def results(original, tmp_path):
    return shutil.copytree(original, tmp_path / "out")


def name(results, text):
    (path := results / "names.csv").write_text(f"cluster,name\n{text}", encoding="utf-8")
    with patch.object(SCMGCA, "train", side_effect=AssertionError):
        return main(["name", str(results), str(path)])


def test_proposed_names_are_the_types_and_can_be_applied_as_they_are(results):
    assert main(["name", str(results), str(results / "proposed_names.csv")]) == 0
    obs = anndata.read_h5ad(results / "annotated.h5ad").obs
    assert np.mean(obs["cluster"].astype(str) == obs["cell_type"].astype(str)) > 0.95
    assert pd.read_csv(results / "proposed_names.csv")["evidence"].str.startswith("Markers of").all()


def test_clusters_that_share_a_name_are_one_in_every_result_until_they_are_renamed(results):
    before = anndata.read_h5ad(results / "annotated.h5ad")
    assert name(results, "0,T é\n1,\n2,T é\n") == 0
    after, expected = anndata.read_h5ad(results / "annotated.h5ad"), {"0": "T é", "1": "1", "2": "T é"}
    assert after.obs["cluster"].tolist() == [expected[number] for number in before.obs["cluster"]]
    assert SCMGCA.load(results / "model", after.copy()).predict().tolist() == after.obs["cluster"].tolist()
    assert sorted(after.obs) == sorted(before.obs)
    assert after.obs["cluster_original"].equals(before.obs["cluster_original"])
    np.testing.assert_array_equal(after.obsm["X_scvi_graph_2d"], before.obsm["X_scvi_graph_2d"])
    assert pd.read_csv(results / "clusters.csv")["cluster"].tolist() == ["T é", "1"]
    assert set(pd.read_csv(results / "markers.csv")["group"]) == {"T é", "1"}
    assert len(pd.read_csv(results / "splits.csv")) == 1
    assert "in 2 clusters" in (results / "report.html").read_text(encoding="utf-8")

    assert name(results, "2,NK\n") == 0
    assert pd.read_csv(results / "clusters.csv")["cluster"].tolist() == ["T é", "1", "NK"]


@pytest.mark.parametrize(
    ("text", "missing", "message"),
    [("7,B\n", None, "no clusters ['7']"), ("0,B\n", "run.json", "no run.json"), ("0,B\n", "model/model.pt", "model")],
)
def test_names_that_cannot_be_applied_change_nothing(results, capsys, text, missing, message):
    if missing:
        (results / missing).unlink()
    before = {path: path.read_bytes() for path in results.rglob("*") if path.is_file()}
    assert name(results, text) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in before} == before
    assert not list(results.glob("incomplete-*"))


@pytest.mark.slow
def test_a_named_model_proposes_its_names_to_a_new_run(results, original, tmp_path):
    assert name(results, "0,A\n1,B\n2,C\n") == 0
    options = f"--reference {results} --n-clusters 3 --max-epochs 20 --out {tmp_path}/new"
    assert main(["run", str(original.parent / "cells.h5ad"), *options.split()]) == 0
    assert pd.read_csv(tmp_path / "new" / "proposed_names.csv")["name"].tolist() == ["A", "B", "C"]
    before = pd.read_csv(tmp_path / "new" / "cells.csv")
    assert name(tmp_path / "new", "0,X\n") == 0
    kept = ["predicted_label", "label_probability"]
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "new" / "cells.csv")[kept], before[kept])
