"""Batch correction: how well it mixes, whether it goes too far, and what it costs."""

import warnings

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.neighbors import NearestNeighbors

from benchmarks import fits, peers, scores, sets
from benchmarks.study import MODELS, Case, Record, Run, Study
from benchmarks.tables import listing, markdown, means, spread
from scvi_graph.datasets import simulate

_SCIB_CELLS = 3000
_SCIB_SCORES = {"biology": "Bio conservation", "batch": "Batch correction", "total": "Total"}
_N_RANDOM_BATCHES = 4
_OWN_CLUSTER = f"k given. A type has its own cluster at an F1 of {scores.OWN_CLUSTER}; the column is the share of fits."


def scib(run: Run, case: Case) -> Record | None:
    from scib_metrics.benchmark import Benchmarker
    from scib_metrics.nearest_neighbors import NeighborsResults

    def exact_neighbors(points: np.ndarray, n_neighbors: int) -> NeighborsResults:
        distances, indices = NearestNeighbors().fit(points).kneighbors(points, n_neighbors)
        return NeighborsResults(indices=indices, distances=distances)

    if case.method == "scVI" and case.seed:
        return None
    obs = sets.annotations(run, case.set)
    path = run.out / "fits" / "peer" / f"{case.set}.uncorrected.npy"
    before = fits.cached_array(path, lambda: peers.scanpy_embedding(sets.load(run, case.set)))
    cells = AnnData(obs=obs.copy(), obsm={"before": before, "after": fits.standard_fit(run, case).latent})
    cells = cells[sets.sample(len(obs), _SCIB_CELLS, 0)].copy()
    with warnings.catch_warnings(action="ignore"):
        benchmarker = Benchmarker(
            cells, "batch", sets.LABEL, ["after"], pre_integrated_embedding_obsm_key="before", progress_bar=False
        )
        benchmarker.prepare(exact_neighbors)
        benchmarker.benchmark()
    found = benchmarker.get_results(min_max_scale=False).loc["after"]
    return {name: float(found[column]) for name, column in _SCIB_SCORES.items()}


def report_scib(_: Run, rows: pd.DataFrame) -> str:
    caption = f"scib-metrics' default scores, unscaled, on at most {_SCIB_CELLS:,} cells of each fit, k given."
    overall = markdown(means(rows, ["method"], list(_SCIB_SCORES)), f"{caption} scanpy includes Harmony.")
    return f"{overall}\n\n{markdown(spread(rows, ['set'], 'method', list(_SCIB_SCORES)), ' / '.join(_SCIB_SCORES))}"


def partial_types(run: Run, name: str) -> list[str]:
    """Give the types that some batch lacks."""
    obs = sets.annotations(run, name)
    counts = pd.crosstab(obs[sets.LABEL], obs["batch"])
    return list(counts.index[(counts == 0).any(axis=1)])


def partial(run: Run, case: Case) -> Record:
    return scores.type_score(sets.annotations(run, case.set), fits.standard_fit(run, case), case.condition)


def confined(run: Run, case: Case) -> Record:
    adata = sets.load(run, case.set)
    adata = adata[
        (adata.obs[sets.LABEL] != case.condition) | (adata.obs["batch"] == sets.home_batch(adata, case.condition))
    ]
    return scores.type_score(adata.obs, fits.fit(run, case, adata.copy(), sets.n_types(adata)), case.condition)


def report_confined(_: Run, rows: pd.DataFrame) -> str:
    overall = markdown(means(rows, ["set", "method"], ["type_F1", "own_cluster"]), _OWN_CLUSTER)
    each = spread(rows.rename(columns={"condition": "type"}), ["set", "type"], "method", ["type_F1"])
    return f"{overall}\n\n{markdown(each, 'F1 of each type.')}"


def random_batches(run: Run, case: Case) -> Record:
    adata = sets.load(run, case.set).copy()
    before = scores.score(adata.obs, fits.standard_fit(run, case))["ari"]
    # A stream of its own: the model draws from the plain seed.
    codes = np.random.default_rng([case.seed, 1]).integers(_N_RANDOM_BATCHES, size=adata.n_obs)
    adata.obs["batch"] = pd.Categorical(codes.astype(str))
    after = scores.score(adata.obs, fits.fit(run, case, adata, sets.n_types(adata)))["ari"]
    return {"no_batches": before, "random_batches": after, "change": after - before}


def cost(run: Run, case: Case) -> Record:
    adata = sets.load(run, case.set)
    fits.warm_up(run, case)
    without, corrected = (fits.fit(run, case, adata, setup={"batch_key": key}).seconds for key in (None, "batch"))
    return {"without": without, "with_batches": corrected, "ratio": corrected / without}


def many(run: Run, case: Case) -> Record:
    adata = simulate(min(run.cells or [20_000]), n_types=8, n_batches=200, seed=case.seed)
    fits.warm_up(run, case)
    fit = fits.fit(run, case, adata)
    return scores.score(adata.obs, fit) | {"seconds": fit.seconds, "cells": adata.n_obs}


STUDIES = {
    "scib": Study(
        title="scib-metrics",
        measure=scib,
        report=report_scib,
        sets=sets.multi_batch,
        methods=(*MODELS, "scanpy", "scVI"),
    ),
    "partial": Study(
        title="Cell lines that only some batches have",
        measure=partial,
        report=listing(["set", "type", "method"], ["type_F1", "own_cluster"], _OWN_CLUSTER, condition="type"),
        sets=["cellbench_celseq2_dropseq"],
        methods=(*MODELS, "scanpy", "scVI"),
        conditions=partial_types,
    ),
    "confined": Study(
        title="Each type taken out of all batches but the one that has most of it",
        measure=confined,
        report=report_confined,
        sets=["kang_ifnb_small", "panc8_small"],
        conditions=sets.type_names,
    ),
    "random": Study(
        title="Random batch labels",
        measure=random_batches,
        report=listing(
            ["method"],
            ["no_batches", "random_batches", "change"],
            f"ARI on the single-batch sets, k given, when cells are dealt to {_N_RANDOM_BATCHES} batches at random.",
        ),
        sets=sets.single_batch,
    ),
    "cost": Study(
        title="Time with and without batches",
        measure=cost,
        report=listing(
            ["set", "method"], ["without", "with_batches", "ratio"], "Seconds.", without=1, with_batches=1, ratio=2
        ),
        sets=sets.multi_batch,
        methods=MODELS,
        seeds=[0],
    ),
    "many": Study(
        title="200 simulated batches",
        measure=many,
        report=listing(["method"], ["cells", "ari", "mixing", "found", "types", "seconds"], "k unknown."),
        seeds=[0],
    ),
}
