"""The labelled sets of a data folder, and ways to make them harder."""

from functools import cache, lru_cache
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from benchmarks import atlases
from benchmarks.study import ATLAS, Run

LABEL, CLASS_LABEL = "cell_type", "cell_class"
PANELS = ("single-batch", "multi-batch", "many", "further", "atlases", "outside-atlases")
#: No default was tuned on these. They are not even read unless they are asked for.
HELD_OUT = ("han_gut", "scala_patchseq", "hao_pbmc_small", "marques_oligo")
_NAMED_PANELS = {
    "many": ("eng_seqfish_cortex", "han_gut", "macosko_amacrine", "moffitt_merfish", "scala_patchseq", "zeisel_cortex"),
    "further": (
        "bassez_leukocytes",
        "hao_pbmc_small",
        "marques_oligo",
        "onek1k_40_donors",
        "stoeckius_cbmc",
        "wang_starmap",
    ),
}
_TRAJECTORIES = {"paul15_myeloid"}  # Their labels cut a continuum.


def load(run: Run, name: str) -> AnnData:
    """Read a set. It is shared between cases, so change only a copy."""
    return _read(_file(run, name))


def annotations(run: Run, name: str) -> pd.DataFrame:
    """Read a set's `obs` alone."""
    return read_obs(_file(run, name))


def batch_key(obs: pd.DataFrame) -> str | None:
    return "batch" if "batch" in obs and obs["batch"].nunique() > 1 else None


def panel(run: Run, name: str) -> str:
    if name.startswith(ATLAS):
        return "outside-atlases" if "outside" in name else "atlases"
    named = next((panel for panel, names in _NAMED_PANELS.items() if name in names), None)
    return named or ("multi-batch" if batch_key(annotations(run, name)) else "single-batch")


def of_panel(run: Run, wanted: str) -> list[str]:
    return [name for name in all_sets(run) + atlases.names(run) if panel(run, name) == wanted]


def all_sets(run: Run) -> list[str]:
    left_out = _TRAJECTORIES.union(() if run.held_out else HELD_OUT)
    return [file.stem for file in sorted(run.data.glob("*.h5ad")) if file.stem not in left_out]


def single_batch(run: Run) -> list[str]:
    return of_panel(run, "single-batch")


def multi_batch(run: Run) -> list[str]:
    return of_panel(run, "multi-batch")


def type_names(run: Run, name: str) -> list[str]:
    return sorted(annotations(run, name)[LABEL].unique())


def n_types(adata: AnnData) -> int:
    return adata.obs[LABEL].nunique()


def home_batch(adata: AnnData, cell_type: str) -> str:
    """Give the batch with the most cells of a type."""
    return adata.obs["batch"][adata.obs[LABEL] == cell_type].value_counts().idxmax()


def sample(n_rows: int, n_kept: int, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).permutation(n_rows)[:n_kept])


def with_dropout(adata: AnnData, share: float, seed: int) -> AnnData:
    """Set a random share of the non-zero counts to zero."""
    values = sparse.csr_matrix(adata.X).data
    return _with_counts(adata, values * (np.random.default_rng(seed).random(len(values)) >= share))


def with_splatter_dropout(adata: AnnData, share: float, seed: int) -> AnnData:
    """Remove a share of the non-zero counts as Splatter does: with odds inverse to a count's expected value."""
    counts = sparse.csr_matrix(adata.X)
    depths, gene_totals = (np.asarray(counts.sum(axis=axis)).ravel() for axis in (1, 0))
    expected = np.repeat(depths, np.diff(counts.indptr)) * gene_totals[counts.indices]
    chance = np.random.default_rng(seed).random(counts.nnz, dtype=np.float32)
    resilience = expected * chance / (1 - chance)
    return _with_counts(adata, counts.data * (resilience >= np.quantile(resilience, share)))


def halves(adata: AnnData, seed: int) -> tuple[AnnData, AnnData]:
    """Deal each molecule to one of two copies."""
    values = np.rint(sparse.csr_matrix(adata.X).data).astype(np.int64)
    first = np.random.default_rng(seed).binomial(values, 0.5)
    return _with_counts(adata, first), _with_counts(adata, values - first)


def with_effect(adata: AnnData, positions: np.ndarray, changes: np.ndarray, seed: int) -> AnnData:
    """Thin the counts, so that each gene has its log fold change between cells at the positions 0 and 1."""
    counts = sparse.csr_matrix(adata.X)
    own = changes[counts.indices]
    chances = np.exp(np.repeat(positions, np.diff(counts.indptr)) * own - np.maximum(own, 0))
    return _with_counts(adata, np.random.default_rng(seed).binomial(np.rint(counts.data).astype(np.int64), chances))


def _file(run: Run, name: str) -> Path:
    return atlases.file(run, name) if name.startswith(ATLAS) else run.data / f"{name}.h5ad"


def _with_counts(adata: AnnData, values: np.ndarray) -> AnnData:
    counts = sparse.csr_matrix(adata.X, dtype=np.float32, copy=True)
    counts.data[:] = values
    counts.eliminate_zeros()
    return AnnData(counts, obs=adata.obs.copy(), var=adata.var.copy())


@lru_cache(maxsize=1)
def _read(path: Path) -> AnnData:
    adata = anndata.read_h5ad(path)
    adata.obs = read_obs(path).copy()
    return adata


@cache
def read_obs(path: Path) -> pd.DataFrame:
    with h5py.File(path) as file:
        obs = anndata.io.read_elem(file["obs"])
    # This panel is scored without a correction.
    return obs.drop(columns="batch", errors="ignore") if path.stem in _NAMED_PANELS["many"] else obs
