"""Time from raw counts in memory to labels on real sets, beside scVI's time to its embedding."""

import time
from tempfile import TemporaryDirectory

import pandas as pd
import torch

from benchmarks import fits, peers, processes, sets
from benchmarks.study import MODELS, Case, Record, Run, Study
from benchmarks.tables import markdown, means

_COMMAND = "command"


def measure(run: Run, case: Case) -> Record | None:
    adata = sets.load(run, case.set)
    batch_key = sets.batch_key(adata.obs)
    if case.method == _COMMAND:
        options = processes.training_options(run, case._replace(method="SCMGCA"))
        options += ["--batch-key", batch_key] if batch_key else []
        with TemporaryDirectory() as folder:
            seconds = processes.command_seconds("run", run.data / f"{case.set}.h5ad", "--out", folder, *options)
    elif case.method == "scVI":
        fits.warm_up(run, case)
        start = time.perf_counter()
        latent = peers.scvi_model(adata, batch_key, **run.training).get_latent_representation()
        seconds = time.perf_counter() - start
        fits.cached_array(fits.scvi_path(run, case.set), lambda: latent)
    else:
        fits.warm_up(run, case)
        seconds = fits.fit(run, case, adata).seconds
    return {"seconds": seconds, "cells": adata.n_obs, "threads": torch.get_num_threads()}


def report(_: Run, rows: pd.DataFrame) -> str:
    scvi = rows[rows["method"] == "scVI"].groupby("set")
    rows = rows.assign(times_faster_than_scVI=rows["set"].map(scvi["seconds"].mean()) / rows["seconds"])
    scvi_run = rows["set"].map(scvi["run"].first())
    is_apart = (scvi_run.notna() & (scvi_run != rows["run"])).groupby([rows["set"], rows["method"]]).transform("any")
    rows["method"] = rows["method"].replace(_COMMAND, "`scvi-graph run`") + is_apart.map({True: " †", False: ""})
    caption = (
        "Default settings, k unknown, after a small fit that does the imports. `scvi-graph run` is the whole command "
        "with SCMGCA: start-up, reading, markers and report."
    )
    caption += " † Not timed in the same run as scVI." * bool(is_apart.any())
    table = means(
        rows.sort_values("cells", kind="stable"),
        ["set", "method"],
        ["cells", "seconds", "times_faster_than_scVI", "threads"],
    )
    return markdown(table, caption, times_faster_than_scVI=1)


STUDIES = {
    "real": Study(
        title="Speed on real sets",
        measure=measure,
        report=report,
        sets=["pbmc3k_seurat", "pbmc_10x_4271_top2000", "young_kidney_top2000", "kang_ctrl_8donors", "vangalen_aml"],
        methods=(*MODELS, _COMMAND, "scanpy", "scVI"),
        seeds=[0],
    )
}
