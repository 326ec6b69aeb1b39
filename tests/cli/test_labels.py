"""A reference that learns labels, and new cells that get them."""

import anndata
import numpy as np
import pandas as pd
import pytest

from scvi_graph import SCMGCA, datasets
from scvi_graph.cli import main

NAMES = ["B", "NK/T", "<b>mono</b>"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A reference with a third of its labels unknown, and new cells that have no column at all."""
    folder, adata = tmp_path_factory.mktemp("labels"), datasets.simulate(330, 150, 3, marker_fraction=0.2)
    types = adata.obs["cell_type"].cat.rename_categories(NAMES).astype(str)
    adata.obs = pd.DataFrame({"known": types.where(np.arange(adata.n_obs) % 3 > 0, "?")})
    adata[:240].copy().write_h5ad(folder / "cells.h5ad")
    anndata.AnnData(adata.X[240:], adata.obs.iloc[240:, :0], adata.var).write_h5ad(folder / "new.h5ad")
    options = f"--train-labels known --unlabeled-category ? --n-clusters 2 --max-epochs 10 --out {folder}/reference"
    assert main(["run", str(folder / "cells.h5ad"), *options.split()]) == 0
    return folder, types, adata.obs["known"][:240]


def test_run_lists_the_labels_that_it_learnt(study):
    learnt = pd.read_csv(study[0] / "reference/learnt_labels.csv", index_col="label")
    assert learnt["n_cells"].to_dict() == study[2].value_counts().drop("?").to_dict()
    assert learnt["accuracy"].min() > 0.9


def test_map_writes_labels_probabilities_and_the_share_unassigned(study, tmp_path, capsys):
    folder, types, _ = study
    assert main(["map", str(folder / "reference"), str(folder / "new.h5ad"), "--out", str(tmp_path)]) == 0
    cells, mapped = pd.read_csv(tmp_path / "cells.csv"), anndata.read_h5ad(tmp_path / "annotated.h5ad")
    assert np.mean(cells["predicted_label"] == types[240:].to_numpy()) > 0.9
    query = SCMGCA.load_query_data(anndata.read_h5ad(folder / "new.h5ad"), folder / "reference/model")
    expected = query.predict_labels(soft=True)
    assert list(mapped.uns["label_names"]) == list(expected)
    np.testing.assert_allclose(mapped.obsm["label_probabilities"], expected, atol=1e-6)
    np.testing.assert_allclose(cells["label_probability"], expected.max(axis=1), atol=1e-6)
    sizes = pd.read_csv(tmp_path / "predicted_labels.csv", index_col="label")
    assert f"(unassigned): {sizes.loc['unassigned', 'fraction']:.1%}" in capsys.readouterr().out
    assert "<th>&lt;b&gt;mono&lt;/b&gt;</th>" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [("--train-labels absent", "--train-labels 'absent' is not a column"), ("--unlabeled-category ?", "Add --train")],
)
def test_labels_that_cannot_be_learnt_are_refused(study, tmp_path, capsys, options, message):
    assert main(["run", str(study[0] / "cells.h5ad"), "--out", str(tmp_path / "out"), *options.split()]) == 1
    assert message in capsys.readouterr().err
