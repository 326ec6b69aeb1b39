"""The commands from end to end, with real models."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from scvi_graph import datasets
from scvi_graph.cli import main
from scvi_graph.model import load_model_class

TABLES = {"cells.csv", "clusters.csv", "markers.csv", "quality.csv"}
RESULTS = TABLES | {"annotated.h5ad", "embedding.png", "report.html", "run.json"}
TRAINING_RESULTS = RESULTS | {"model", "ranked_genes.csv", "splits.csv"}


def command(*arguments, out):
    assert main([*map(str, arguments), "--out", str(out)]) == 0
    return anndata.read_h5ad(out / "annotated.h5ad")


def names_in(folder):
    return {path.name for path in folder.iterdir()}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Two samples as h5ad with the counts in a layer, and a third as a table with its genes in another order."""
    folder, adata = tmp_path_factory.mktemp("samples"), datasets.simulate(360, 200, 3, n_batches=3, batch_effect=0.2)
    adata.layers["counts"] = adata.X
    *known, new = (adata[adata.obs["batch"] == batch].copy() for batch in adata.obs["batch"].cat.categories)
    for name, sample in zip(("NA", "$x$"), known, strict=True):
        sample.X = sample.X.log1p()
        sample.write_h5ad(folder / f"{name}.h5ad")
    new.to_df().T[::-1].to_csv(folder / "new.csv.gz")
    return folder, adata.obs["cell_type"]


@pytest.fixture(scope="module", params=["scmgca", pytest.param("zigacl", marks=pytest.mark.slow)])
def trained(request, samples, tmp_path_factory):
    folder, out = samples[0], tmp_path_factory.mktemp("trained")
    options = ("--model", request.param, "--layer", "counts", "--n-clusters", 3, "--max-epochs", 20)
    return out, command("run", folder / "NA.h5ad", folder / "$x$.h5ad", *options, out=out)


def test_run_finds_the_types_across_inputs(trained):
    out, adata = trained
    assert names_in(out) == TRAINING_RESULTS | {"batches.csv"}
    assert adjusted_rand_score(adata.obs["cell_type"], adata.obs["cluster"]) > 0.95
    assert {"batch:NA", "batch:$x$", "stability"} <= set(pd.read_csv(out / "clusters.csv"))
    assert not [name for name in (*adata.obs, *adata.uns) if name.startswith("_scvi")]


def test_the_saved_model_loads_with_the_annotated_cells(trained):
    out, adata = trained
    model = load_model_class(str(out / "model")).load(str(out / "model"), adata=adata.copy())
    assert model.predict().tolist() == adata.obs["cluster"].tolist()
    for level in ("class", "type", "subtype"):
        assert model.predict(level=level).tolist() == adata.obs[f"cluster_{level}"].tolist()


def test_the_tables_and_the_report_say_what_linked_the_batches(trained):
    batches = pd.read_csv(trained[0] / "batches.csv", keep_default_na=False)
    assert batches[["batch", "linking_clusters"]].to_numpy().tolist() == [["NA", "0; 1; 2"], ["$x$", "0; 1; 2"]]
    assert (trained[0] / "report.html").read_text(encoding="utf-8").count("by the clusters 0, 1, 2.") == 2


def test_map_gives_new_cells_the_clusters_of_their_types(trained, samples, tmp_path):
    (reference, known), (folder, types) = trained, samples
    new = command("map", reference, folder / "new.csv.gz", out=tmp_path)
    assert names_in(tmp_path) == RESULTS | {"predicted_labels.csv"}
    usual = pd.crosstab(known.obs["cell_type"], known.obs["cluster"]).idxmax(axis=1)
    assert np.mean(new.obs["cluster"].to_numpy() == usual[types[new.obs_names]].to_numpy()) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--batch-key", "input")])
def test_a_reference_of_one_input_takes_a_query_as_a_new_batch(options, samples, tmp_path):
    folder = samples[0]
    command("run", folder / "NA.h5ad", "--layer", "counts", "--max-epochs", 2, *options, out=tmp_path / "run")
    mapped = command("map", tmp_path / "run", folder / "new.csv.gz", out=tmp_path / "map")
    assert mapped.obs["is_novel"].mean() < 0.05


