"""The labelled sets of a data folder, and ways to make them harder."""

from functools import cache, lru_cache
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from benchmarks.study import Run

LABEL = "cell_type"
_TRAJECTORIES = {"paul15_myeloid"}  # Their labels cut a continuum.


def load(run: Run, name: str) -> AnnData:
    """Read a set. It is shared between cases, so change only a copy."""
    return _read(run.data / f"{name}.h5ad")


def annotations(run: Run, name: str) -> pd.DataFrame:
    """Read a set's `obs` alone."""
    return read_obs(run.data / f"{name}.h5ad")


def batch_key(obs: pd.DataFrame) -> str | None:
    return "batch" if "batch" in obs and obs["batch"].nunique() > 1 else None


def panel(run: Run, name: str) -> str:
    return "multi-batch" if batch_key(annotations(run, name)) else "single-batch"


def all_sets(run: Run) -> list[str]:
    return [file.stem for file in sorted(run.data.glob("*.h5ad")) if file.stem not in _TRAJECTORIES]


def single_batch(run: Run) -> list[str]:
    return [name for name in all_sets(run) if panel(run, name) == "single-batch"]


def multi_batch(run: Run) -> list[str]:
    return [name for name in all_sets(run) if panel(run, name) == "multi-batch"]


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


def _with_counts(adata: AnnData, values: np.ndarray) -> AnnData:
    counts = sparse.csr_matrix(adata.X, dtype=np.float32, copy=True)
    counts.data[:] = values
    counts.eliminate_zeros()
    return AnnData(counts, obs=adata.obs.copy(), var=adata.var.copy())


@lru_cache(maxsize=1)
def _read(path: Path) -> AnnData:
    return anndata.read_h5ad(path)


@cache
def read_obs(path: Path) -> pd.DataFrame:
    with h5py.File(path) as file:
        return anndata.io.read_elem(file["obs"])
