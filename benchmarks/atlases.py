"""Simulated atlases of several shapes, each written once to a file."""

import runpy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse, special

from benchmarks.study import ATLAS, Run, written_once

_SHAPES: dict[str, dict[str, Any]] = {
    "broad": {"n_types": 80, "n_classes": 14, "depth": 3000},
    "deep": {"n_types": 60, "n_classes": 3, "depth": 6000, "n_markers": 12, "skew": 1.0},
    "shallow": {"n_types": 130, "n_classes": 8, "depth": 2500, "skew": 0.6},
}
#: Arguments of the `atlas` function in the `atlas.py` that lies beside the data folder.
_OUTSIDE_SHAPES: dict[str, dict[str, Any]] = {
    "outside-6": {"n_classes": 6, "depth": 2500},
    "outside-9": {"n_classes": 9, "depth": 5000},
    "outside-12": {"n_classes": 12, "depth": 3000},
    "outside-8": {},  # The simulator's defaults, which are only timed.
}
_N_CELLS = 30_000
_N_MODULES, _MODULE_SHARE = 60, 0.015
_AMBIENT_SHARE = 0.03
_CHUNK = 2000


def names(run: Run) -> list[str]:
    shapes = [*_SHAPES, *([*_OUTSIDE_SHAPES][:3] if run.outside_atlas else ())]
    return [f"{ATLAS}{shape}_{n_cells}" for n_cells in run.cells or [_N_CELLS] for shape in shapes]


def for_timing(run: Run) -> str:
    """Give the name of one shape, to which a number of cells is still to be added."""
    return f"{ATLAS}{'outside-8' if run.outside_atlas else 'broad'}"


def file(run: Run, name: str) -> Path:
    shape, n_cells = name.removeprefix(ATLAS).split("_")

    def write(path: Path) -> None:
        draw = simulate_atlas if shape in _SHAPES else runpy.run_path(str(run.data.parent / "atlas.py"))["atlas"]
        shapes = _SHAPES | _OUTSIDE_SHAPES
        draw(int(n_cells), seed=100 + list(shapes).index(shape), **shapes[shape]).write_h5ad(path)

    return written_once(run.out / f"{name}.h5ad", write)


def simulate_atlas(
    n_cells: int,
    n_types: int,
    n_classes: int,
    depth: float,
    n_genes: int = 5000,
    n_markers: int = 20,
    skew: float = 0.8,
    seed: int = 0,
) -> AnnData:
    """Draw counts of types that arose by random branching, so that classes differ in their number and depth of types.

    Each branch switches `n_markers` genes on and some off, and retunes two of the gene modules that all branches
    share. Sizes follow Zipf's law to the power `skew`. Types differ in depth, each class has a gradient of its own,
    genes differ in dispersion, and every cell has some ambient RNA.
    """
    rng = np.random.default_rng(seed)
    modules = rng.normal(0, 0.7, (_N_MODULES, n_genes)) * (rng.random((_N_MODULES, n_genes)) < _MODULE_SHARE)

    def branch(parent: np.ndarray, n_switched: int) -> np.ndarray:
        child = parent + rng.choice([-1, 1], 2) @ modules[rng.choice(_N_MODULES, 2, replace=False)]
        child[rng.choice(np.flatnonzero(parent > 0), n_switched // 4)] -= 3
        child[rng.choice(np.flatnonzero(parent < -1), n_switched)] = rng.normal(0.8, 0.7, n_switched)
        return child

    root = np.log(rng.gamma(0.4, 1 / 0.4, n_genes) + 1e-3)
    profiles, classes = [branch(root, 8 * n_markers) for _ in range(n_classes)], list(range(n_classes))
    while len(profiles) < n_types:
        place = rng.integers(len(profiles))
        profiles[place], sister = (branch(profiles[place], n_markers) for _ in range(2))
        profiles.append(sister)
        classes.append(classes[place])

    shares = (rng.permutation(n_types) + 3.0) ** -skew
    types = rng.choice(n_types, n_cells, p=shares / shares.sum())
    depths = depth * rng.lognormal(0, 0.25, n_types)[types] * rng.lognormal(0, 0.35, n_cells)
    logs, gradients = np.float32(profiles), np.float32(modules[rng.choice(_N_MODULES, n_classes)][classes])
    ambient, shapes = shares @ special.softmax(logs, axis=1) / shares.sum(), rng.uniform(2, 12, n_genes).astype("f")
    chunks = []
    for rows in np.array_split(np.arange(n_cells), 1 + n_cells // _CHUNK):
        positions = rng.uniform(-1, 1, (len(rows), 1)).astype("f")
        means = special.softmax(logs[types[rows]] + positions * gradients[types[rows]], axis=1)
        means *= rng.standard_gamma(shapes, means.shape, dtype="f") / shapes
        means = ((1 - _AMBIENT_SHARE) * means + _AMBIENT_SHARE * ambient) * depths[rows, None]
        chunks.append(sparse.csr_matrix(rng.poisson(means), dtype=np.float32))
    obs = pd.DataFrame({"cell_type": types, "cell_class": np.array(classes)[types]}).astype(str).astype("category")
    return AnnData(sparse.vstack(chunks, format="csr"), obs=obs.rename(index=str))
