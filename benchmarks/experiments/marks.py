"""Empty droplets, damaged cells and doublets: which are marked, what they do to the clusters, and what they cost."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.metrics import roc_auc_score

from benchmarks import faults, fits, internals, large, peers, plots, processes, scores, sets
from benchmarks.study import Case, Record, Run, Study, sizes
from benchmarks.tables import crossing, listing

_SETS = (
    *("baron_mouse", "kang_ifnb_small", "moffitt_merfish", "mouse_bladder_2100"),
    *("packer_worm_embryo_1805", "pbmc3k_seurat", "zeisel_cortex", "zheng_pbmc_facs"),
)
_DROPLETS_PER_CELL, _RAW_DROPLETS_PER_CELL, _DROPLET_DEPTH = 5, 50, 25
_DAMAGED_SHARE, _KEPT_BY_DAMAGE = 0.03, 0.1
_DOUBLET_SHARE = 0.08
_OURS = {"methods": ["SCMGCA"], "on_request": (), "seeds": [0]}


def filtered(run: Run, case: Case) -> Record:
    adata = sets.load(run, case.set)
    marks = internals.marks(adata)
    by_type = pd.Series(marks.is_marked).groupby(np.asarray(adata.obs[sets.LABEL])).mean()
    shares = {name.removeprefix("is_"): is_marked.mean() for name, is_marked in marks.flags.items()}
    return shares | {"most_marked_type": by_type.idxmax(), "of_that_type": by_type.max()}


def droplets(run: Run, case: Case) -> Record | None:
    cells = sets.load(run, case.set)
    depths = faults.depths(cells)
    depth = _DROPLET_DEPTH if case.condition == "depth 25" else np.median(depths) / 5
    if case.condition != "depth 25" and depth <= _DROPLET_DEPTH:
        return None
    adata = faults.with_droplets(cells, _DROPLETS_PER_CELL, depth, case.seed)
    is_added, is_empty = adata.obs[faults.ADDED].to_numpy(), internals.marks(adata).is_empty
    by_threshold = np.mean(faults.depths(adata)[is_added] < np.quantile(depths, 0.01))
    found = {"flagged": is_empty[is_added].mean(), "cells_kept": 1 - is_empty[~is_added].mean()}
    return found | {"depth": depth, "flagged_by_a_threshold": by_threshold}


def damage(run: Run, case: Case) -> Record | None:
    cells = sets.load(run, case.set)
    is_spared = faults.mitochondrial(cells) & (case.condition == "cytoplasm")
    if case.condition == "cytoplasm" and not is_spared.any():
        return None
    adata = faults.with_damage(cells, _DAMAGED_SHARE, np.where(is_spared, 1, _KEPT_BY_DAMAGE), case.seed)
    is_added, marks = adata.obs[faults.ADDED].to_numpy(), internals.marks(adata)
    is_marked = marks.is_empty | marks.is_low_quality
    return {"flagged": is_marked[is_added].mean(), "others_flagged": is_marked[~is_added].mean()}


def doublets(run: Run, case: Case) -> Record:
    adata = faults.with_doublets(sets.load(run, case.set), _DOUBLET_SHARE, case.seed)
    is_added, is_mixed = adata.obs[[faults.ADDED, "is_mixed"]].to_numpy().T
    if case.method == "Scrublet":
        score, is_doublet = peers.scrublet(adata, sets.batch_key(adata.obs), case.seed)
    else:
        marks = internals.marks(adata)
        score, is_doublet = marks.doublet_score, marks.is_doublet
    found = {"flagged": is_doublet[is_mixed].mean(), "others_flagged": is_doublet[~is_added].mean()}
    return {"auroc": roc_auc_score(is_added, score)} | found


def clusters(run: Run, case: Case) -> Record:
    adata = _with_fault(sets.load(run, case.set), case)
    summary = fits.train(run, case, adata).cell_summary()
    is_added, labels = adata.obs[faults.ADDED].to_numpy(), summary["cluster"].cat.codes.to_numpy()
    is_kept = ~summary[["is_empty", "is_low_quality", "is_doublet"]].any(axis=1).to_numpy()
    added_share = pd.Series(is_added[is_kept]).groupby(labels[is_kept]).mean()
    found = {"clusters_of_added": (added_share > 0.5).sum(), "highest_added_share": added_share.max()}
    return scores.label_scores(adata.obs[~is_added], labels[~is_added]) | found


def raw(run: Run, case: Case) -> Record:
    n_cells = int(case.condition)
    path = large.raw_file(run, case.set, n_cells, _RAW_DROPLETS_PER_CELL, _DROPLET_DEPTH)
    with TemporaryDirectory(dir=run.out) as folder, processes.timed() as costs:
        if case.method == "scanpy":
            processes.in_fresh_process(peers.standard_recipe, path, Path(folder), case.seed)
        else:
            processes.command_seconds("run", path, "--out", folder, *processes.training_options(run, case))
    return costs


def _with_fault(adata: AnnData, case: Case) -> AnnData:
    if case.condition == "doublets":
        return faults.with_doublets(adata, _DOUBLET_SHARE, case.seed)
    if case.condition == "droplets":
        return faults.with_droplets(adata, _DROPLETS_PER_CELL, _DROPLET_DEPTH, case.seed)
    return AnnData(adata.X, adata.obs.assign(**{faults.ADDED: False}), adata.var)


STUDIES = {
    "filtered": Study(
        title="Marks among cells that their authors had filtered",
        measure=filtered,
        report=listing(
            ["set", "most_marked_type"],
            ["empty", "low_quality", "doublet", "of_that_type"],
            "Shares of the cells. Most authors did not remove doublets.",
        ),
        sets=sets.all_sets,
        **_OURS,
    ),
    "droplets": Study(
        title="Five empty droplets for each cell",
        measure=droplets,
        report=listing(
            ["condition", "set"],
            ["depth", "flagged", "cells_kept", "flagged_by_a_threshold"],
            "Droplets are drawn from each batch's summed counts, at log-normal depths around 25 or around a fifth of "
            "the median cell's. The threshold on counts is the one that keeps 99% of the cells.",
            depth=0,
        ),
        sets=_SETS,
        conditions=("depth 25", "deep"),
        **_OURS,
    ),
    "damage": Study(
        title="Cells that lost nine tenths of their RNA",
        measure=damage,
        report=listing(
            ["lost", "set"],
            ["flagged", "others_flagged"],
            f"{_DAMAGED_SHARE:.0%} of the cells are thinned, in all genes or in all but the mitochondrial ones. "
            "Flagged is empty or of low quality.",
            condition="lost",
        ),
        sets=_SETS,
        conditions=("everything", "cytoplasm"),
        **_OURS,
    ),
    "doublets": Study(
        title="Summed pairs of real cells",
        measure=doublets,
        plot=lambda rows: plots.dots(rows, {"auroc": "AUROC", "flagged": "share marked of the pairs of two types"}),
        report=crossing(
            ["set"],
            "method",
            ["auroc", "flagged", "others_flagged"],
            f"{_DOUBLET_SHARE:.0%} of the barcodes are pairs. AUROC of all pairs / share flagged of the pairs of two "
            "types / share flagged of the other barcodes, which include the set's own doublets.",
        ),
        sets=_SETS,
        **_OURS | {"methods": ["SCMGCA", "Scrublet"]},
    ),
    "clusters": Study(
        title="The clusters with droplets or doublets added",
        measure=clusters,
        report=listing(
            ["set", "added"],
            ["f1", "ari", "found", "clusters_of_added", "highest_added_share"],
            "Scores are of the real cells, marked or not. A cluster is of added barcodes if most of its unmarked "
            "members are.",
            condition="added",
            clusters_of_added=1,
        ),
        sets=["baron_mouse", "pbmc3k_seurat", "zeisel_cortex"],
        conditions=("nothing", "droplets", "doublets"),
        **_OURS,
    ),
    "raw": Study(
        title="From a raw matrix to a report",
        measure=raw,
        report=listing(
            ["cells", "method"],
            ["seconds", "CPU_seconds"],
            f"Real cells among {_RAW_DROPLETS_PER_CELL} times as many droplets, from a process's start to its exit. "
            "scanpy filters, runs Scrublet, Leiden and UMAP, finds markers and writes its results.",
            condition="cells",
            CPU_seconds=1,
        ),
        sets=["vangalen_aml"],
        conditions=sizes(10_000),
        **_OURS | {"methods": ["SCMGCA", "scanpy"]},
    ),
}
