"""Up to five million cells: time, memory and quality, each fit in a fresh process."""

import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata
import numpy as np
import pandas as pd
import torch

from benchmarks import atlases, fits, internals, large, plots, processes, scores, sets
from benchmarks.study import MODELS, Case, Record, Run, Study, sizes
from benchmarks.tables import listing, markdown, means
from scvi_graph.utils.neighbors import closest, nearest_neighbors

_REAL = ["kang_ctrl_8donors"]
_SIZES = sizes(13_000, 130_000, 1_300_000)
_MEMORY_CAP = 8 * 10**9
_N_QUERIES = 2000
_COSTS = ["seconds", "peak_gb", "threads"]
_FRESH = (
    "k unknown. Seconds run from counts in memory to labels, after a small fit that does the imports. "
    "The peak is the resident size of the process, counts and libraries included."
)


def measure(run: Run, case: Case) -> Record:
    return _fit_file(run, case, large.cells_file(run, case.set, int(case.condition)))


def atlas(run: Run, case: Case) -> Record:
    return _fit_file(run, case, atlases.file(run, f"{case.set}_{case.condition}"))


def streamed(run: Run, case: Case) -> Record:
    path = large.streamed_file(run, int(case.condition))
    found = _fit_file(run, case, path, _MEMORY_CAP) | {"file_GB": path.stat().st_size / 1e9}
    return found | {"seconds_per_million": found["seconds"] * 1e6 / int(case.condition)}


def command(run: Run, case: Case) -> Record:
    path = large.cells_file(run, case.set, int(case.condition))
    fit = processes.fit_file(run, case, path)[0].seconds
    with TemporaryDirectory(dir=run.out) as folder:
        seconds = processes.command_seconds("run", path, "--out", folder, *processes.training_options(run, case))
    return {"seconds": seconds, "seconds_of_the_fit": fit, "ratio": seconds / fit}


def report(_: Run, rows: pd.DataFrame) -> str:
    peer = rows[rows["method"] == "scanpy"].groupby("condition")[["seconds", "peak_gb"]].mean()
    rows = rows.assign(
        cells=rows["condition"],
        times_faster_than_scanpy=rows["condition"].map(peer["seconds"]) / rows["seconds"],
        share_of_its_memory=rows["peak_gb"] / rows["condition"].map(peer["peak_gb"]),
    )
    values = ["ari", "f1", "type_F1", "found", "types", *_COSTS, "times_faster_than_scanpy", "share_of_its_memory"]
    caption = f"{_FRESH} The type F1 is that of the rarest type."
    return markdown(
        means(rows, ["cells", "method"], values), caption, times_faster_than_scanpy=1, share_of_its_memory=2
    )


def recall(run: Run, case: Case) -> Record:
    adata = anndata.read_h5ad(large.cells_file(run, case.set, int(case.condition)), backed="r")
    model = fits.train(replace(run, max_epochs=1), case, adata)
    points, n_neighbors = internals.graph_points(model), model.settings.n_neighbors
    start = time.perf_counter()
    found = nearest_neighbors(points, n_neighbors, model.module.device)[1]
    seconds = time.perf_counter() - start
    rows = sets.sample(len(points), _N_QUERIES, case.seed)
    exact = closest(points, points[rows], n_neighbors)[1][:, 1:]
    return {"recall": np.mean((exact[:, :, None] == found[rows, None, :]).any(axis=2)), "seconds": seconds}


def _fit_file(run: Run, case: Case, path: Path, cap: int | None = None) -> Record:
    fit, peak = processes.fit_file(run, case, path, cap)
    obs = sets.read_obs(path)
    found = scores.score(obs, fit) | {"seconds": fit.seconds, "peak_gb": peak, "threads": torch.get_num_threads()}
    return found | scores.type_score(obs, fit, obs[sets.LABEL].value_counts().idxmin())


STUDIES = {
    "atlas": Study(
        title="A simulated atlas",
        measure=atlas,
        report=report,
        plot=plots.costs,
        sets=lambda run: [atlases.for_timing(run)],
        on_request=(),
        conditions=sizes(100_000, 300_000),
        seeds=[0],
    ),
    "drawn": Study(
        title="Cells drawn around a real set",
        measure=measure,
        report=report,
        plot=plots.costs,
        sets=_REAL,
        on_request=(),
        conditions=_SIZES,
        seeds=[0],
    ),
    "simulated": Study(
        title="Eight simulated types, one of them 0.1% of the cells",
        measure=measure,
        report=report,
        on_request=(),
        conditions=_SIZES,
        seeds=[0],
    ),
    "recall": Study(
        title="Recall of the approximate neighbours",
        measure=recall,
        report=listing(
            ["cells"],
            ["recall", "seconds"],
            f"Share of the exact neighbours of {_N_QUERIES:,} drawn cells that are found, the cell itself left out.",
            condition="cells",
        ),
        sets=_REAL,
        methods=["SCMGCA"],
        on_request=(),
        conditions=sizes(130_000, 1_300_000),
        seeds=[0],
    ),
    "streamed": Study(
        title="A file that stays on disk",
        measure=streamed,
        report=listing(
            ["cells", "method"],
            ["file_GB", "ari", "found", *_COSTS, "seconds_per_million"],
            f"6,000 genes, of which a cell has about 500. The process's private memory is capped at "
            f"{_MEMORY_CAP / 1e9:.0f} GB (`RLIMIT_DATA`). Seconds include reading the file.",
            condition="cells",
            file_GB=1,
            seconds_per_million=0,
        ),
        methods=MODELS,
        on_request=(),
        conditions=sizes(1_000_000, 5_000_000),
        seeds=[0],
    ),
    "command": Study(
        title="The whole command against the fit alone",
        measure=command,
        report=listing(
            ["cells", "method"],
            ["seconds", "seconds_of_the_fit", "ratio"],
            "`scvi-graph run` from start to exit, with its report.",
            condition="cells",
            seconds_of_the_fit=1,
            ratio=2,
        ),
        sets=_REAL,
        methods=["SCMGCA"],
        on_request=(),
        conditions=sizes(1_300_000),
        seeds=[0],
    ),
}