@pytest.mark.slow
def test_antibodies_train_and_map(samples, tmp_path, capsys):
    adata = datasets.simulate(200, 220, 3)
    mudata.MuData({"rna": adata[:, 20:].copy(), "adt": adata[:, :20].copy()}).write(path := tmp_path / "cite.h5mu")
    trained = command("run", path, "--protein", "--n-clusters", 3, "--max-epochs", 20, out=tmp_path / "run")
    mapped = command("map", tmp_path / "run", path, out=tmp_path / "map")
    assert np.mean(trained.obs["cluster"] == mapped.obs["cluster"]) > 0.95
    markers = pd.read_csv(tmp_path / "run" / "markers.csv").query("feature_type == 'antibody'")
    assert len(markers)
    for group, name in markers[["group", "gene"]].to_numpy():
        counts, inside = adata.to_df()[name].to_numpy(), (trained.obs["cluster"] == str(group)).to_numpy()
        assert counts[inside].mean() > counts[~inside].mean()
    assert f"{name} (antibody)" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert main(["map", str(tmp_path / "run"), str(samples[0] / "new.csv.gz"), "--out", str(tmp_path / "x")]) == 1
    assert "antibody counts" in capsys.readouterr().err


@pytest.mark.slow
def test_demo_prints_its_agreement_and_keeps_its_results(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    out = tmp_path / "scvi-graph-demo"
    obs = anndata.read_h5ad(out / "annotated.h5ad").obs
    agreement = adjusted_rand_score(obs["cell_type"], obs["cluster"])
    assert agreement > 0.35
    assert f"ARI {agreement:.2f}" in capsys.readouterr().out
    assert (names_in(tmp_path), names_in(out)) == ({out.name}, TRAINING_RESULTS | {"scores.csv"})
    assert main(["demo"]) == 1


@pytest.mark.slow
def test_real_blood_cells_get_their_markers_and_pathways(shared, tmp_path):
    gene_sets = shared / "knowledge" / "hallmark_human_v7.5.1.gmt"
    command("run", shared / "data" / "pbmc3k_seurat.h5ad", "--gene-sets", gene_sets, out=tmp_path)
    assert {"CD79A", "NKG7", "LYZ"} <= set(pd.read_csv(tmp_path / "markers.csv").groupby("group").head(10)["gene"])
    assert "HALLMARK_COMPLEMENT" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.fixture(params=["scmgca", pytest.param("zigacl", marks=pytest.mark.slow)])
def run(request, tmp_path, monkeypatch):
    """Run briefly on an AnnData, into `out` in the working folder, and give the exit status."""
    monkeypatch.chdir(tmp_path)

    def run(adata, options="", out="out"):
        with anndata.settings.override(allow_write_nullable_strings=True):
            adata.write_h5ad("cells.h5ad")
        return main(f"run cells.h5ad --model {request.param} --max-epochs 20 --out {out} {options}".split())

    return run


@pytest.fixture
def cells():
    adata = datasets.simulate(129, 60, 3, marker_fraction=0.3)
    adata.X = adata.X.toarray()
    return adata


@pytest.mark.filterwarnings("ignore:.*names are not unique")
def test_untidy_input_gets_notices_and_a_label_for_every_cell(run, cells, capsys):
    cells = cells[[*range(109), *[0] * 20], :16].copy()
    cells.X = cells.X * np.linspace(0.8, 0.9, 16)
    cells.X[:, 3], cells.X[:, 4], cells.X[5] = 0, 2, 0
    cells.var_names = ["twin", "twin", "<script>", "=SUM(A1)", "a/b", "NA", *cells.var_names[6:]]
    cells.obs["donor"] = ["<script>" if row == 7 else "NA" for row in range(129)]
    assert run(cells, "--batch-key donor --n-clusters 3") == 0
    printed, report = capsys.readouterr().out, Path("out/report.html").read_text(encoding="utf-8")
    for notice in ("fractional", "have no counts", "16 principal components", "too few to correct"):
        assert printed.count(notice) == 1
        assert notice in report
    assert "<script>" not in report.partition('<script id="plotly">')[0]
    result = anndata.read_h5ad("out/annotated.h5ad")
    assert result.obs["cluster"].notna().sum() == 129
    assert result.obs["cluster"].iloc[109:].nunique() == 1
    assert (list(result.var_names[2:6]), list(result.obs["donor"])) == (
        list(cells.var_names[2:6]),
        list(cells.obs["donor"]),
    )
    np.testing.assert_allclose(sparse.csr_array(result.X).toarray(), cells.X, rtol=1e-6)


def test_storage_and_the_batch_columns_type_do_not_matter_but_the_seed_does(run, cells):
    def latent(out, seed):
        assert run(cells, f"--batch-key donor --n-clusters 3 --seed {seed}", out) == 0
        return load_model_class(f"{out}/model").load(f"{out}/model", cells.copy()).get_latent_representation()

    cells.obs["donor"] = np.arange(129) % 2
    first = latent("first", 1)
    cells.X, cells.obs["donor"] = sparse.csc_matrix(cells.X.astype(np.int32)), np.arange(129) % 2 == 0
    np.testing.assert_array_equal(latent("same", 1), first)
    assert not np.allclose(latent("other", 2), first)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_one_cluster_of_a_few_cells_still_gets_its_report(run, cells, preset):
    assert run(cells[:9].copy(), f"--n-clusters 1 --preset {preset}") == 0
    assert names_in(Path("out")) == TRAINING_RESULTS
    assert pd.read_csv("out/clusters.csv")["n_cells"].tolist() == [9]


def test_the_chosen_level_is_the_cluster_and_continuous_covariates_reach_the_model(run, cells, capsys):
    cells.obs["cycle"] = np.linspace(0, 1, cells.n_obs)
    assert run(cells, "--level subtype --continuous-covariate-keys cycle") == 0
    table = pd.read_csv("out/cells.csv")
    assert table["cluster"].equals(table["cluster_subtype"])
    assert table.groupby("cluster_subtype")["cluster_type"].nunique().max() == 1
    assert len(pd.read_csv("out/splits.csv")) == table["cluster"].nunique() - 1
    setup = load_model_class("out/model").load_registry("out/model")["setup_args"]
    assert list(setup["continuous_covariate_keys"]) == ["cycle"]
    cells.to_df().to_csv("without.csv")
    assert main(["map", "out", "without.csv", "--out", "mapped"]) == 1
    assert "needs the column 'cycle'" in capsys.readouterr().err


@pytest.mark.slow
def test_one_population_from_ten_samples_is_one_cluster(run):
    assert run(datasets.simulate(600, 120, 1, n_batches=10), "--batch-key batch") == 0
    assert len(pd.read_csv("out/clusters.csv")) == 1


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (-1, "", "negative, NaN or infinite"),
        (np.nan, "", "at cell 7, gene 3"),
        (1, "--n-clusters 130", "--n-clusters 130 is more than the 129 cells"),
        (1, "--batch-key barcode", "like barcodes"),
    ],
)
def test_what_the_model_refuses_is_one_line(run, cells, capsys, value, options, message):
    cells.X[7, 3], cells.obs["barcode"] = value, cells.obs_names
    assert run(cells, options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert names_in(Path()) == {"cells.h5ad"}


@pytest.mark.parametrize(
    ("target", "mishap", "status", "message"),
    [
        ("scvi_graph.train.GraphTrainingPlan.training_step", KeyboardInterrupt, 130, "Interrupted"),
        ("torch.save", OSError(errno.ENOSPC, "No space left"), 1, "No space left"),
        (
            "scvi_graph.module.GraphModule._terms",
            lambda *_: {"x": (1, torch.tensor(torch.nan, requires_grad=True))},
            1,
            "NaN",
        ),
    ],
)
def test_a_failed_run_keeps_the_earlier_results(run, cells, capsys, target, mishap, status, message):
    assert run(cells[:9].copy(), "--n-clusters 1") == 0
    before = Path("out/model/model.pt").read_bytes()
    with patch(target, side_effect=mishap, autospec=True):
        assert run(cells, "--overwrite") == status
    assert message in capsys.readouterr().err
    assert Path("out/model/model.pt").read_bytes() == before
    assert names_in(Path("out")) == TRAINING_RESULTS


def test_map_reports_the_overlap_and_refuses_other_genes(trained, samples, tmp_path, capsys):
    table = pd.read_csv(samples[0] / "new.csv.gz", index_col=0)
    table[20:].rename(index={"gene_0": "added"}).to_csv(tmp_path / "fewer.csv")
    table.rename(index=str.upper).to_csv(tmp_path / "upper.csv")
    arguments = "--genes-in", "rows"
    assert command("map", trained[0], tmp_path / "fewer.csv", *arguments, out=tmp_path / "fewer").n_obs == 120
    assert "179 of the model's 200 genes" in capsys.readouterr().out
    assert main(["map", str(trained[0]), str(tmp_path / "upper.csv"), *arguments, "--out", str(tmp_path / "x")]) == 1
    assert "same species" in capsys.readouterr().err


def test_map_refuses_a_model_that_would_run_code(samples, tmp_path, capsys):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (model := tmp_path / "model").mkdir()
    torch.save(MakesFolder(), model / "model.pt")
    assert main(["map", str(model), str(samples[0] / "new.csv.gz"), "--out", str(tmp_path / "out")]) == 1
    assert "could run code" in capsys.readouterr().err
    assert names_in(tmp_path) == {"model"}


def test_the_inputs_names_are_in_the_tables_but_not_in_the_model(trained):
    out, adata = trained
    assert (
        set(pd.read_csv(out / "cells.csv", keep_default_na=False)["batch"]) == set(adata.obs["input"]) == {"NA", "$x$"}
    )
    assert b"$x$" not in (out / "model" / "model.pt").read_bytes()


def test_map_takes_inputs_for_new_batches_whatever_their_names_and_keeps_other_models(trained, samples, tmp_path):
    shutil.copytree(trained[0], tmp_path / "results")
    embeddings = []
    for name in ("1", "NA", "other"):
        path = shutil.copy(samples[0] / "new.csv.gz", tmp_path / f"{name}.csv.gz")
        with patch("scvi_graph.report.write_report"):
            mapped = command("map", trained[0], path, "--batch-key", "input", "--overwrite", out=tmp_path / "results")
        embeddings.append(mapped.obsm["X_scvi_graph"])
    np.testing.assert_array_equal(embeddings[:2], embeddings[2:] * 2)
    assert (tmp_path / "results/model/model.pt").read_bytes() == (trained[0] / "model/model.pt").read_bytes()


@pytest.mark.slow
def test_map_finds_the_references_genes_by_symbol_or_identifier(run, cells):
    symbols, identifiers = cells.var_names, pd.Index([f"ENSG{number:011}" for number in range(cells.n_vars)])
    cells.var_names = identifiers + ".5"
    assert run(cells, "--n-clusters 3", "by_identifier") == 0
    Path("cells.h5ad").rename("identifiers.h5ad")
    cells.var_names, cells.var["feature_name"] = identifiers, symbols.to_numpy()
    assert run(cells, "--n-clusters 3", "by_symbol") == 0
    for reference, query in (("by_identifier", "cells.h5ad"), ("by_symbol", "identifiers.h5ad")):
        mapped = command("map", reference, query, "--overwrite", out=Path("mapped"))
        assert (
            mapped.obs["cluster"].tolist() == anndata.read_h5ad(f"{reference}/annotated.h5ad").obs["cluster"].tolist()
        )


@pytest.mark.parametrize("step", ["io.read", "train.GraphTrainingPlan.training_step", "report.write_report"])
def test_sigterm_is_one_line_and_keeps_the_earlier_results(run, cells, capsys, step):
    def terminate(*_, **__):
        try:
            signal.raise_signal(signal.SIGTERM)
        except SystemExit:
            raise RuntimeError("a library's own error") from None

    Path("out").mkdir()
    Path("out/report.html").write_text("earlier")
    with patch(f"scvi_graph.{step}", side_effect=terminate, autospec=True):
        assert run(cells[:9].copy(), "--n-clusters 1 --overwrite") == 143
    (line,) = capsys.readouterr().err.splitlines()
    assert "SIGTERM" in line
    assert Path("out/report.html").read_text() == "earlier"


@pytest.mark.slow
def test_a_full_disk_is_one_line_and_no_crash(tmp_path):
    resource = pytest.importorskip("resource")
    adata = datasets.simulate(100, 60, 3)
    adata.obsm["large"] = np.ones((100, 10_000))
    adata.write_h5ad(tmp_path / "cells.h5ad")
    process = subprocess.run(
        [sys.executable, "-m", "scvi_graph.cli", "run", "cells.h5ad", "--max-epochs", "2", "--out", "out"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4_000_000, 4_000_000)),
    )
    (line,) = process.stderr.splitlines()
    assert (process.returncode, "File too large" in line) == (1, True)
    assert list(tmp_path.glob("out/incomplete-*/model/model.pt"))


@pytest.mark.parametrize("choice", ["exclude", "none"])
def test_empty_droplets_keep_their_rows_but_count_nowhere(run, choice, capsys):
    cells, rng = datasets.simulate(200, 150, 3), np.random.default_rng(0)
    ambient = np.ravel(cells.X.sum(axis=0)).astype(float)
    droplets = rng.multinomial(rng.integers(10, 40, 1000), ambient / ambient.sum())
    adata = anndata.AnnData(sparse.vstack([cells.X, sparse.csr_matrix(droplets)], "csr", np.float32), var=cells.var)
    assert run(adata, f"--n-clusters 3 --max-epochs 2 --quality-control {choice}") == 0
    table, quality = pd.read_csv("out/cells.csv"), pd.read_csv("out/quality.csv", index_col="quality")["n_cells"]
    assert table["is_empty"].tolist() == [False] * 200 + [choice == "exclude"] * 1000
    assert (quality.sum(), pd.read_csv("out/clusters.csv")["n_cells"].sum()) == (1200, quality["kept"])
    assert ("1,000 empty" in capsys.readouterr().out) == (choice == "exclude")
