"""Seconds for every public method, tool, plot and command, on simulated cells."""

import time
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import pyplot

from benchmarks import fits, processes, sets
from benchmarks.study import MODELS, Case, Record, Run, Study, sizes
from benchmarks.tables import markdown, spread
from scvi_graph import datasets, pl, tl

_N_DECODED_GENES = 100


class Stopwatch:
    """Calls functions, and keeps their seconds by name."""

    def __init__(self, prefix: str = "", records: list[Record] | None = None):
        self.prefix, self.records = prefix, [] if records is None else records

    def __call__(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = function(*args, **kwargs)
        if isinstance(result, pyplot.Figure):
            result.canvas.draw()
            pyplot.close(result)
        self.records.append({"call": f"`{self.prefix}{function.__name__}`", "time": time.perf_counter() - start})
        return result


def methods(run: Run, case: Case) -> list[Record]:
    fits.warm_up(run, case)
    timed, model_class = Stopwatch(), fits.model_class(case.method)
    adata, query = _cells(int(case.condition)), _query(int(case.condition))
    timed(model_class.setup_anndata, adata, batch_key="batch")
    model = timed(model_class, adata)
    timed(model.train, **run.training)
    for name in ("get_latent_representation", "predict", "cell_summary", "cluster_summary", "cluster_tree"):
        timed(getattr(model, name))
    for name in ("cluster_levels", "batch_summary", "rank_genes", "differential_expression"):
        timed(getattr(model, name))
    timed(model.split_cluster, "1")
    timed(model.rename_clusters, {"0": "largest"})
    timed(model.get_normalized_expression, gene_list=model.genes[:_N_DECODED_GENES])
    if case.method == "ZIGACL":
        timed(model.get_dropout_probabilities, gene_list=model.genes[:_N_DECODED_GENES])
        timed(model.get_dispersions, gene_list=model.genes[:_N_DECODED_GENES])
        timed(model.get_attention)
    with TemporaryDirectory() as folder:
        timed(model.save, f"{folder}/model")
        timed(model_class.load, f"{folder}/model", adata, accelerator=run.accelerator)
        timed(model.to_hub_model, f"{folder}/hub")
    timed(model_class.prepare_query_anndata, query, model)
    timed(model_class.load_query_data, query, model, accelerator=run.accelerator)
    return timed.records


def tools(run: Run, case: Case) -> list[Record]:
    adata = _cells(int(case.condition))
    model_class = fits.model_class(case.method)
    model_class.setup_anndata(adata, batch_key="batch")
    model = model_class(adata, sets.n_types(adata))
    model.train(**run.training, snapshot_every=run.max_epochs or 10)
    adata.obs["cluster"], adata.obsm["X_scvi_graph"] = model.predict(), model.get_latent_representation()
    tool = Stopwatch("tl.")
    plot = Stopwatch("pl.", tool.records)

    tool(tl.evaluate, adata, label_key=sets.LABEL, use_rep="X_scvi_graph", batch_key="batch")
    markers = tool(tl.markers, adata)
    tool(tl.expressed_genes, adata)
    differences = tool(tl.differential_expression, adata, "cluster")
    gene_sets, pairs = _made_up_knowledge(adata, markers)
    tool(tl.read_gene_sets, gene_sets)
    tool(tl.annotate, adata, gene_sets)
    plot(pl.enrichment, tool(tl.enrich, markers, gene_sets, background=adata.var_names))
    tool(tl.gsea, differences, gene_sets)
    tool(tl.score_gene_sets, adata, gene_sets)
    tool(tl.tf_activity, differences, pairs.set_axis(["tf", "target"], axis=1))
    ranks = np.random.default_rng(0).random((1000, adata.n_vars)).argsort(axis=1)
    tool(tl.motif_enrichment, markers, pd.DataFrame(ranks, columns=adata.var_names).rename(index="motif_{}".format))
    plot(pl.modules, tool(tl.modules, markers, pairs.set_axis(["gene1", "gene2"], axis=1)))
    try:
        plot(pl.communication, tool(tl.communication, adata, resource=pairs.set_axis(["ligand", "receptor"], axis=1)))
    except ImportError:
        tool.records += [{"call": f"`{space}.communication` (not installed)", "time": np.nan} for space in ("tl", "pl")]
    adata.obs["pseudotime"] = tool(tl.pseudotime, adata, "0", use_rep="X_scvi_graph")
    plot(pl.trends, tool(tl.trends, adata, list(markers["gene"].unique()[:10])))
    adata.obs["sample"] = np.arange(adata.n_obs) % 8
    adata.obs["condition"] = adata.obs["sample"] % 2
    changes = tool(tl.compare_expression, adata)
    plot(pl.volcano, changes)
    plot(pl.changed_genes, changes)
    plot(pl.abundance, adata, table=tool(tl.compare_abundance, adata))

    summary = model.cluster_summary()
    plot(pl.layout, adata.obsm["X_scvi_graph"])
    plot(pl.embedding, adata)
    plot(pl.snapshots, model.snapshots)
    plot(pl.losses, model.history)
    plot(pl.cluster_tree, model.cluster_tree(), summary)
    plot(pl.cluster_levels, model.cluster_levels())
    plot(pl.stability, summary)
    plot(pl.agreement, adata, sets.LABEL)
    plot(pl.batch_composition, adata)
    for function in (pl.marker_dotplot, pl.marker_violin, pl.marker_heatmap):
        plot(function, adata, markers)
    return sorted(tool.records, key=lambda record: record["call"].startswith("`pl."))


def commands(run: Run, case: Case) -> list[Record]:
    return [
        {"call": f"`scvi-graph {arguments[0]}`", "time": processes.command_seconds(*arguments)}
        for arguments in _command_lines(run, case)
    ]


def _command_lines(run: Run, case: Case) -> Iterator[list[Any]]:
    training = processes.training_options(run, case)
    with TemporaryDirectory() as name:
        folder = Path(name)
        _cells(int(case.condition)).write_h5ad(folder / "cells.h5ad")
        _query(int(case.condition)).write_h5ad(folder / "query.h5ad")
        yield ["--help"]
        yield ["demo", "--out", folder / "demo", *training]
        yield ["run", folder / "cells.h5ad", "--batch-key", "batch", "--out", folder / "run", *training]
        yield ["map", folder / "run", folder / "query.h5ad", "--batch-key", "batch", "--out", folder / "map", "--quiet"]


@lru_cache(maxsize=1)
def _four_batches(n_cells: int) -> AnnData:
    return datasets.simulate(2 * n_cells, n_types=8, n_batches=4)


def _cells(n_cells: int) -> AnnData:
    both = _four_batches(n_cells)
    return both[both.obs["batch"].cat.codes < 2].copy()


def _query(n_cells: int) -> AnnData:
    both = _four_batches(n_cells)
    return both[both.obs["batch"].cat.codes >= 2].copy()


def _made_up_knowledge(adata: AnnData, markers: pd.DataFrame) -> tuple[dict[str, list[str]], pd.DataFrame]:
    """Give 200 random gene sets and one for each cluster, and all pairs of each cluster's leading markers."""
    leading = {f"markers_{group}": list(table["gene"][:20]) for group, table in markers.groupby("group", observed=True)}
    random = {f"random_{seed}": list(adata.var_names[sets.sample(adata.n_vars, 50, seed)]) for seed in range(200)}
    pairs = [(first, second) for genes in leading.values() for first in genes for second in genes if first != second]
    return leading | random, pd.DataFrame(pairs).drop_duplicates()


def report(caption: str, _: Run, rows: pd.DataFrame) -> str:
    rows = rows.assign(column=rows["method"] + ", " + rows["condition"].astype(int).map("{:,} cells".format))
    rows["call"] = rows["call"].replace({f"`{name}`": "the constructor" for name in MODELS})
    return markdown(spread(rows, ["call"], "column", ["time"]), caption)


_GRID: dict[str, Any] = {"conditions": sizes(3000, 300_000), "seeds": [0], "on_request": ()}
STUDIES = {
    "methods": Study(
        title="Seconds for each method",
        measure=methods,
        report=partial(
            report,
            "1,000 genes and two batches; the query is as many cells in two more batches. "
            f"{_N_DECODED_GENES} genes are decoded.",
        ),
        methods=MODELS,
        **_GRID,
    ),
    "tools": Study(
        title="Seconds for each tool and plot",
        measure=tools,
        report=partial(report, "Gene sets, networks and motif rankings are made up. Plots include their drawing."),
        methods=["SCMGCA"],
        **_GRID,
    ),
    "commands": Study(
        title="Seconds for each command",
        measure=commands,
        report=partial(report, "From start to exit. `demo` always has its own 700 cells."),
        methods=["SCMGCA"],
        **_GRID,
    ),
}
