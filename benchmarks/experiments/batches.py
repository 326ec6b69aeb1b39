"""Batch correction: how well it mixes, whether it goes too far, and what it costs."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.neighbors import NearestNeighbors

from benchmarks import designs, fits, peers, plots, scores, sets
from benchmarks.study import MODELS, PAPERS, Case, Record, Run, Study, sizes
from benchmarks.tables import listing, markdown, means, spread
from scvi_graph.datasets import simulate

_SCIB_CELLS = 3000
_SCIB_SCORES = {"biology": "Bio conservation", "batch": "Batch correction", "total": "Total"}
_N_RANDOM_BATCHES = 4
_CASES = {
    "zheng_pbmc_facs": {
        "sorted-B-and-NK": partial(designs.sorted_samples, types=["CD19+ B", "CD56+ NK"]),
        "ten-sorted-samples": designs.sorted_samples,
    },
    "cellbench_celseq2_dropseq": {
        "own-tumours": partial(designs.own_tumours, by_plate=False),
        "own-tumours-by-plate": partial(designs.own_tumours, by_plate=True),
    },
    "pbmc3k_seurat": {"two-protocols": designs.two_protocols},
}
_PERCENTS_SHARED = (100, 67, 33, 0)
_N_LARGE, _N_SMALL, _SMALL_SIZE, _N_ASKED = 4, 300, 60, 500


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
    caption = f"scib-metrics' default scores, unscaled, on at most {_SCIB_CELLS:,} cells of each fit, k unknown."
    overall = markdown(means(rows, ["method"], list(_SCIB_SCORES)), f"{caption} scanpy includes Harmony.")
    return f"{overall}\n\n{markdown(spread(rows, ['set'], 'method', list(_SCIB_SCORES)), ' / '.join(_SCIB_SCORES))}"


def hard_case(run: Run, case: Case) -> Record:
    adata = _CASES[case.set][case.condition](run)
    fit, rows = fits.fit(run, case, adata), adata.obs[sets.LABEL].notna().to_numpy()
    found = scores.score(adata.obs[rows], fits.Fit(fit.latent[rows], fit.labels[rows]))
    if len(shared := fit.labels[np.asarray(adata.obs[sets.LABEL] == designs.SHARED_LINE)]):
        found["shared_line_in_one_cluster"] = np.bincount(shared).max() / len(shared)
    return found


def uneven_conditions(_: Run, name: str) -> list[str]:
    effects = ["real"] if name in designs.REAL_EFFECTS else designs.PLANTED_EFFECTS
    return [f"{effect}-{percent}" for effect in effects for percent in _PERCENTS_SHARED]


def uneven(run: Run, case: Case) -> Record:
    effect, percent = case.condition.split("-")
    adata = designs.uneven(run, case.set, effect, int(percent) / 100, case.seed)
    return scores.score(adata.obs, fits.fit(run, case, adata)) | {"effect": effect, "types_shared": f"{percent}%"}


def report_uneven(_: Run, rows: pd.DataFrame) -> str:
    caption = (
        "Purity / mixing / clusters found, k unknown. Two batches have a share of the types in common, and each other "
        "type is in one of them alone. Weak and strong effects are planted by thinning counts, with log fold changes "
        f"of standard deviation {' and '.join(map(str, designs.PLANTED_EFFECTS.values()))}; real ones are interferon "
        "and a change of protocol. scanpy includes Harmony."
    )
    return markdown(spread(rows, ["effect", "types_shared"], "method", ["purity", "mixing", "found"]), caption)


def gradient(run: Run, case: Case) -> Record:
    rng = np.random.default_rng([case.seed, 1])
    adata = simulate(min(run.cells or [5000]), depth=3000, seed=case.seed)
    positions, changes = rng.random(adata.n_obs), rng.normal(0, 3, adata.n_vars) * (rng.random(adata.n_vars) < 0.3)
    adata = sets.with_effect(adata, positions, changes, case.seed)
    adata.obs["gradient"] = positions
    keys = ["gradient"] if case.condition == "given" else None
    fit = fits.fit(run, case, adata, setup={"continuous_covariate_keys": keys})
    neighbors = NearestNeighbors(n_neighbors=scores.N_NEIGHBORS).fit(fit.latent).kneighbors(return_distance=False)
    left = np.corrcoef(positions, positions[neighbors].mean(axis=1))[0, 1]
    return scores.score(adata.obs, fit) | {"gradient_left": left}


def small(run: Run, case: Case) -> Record:
    """Cut small batches off large ones, whose effect they therefore have."""
    adata = simulate(int(case.condition), n_types=8, n_batches=_N_LARGE, seed=case.seed)
    sources, types = (adata.obs[key].cat.codes.to_numpy().astype(int) for key in ("batch", sets.LABEL))
    ranks = pd.Series(sources).groupby(sources).cumcount().to_numpy()
    is_small = ranks < min(_N_SMALL * _SMALL_SIZE, adata.n_obs // 10) // _N_LARGE
    adata.obs["batch"] = pd.Categorical(sources + _N_LARGE * is_small * (1 + ranks // _SMALL_SIZE))
    fit = fits.fit(run, case, adata)

    def mixing(is_asked: np.ndarray) -> float:
        shares = []
        for rows in pd.Series(types).groupby(types).indices.values():
            asked = rows[is_asked[rows]][:_N_ASKED]
            search = NearestNeighbors(algorithm="brute").fit(fit.latent[rows])
            neighbors = rows[search.kneighbors(fit.latent[asked], scores.N_NEIGHBORS + 1)[1][:, 1:]]
            shares.append(np.mean(sources[neighbors] != sources[asked, None]) / (1 - 1 / _N_LARGE))
        return np.minimum(shares, 1).mean()

    found = {"mixing_of_small": mixing(is_small), "mixing_of_large": mixing(~is_small), "seconds": fit.seconds}
    return scores.label_scores(adata.obs, fit.labels) | found | {"batches": adata.obs["batch"].nunique()}


def random_batches(run: Run, case: Case) -> Record:
    adata = sets.load(run, case.set).copy()
    before = scores.score(adata.obs, fits.standard_fit(run, case))["ari"]
    # A stream of its own: the model draws from the plain seed.
    codes = np.random.default_rng([case.seed, 1]).integers(_N_RANDOM_BATCHES, size=adata.n_obs)
    adata.obs["batch"] = pd.Categorical(codes.astype(str))
    after = scores.score(adata.obs, fits.fit(run, case, adata))["ari"]
    return {"no_batches": before, "random_batches": after, "change": after - before}


def many(run: Run, case: Case) -> list[Record]:
    """Fit the same cells as 5 batches, and with each of those dealt into a hundred."""
    adata = simulate(int(case.condition), n_types=8, n_batches=5, seed=case.seed)
    sources = adata.obs["batch"].cat.codes.astype(int)
    adata.obs["dealt"] = pd.Categorical(100 * sources + sources.groupby(sources).cumcount() % 100)
    fits.warm_up(run, case)
    found = {key: fits.fit(run, case, adata, setup={"batch_key": key}) for key in ("batch", "dealt")}
    return [
        scores.score(adata.obs, fit)
        | {
            "batches": str(adata.obs[key].nunique()),
            "seconds": fit.seconds,
            "ratio": fit.seconds / found["batch"].seconds,
        }
        for key, fit in found.items()
    ]


STUDIES = {
    "cases": Study(
        title="Designs that invite too much or too little correction",
        measure=hard_case,
        report=listing(
            ["design", "method"],
            ["purity", "mixing", "found", "types", "shared_line_in_one_cluster"],
            "k unknown. scanpy includes Harmony. Sorted samples are scored on coarse types, and protocols on lineages.",
            condition="design",
        ),
        sets=list(_CASES),
        on_request=("scVI",),
        conditions=lambda _, name: list(_CASES[name]),
    ),
    "uneven": Study(
        title="Batches of uneven composition",
        measure=uneven,
        report=report_uneven,
        plot=plots.purity_and_mixing,
        sets=["baron_mouse", "pbmc3k_seurat", *designs.REAL_EFFECTS],
        on_request=("scVI",),
        conditions=uneven_conditions,
    ),
    "gradient": Study(
        title="A planted gradient as a continuous covariate",
        measure=gradient,
        report=listing(
            ["covariate", "method"],
            ["ari", "found", "types", "gradient_left"],
            "Simulated types, k unknown. What is left is the correlation between a cell's place on the gradient and "
            "that of its neighbours in the embedding.",
            condition="covariate",
        ),
        methods=MODELS,
        conditions=("given", "withheld"),
    ),
    "scib": Study(
        title="scib-metrics",
        measure=scib,
        report=report_scib,
        sets=sets.multi_batch,
        on_request=(*PAPERS, "scVI"),
    ),
    "random": Study(
        title="Random batch labels",
        measure=random_batches,
        report=listing(
            ["method"],
            ["no_batches", "random_batches", "change"],
            f"ARI on the single-batch sets, k unknown, when cells are dealt to {_N_RANDOM_BATCHES} batches at random.",
        ),
        sets=sets.single_batch,
    ),
    "small": Study(
        title="Small batches among many cells",
        measure=small,
        report=listing(
            ["cells", "method"],
            ["batches", "mixing_of_small", "mixing_of_large", "ari", "found", "types", "seconds"],
            f"Batches of {_SMALL_SIZE} cells are cut off {_N_LARGE} large simulated ones. Mixing counts the neighbours "
            "that stem from another of the large ones.",
            condition="cells",
            batches=0,
        ),
        methods=MODELS,
        conditions=sizes(1_000_000),
        seeds=[0],
    ),
    "many": Study(
        title="500 batches against 5",
        measure=many,
        report=listing(
            ["cells", "method", "batches"],
            ["seconds", "ratio", "ari", "mixing", "found", "types"],
            "The same simulated cells, k unknown. Mixing is that of the 5 batches.",
            condition="cells",
            ratio=2,
        ),
        methods=MODELS,
        conditions=sizes(50_000),
        seeds=[0],
    ),
}
