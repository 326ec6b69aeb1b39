"""Harder and odder inputs."""

import anndata
import numpy as np

from benchmarks import fits, scores, sets
from benchmarks.study import MODELS, Case, Record, Run, Study, sizes
from benchmarks.tables import crossing, listing
from scvi_graph.datasets import simulate

_RARE_SHARE = 0.005
# Splatter's default depths and fold changes, as in the ZIGACL paper.
_SPLATTER = {"n_genes": 10_000, "n_types": 5, "depth": 60_000, "depth_spread": 0.2, "type_effect": 0.35}
_POPULATIONS = {"one sample": {}, "ten samples": {"n_batches": 10}, "depth gradient": {"depth_spread": 1.0}}
_PAPER_SILHOUETTES = {"0%": 0.762, "40%": 0.604, "80%": 0.317}


def dropout(run: Run, case: Case) -> Record:
    adata = sets.load(run, case.set)
    if not (share := _share(case)):
        return scores.score(adata.obs, fits.standard_fit(run, case))
    return scores.score(adata.obs, fits.fit(run, case, sets.with_dropout(adata, share, case.seed)))


def halved(run: Run, case: Case) -> Record:
    adata = sets.load(run, case.set)
    if case.condition == "nothing":
        return scores.score(adata.obs, fits.standard_fit(run, case))
    if case.condition == "cells":
        adata = adata[sets.sample(adata.n_obs, adata.n_obs // 2, case.seed)].copy()
    elif case.condition == "counts":
        adata = sets.halves(adata, case.seed)[0]
    else:
        types = np.array(sets.type_names(run, case.set))
        kept = types[sets.sample(len(types), (len(types) + 1) // 2, case.seed)]
        adata = adata[adata.obs[sets.LABEL].isin(kept)].copy()
    return scores.score(adata.obs, fits.fit(run, case, adata))


def simulation(run: Run, case: Case) -> Record:
    adata = simulate(min(run.cells or [5000]), seed=case.seed, **_SPLATTER)
    adata = sets.with_splatter_dropout(adata, _share(case), case.seed)
    found = scores.score(adata.obs, fits.fit(run, case, adata, sets.n_types(adata)), ["silhouette"])
    return found | {"ZIGACL_paper's_silhouette": _PAPER_SILHOUETTES[case.condition]}


def rare(run: Run, case: Case) -> Record:
    adata = sets.load(run, case.set)
    kept = np.array(adata.obs[sets.LABEL] != case.condition)
    members = np.flatnonzero(~kept)
    kept[members[sets.sample(len(members), round(kept.sum() * _RARE_SHARE / (1 - _RARE_SHARE)), case.seed)]] = True
    adata = adata[kept].copy()
    fit = fits.fit(run, case, adata)
    return scores.score(adata.obs, fit) | scores.type_score(adata.obs, fit, case.condition)


def one_population(run: Run, case: Case) -> list[Record]:
    records = []
    for name, options in _POPULATIONS.items():
        model = fits.train(run, case, simulate(int(case.condition), n_types=1, seed=case.seed, **options))
        records.append({"input": name} | {level: model.predict(level=level).nunique() for level in fits.LEVELS})
    return records


def copied(run: Run, case: Case) -> Record:
    adata = sets.load(run, case.set)
    doubled = anndata.concat([adata, adata], index_unique="-")
    once, twice = (len(np.unique(fit.labels)) for fit in (fits.standard_fit(run, case), fits.fit(run, case, doubled)))
    return {"once": once, "twice": twice}


def growth(run: Run, case: Case) -> Record | None:
    adata = sets.load(run, case.set)
    if int(case.condition) > adata.n_obs:
        return None
    adata = adata[sets.sample(adata.n_obs, int(case.condition), case.seed)].copy()
    return scores.score(adata.obs, fits.fit(run, case, adata))


def _share(case: Case) -> float:
    return int(case.condition.removesuffix("%")) / 100


STUDIES = {
    "dropout": Study(
        title="Non-zero counts removed",
        measure=dropout,
        report=crossing(["method"], "condition", ["ari"], "ARI on the single-batch sets, k unknown."),
        sets=sets.single_batch,
        conditions=[f"{percent}%" for percent in range(0, 51, 10)],
    ),
    "halved": Study(
        title="Half of the cells, counts or types",
        measure=halved,
        report=listing(["halved", "method"], ["ari", "f1", "found", "types"], "k unknown.", condition="halved"),
        sets=sets.all_sets,
        conditions=("nothing", "cells", "counts", "types"),
    ),
    "simulation": Study(
        title="Five simulated types under dropout",
        measure=simulation,
        report=listing(
            ["dropout", "method"],
            ["ari", "silhouette", "ZIGACL_paper's_silhouette"],
            "10,000 genes, k given. The silhouette is that of the clusters found, which self-training inflates. "
            "Dropout is the share of non-zero counts removed, weak genes first. The paper used Splatter, "
            "whose defaults this only imitates.",
            condition="dropout",
        ),
        conditions=list(_PAPER_SILHOUETTES),
    ),
    "rare": Study(
        title="One type thinned to 0.5% of the cells",
        measure=rare,
        report=listing(
            ["set", "type", "method"],
            ["type_F1", "own_cluster", "ari", "found"],
            f"k unknown. A type has its own cluster from an F1 of {scores.OWN_CLUSTER}, in this share of seeds.",
            condition="type",
        ),
        sets=["kang_ctrl_8donors"],
        conditions=("B cells", "NK cells"),
    ),
    "one-population": Study(
        title="One simulated population",
        measure=one_population,
        report=listing(
            ["input", "cells", "method"],
            fits.LEVELS,
            "Clusters at each level, k unknown.",
            condition="cells",
            **dict.fromkeys(fits.LEVELS, 1),
        ),
        methods=MODELS,
        conditions=sizes(500, 5000, 100_000),
    ),
    "copied": Study(
        title="Every cell copied",
        measure=copied,
        report=listing(["set", "method"], ["once", "twice"], "Clusters found, k unknown.", once=1, twice=1),
        sets=["baron_mouse", "pbmc3k_seurat", "zeisel_cortex"],
    ),
    "growth": Study(
        title="Clusters found as the cells grow",
        measure=growth,
        report=crossing(["set", "method"], "condition", ["found", "ari"], "Clusters found / ARI, by cells sampled."),
        sets=["kang_ctrl_8donors", "vangalen_aml"],
        conditions=sizes(1500, 3000, 6000, 12_000),
    ),
}
