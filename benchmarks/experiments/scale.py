"""Up to 1.3 million cells: time, memory and quality, each fit in a fresh process."""

import time
from pathlib import Path

import anndata
import numpy as np
import torch

from benchmarks import internals, large, processes, scores, sets
from benchmarks.study import MODELS, Case, Record, Run, Study, sizes
from benchmarks.tables import listing
from scvi_graph.utils._faiss import faiss
from scvi_graph.utils.neighbors import nearest_neighbors

_REAL = ["kang_ctrl_8donors"]
_SIZES = sizes(13_000, 130_000, 1_300_000)
_MEMORY_CAP = 4 * 10**9
_N_QUERIES = 2000
_COSTS = ["seconds", "peak_gb", "threads"]
_FRESH = (
    "k unknown. Seconds run from counts in memory to labels, and include what is compiled on first use. "
    "The peak is the resident size of the process, counts and libraries included."
)


def measure(run: Run, case: Case) -> Record:
    return _fit_file(run, case, large.cells_file(run, case.set, int(case.condition)))


def backed(run: Run, case: Case) -> Record:
    path = large.wide_file(run, int(case.condition))
    return _fit_file(run, case, path, _MEMORY_CAP) | {"file_GB": path.stat().st_size / 1e9, "cap_GB": _MEMORY_CAP / 1e9}


def recall(run: Run, case: Case) -> Record:
    adata = anndata.read_h5ad(large.cells_file(run, case.set, int(case.condition)), backed="r")
    model, embedded = internals.preprocessed(run, case, adata)
    points, n_neighbors = embedded.graph.points, model.settings.n_neighbors
    start = time.perf_counter()
    found = nearest_neighbors(points, n_neighbors, model.module.device)[1]
    seconds = time.perf_counter() - start
    rows = sets.sample(len(points), _N_QUERIES, case.seed)
    exact = faiss.knn(points[rows], points, n_neighbors)[1][:, 1:]
    return {"recall": np.mean((exact[:, :, None] == found[rows, None, :]).any(axis=2)), "seconds": seconds}


def _fit_file(run: Run, case: Case, path: Path, cap: int | None = None) -> Record:
    fit, peak = processes.fit_file(run, case, path, cap)
    obs = sets.read_obs(path)
    found = scores.score(obs, fit) | {"seconds": fit.seconds, "peak_gb": peak, "threads": torch.get_num_threads()}
    return found | scores.type_score(obs, fit, obs[sets.LABEL].value_counts().idxmin())


STUDIES = {
    "drawn": Study(
        title="Cells drawn around a real set",
        measure=measure,
        report=listing(["cells", "method"], ["ari", "f1", "found", *_COSTS], _FRESH, condition="cells"),
        sets=_REAL,
        on_request=(),
        conditions=_SIZES,
        seeds=[0],
    ),
    "simulated": Study(
        title="Eight simulated types, one of them 0.1% of the cells",
        measure=measure,
        report=listing(
            ["cells", "method"],
            ["ari", "type_F1", "found", *_COSTS],
            f"{_FRESH} The type F1 is that of the rare type.",
            condition="cells",
        ),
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
    "backed": Study(
        title="A backed file of 20,000 genes under a memory cap",
        measure=backed,
        report=listing(
            ["cells", "method"],
            ["file_GB", "cap_GB", "ari", "found", *_COSTS],
            "The cap is on the process's private memory (`RLIMIT_DATA`). Seconds include reading the file.",
            condition="cells",
            file_GB=1,
            cap_GB=1,
        ),
        methods=MODELS,
        on_request=(),
        conditions=sizes(130_000),
        seeds=[0],
    ),
}
