"""From a sample sheet to the genes that differ between conditions."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

from scvi_graph import datasets, tl
from scvi_graph.cli import main

SHEET = pd.DataFrame(
    {
        "path": [f"counts/s{number}.h5ad" for number in range(6)],
        "sample": list("abcdef"),
        "condition": ["control"] * 3 + ["treated"] * 3,
        "batch": [1, 2, 1, 2, 1, 2],
        "age": [31, 45, 52, 38, 60, 47],
        "donor": list("xyzxyz"),
    }
)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Treatment raises the gene that is given, in the first type alone."""
    folder, adata = tmp_path_factory.mktemp("study"), datasets.simulate(300, 60, 2, marker_fraction=0.3)
    counts, samples, is_first = adata.X.toarray(), np.arange(300) // 50, adata.obs["cell_type"].cat.codes == 0
    gene = np.argsort(counts[is_first].sum(axis=0))[40]
    counts[is_first & (samples >= 3), gene] *= 4
    (folder / "counts").mkdir()
    for number, path in enumerate(SHEET["path"]):
        anndata.AnnData(counts, adata.obs[["cell_type"]], adata.var[[]])[samples == number].write_h5ad(folder / path)
    return folder, adata.var_names[gene]


def run(study, sheet, options, out):
    sheet.to_csv(path := study[0] / "samples.csv", index=False)
    return main(["run", "--samples", str(path), "--out", str(out), *options.split()])


def test_a_sheet_gives_the_tables_of_the_python_calls_and_a_section(study, tmp_path, capsys):
    assert run(study, SHEET, "--n-clusters 2 --max-epochs 20 --adjust-for-continuous age", tmp_path) == 0
    assert "adjusted for 'batch'" in capsys.readouterr().out
    adata = anndata.read_h5ad(tmp_path / "annotated.h5ad")
    design = {"categorical_covariate_keys": ["batch"], "continuous_covariate_keys": ["age"]}
    genes, sizes = (pd.read_csv(tmp_path / f"changed_{name}.csv") for name in ("genes", "sizes"))
    np.testing.assert_allclose(genes["p_value"], tl.compare_expression(adata, **design)["p_value"])
    np.testing.assert_allclose(sizes["p_value"], tl.compare_abundance(adata, **design)["p_value"])
    best = genes.loc[genes["p_value"].idxmin()]
    assert (best["gene"], best["condition"], str(best["group"])) == (study[1], "treated", adata.obs["cluster"].iloc[0])
    assert best["log2_fold_change"] == pytest.approx(2, abs=0.5)
    page = Path(tmp_path, "report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("<h2>Conditions</h2>", "volcano-1.svg", "adjusting for batch, age."))


def test_the_summary_tells_untested_clusters_from_unchanged_ones(study, tmp_path, capsys):
    assert run(study, SHEET.drop(columns="batch"), "--n-clusters 25 --max-epochs 2", tmp_path) == 0
    n_tested = pd.read_csv(tmp_path / "changed_genes.csv")["group"].nunique()
    assert f"Only {n_tested} of the 25 clusters have the replicates" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"condition": ["control"] * 5 + ["treated"]}, "", "'treated' has 1 sample(s)"),
        ({"sample": SHEET["donor"]}, "", "pass --pair-key 'sample'"),
        ({"batch": [1, 1, 1, 2, 2, 2]}, "", "pass --adjust-for with no column"),
        ({"condition": list("uuvvww")}, "", "--contrast treated control"),
        ({}, "--adjust-for age", "pass it to --adjust-for-continuous"),
        ({}, "--adjust-for-continuous donor", "Categories go in --adjust-for."),
        ({}, "--pair-key patient", "--pair-key 'patient' is not a column"),
        ({"condition": "control"}, "--pair-key donor", "Add --condition-key"),
        ({"path": "absent.h5ad"}, "", "given twice"),
    ],
)
def test_a_design_that_cannot_be_tested_is_refused_before_training(study, tmp_path, capsys, changes, options, message):
    assert run(study, SHEET.assign(**changes), options, tmp_path / "out") == 1
    printed = capsys.readouterr()
    assert message in printed.err
    assert "Training" not in printed.out
    assert not list(tmp_path.iterdir())
