"""The commands from end to end, with real models."""

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from scvi_graph import datasets
from scvi_graph.cli import main
from scvi_graph.model import load_model_class

RESULTS = {"annotated.h5ad", "cells.csv", "clusters.csv", "embedding.png", "markers.csv", "report.html"}
TRAINING_RESULTS = RESULTS | {"model", "ranked_genes.csv"}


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
    assert names_in(out) == TRAINING_RESULTS
    assert adjusted_rand_score(adata.obs["cell_type"], adata.obs["cluster"]) > 0.95
    assert {"batch:NA", "batch:$x$", "stability"} <= set(pd.read_csv(out / "clusters.csv"))
    assert not [name for name in (*adata.obs, *adata.uns) if name.startswith("_scvi")]


def test_the_saved_model_loads_with_the_annotated_cells(trained):
    out, adata = trained
    model = load_model_class(str(out / "model")).load(str(out / "model"), adata=adata.copy())
    assert model.predict().tolist() == adata.obs["cluster"].tolist()


def test_map_gives_new_cells_the_clusters_of_their_types(trained, samples, tmp_path):
    (reference, known), (folder, types) = trained, samples
    new = command("map", reference, folder / "new.csv.gz", out=tmp_path)
    assert names_in(tmp_path) == RESULTS
    usual = pd.crosstab(known.obs["cell_type"], known.obs["cluster"]).idxmax(axis=1)
    assert np.mean(new.obs["cluster"].to_numpy() == usual[types[new.obs_names]].to_numpy()) > 0.95


@pytest.mark.slow
def test_antibodies_train_and_map(samples, tmp_path, capsys):
    adata = datasets.simulate(200, 220, 3)
    mudata.MuData({"rna": adata[:, 20:].copy(), "adt": adata[:, :20].copy()}).write(path := tmp_path / "cite.h5mu")
    trained = command("run", path, "--protein", "--n-clusters", 3, "--max-epochs", 20, out=tmp_path / "run")
    mapped = command("map", tmp_path / "run", path, out=tmp_path / "map")
    assert np.mean(trained.obs["cluster"] == mapped.obs["cluster"]) > 0.95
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
