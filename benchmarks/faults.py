"""Empty droplets, damaged cells and doublets, added to real cells. `obs["is_added"]` tells them apart."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from benchmarks import sets

ADDED = "is_added"
_DEPTH_SPREAD = 0.6


def depths(adata: AnnData) -> np.ndarray:
    return np.asarray(adata.X.sum(axis=1)).ravel()


def mitochondrial(adata: AnnData) -> np.ndarray:
    return np.asarray(adata.var_names.str.match("mt-", case=False))


def with_droplets(adata: AnnData, per_cell: int, depth: float, seed: int) -> AnnData:
    """Add draws from each batch's summed counts, at log-normal depths around `depth`."""
    rng, parts, owners = np.random.default_rng(seed), [], []
    for rows in _batches(adata):
        ambient = np.asarray(adata.X[rows].sum(axis=0, dtype=float)).ravel()
        sizes = np.ceil(rng.lognormal(np.log(depth), _DEPTH_SPREAD, per_cell * len(rows))).astype(int)
        genes = rng.choice(adata.n_vars, sizes.sum(), p=ambient / ambient.sum())
        molecules = np.ones(len(genes), dtype=np.float32), genes, np.append(0, sizes.cumsum())
        parts.append(sparse.csr_matrix(molecules, shape=(len(sizes), adata.n_vars)))
        parts[-1].sum_duplicates()
        owners.append(np.repeat(rows, per_cell))
    return _joined(adata, np.arange(adata.n_obs), sparse.vstack(parts), np.concatenate(owners))


def with_damage(adata: AnnData, share: float, kept: float | np.ndarray, seed: int) -> AnnData:
    """Thin a share of the cells, which keep each molecule with its gene's chance."""
    rows = sets.sample(adata.n_obs, round(share * adata.n_obs), seed)
    counts = sparse.csr_matrix(adata.X[rows])
    chances = np.broadcast_to(kept, adata.n_vars)[counts.indices]
    counts.data[:] = np.random.default_rng(seed).binomial(np.rint(counts.data).astype(int), chances)
    counts.eliminate_zeros()
    return _joined(adata, np.setdiff1d(np.arange(adata.n_obs), rows), counts, rows)


def with_doublets(adata: AnnData, share: float, seed: int) -> AnnData:
    """Sum pairs of cells of one batch, in place of those cells. `obs["is_mixed"]` marks pairs of two types."""
    rng, types = np.random.default_rng(seed), np.asarray(adata.obs[sets.LABEL])
    first, second = np.hstack(
        [rng.choice(rows, (2, round(len(rows) * share / (1 + share))), replace=False) for rows in _batches(adata)]
    )
    singles = np.setdiff1d(np.arange(adata.n_obs), [first, second])
    joined = _joined(adata, singles, adata.X[first] + adata.X[second], first)
    joined.obs["is_mixed"] = np.append(np.zeros(len(singles), dtype=bool), types[first] != types[second])
    return joined


def _batches(adata: AnnData) -> list[np.ndarray]:
    batches = np.asarray(adata.obs["batch"]) if "batch" in adata.obs else np.zeros(adata.n_obs)
    return list(pd.Series(batches).groupby(batches).indices.values())


def _joined(adata: AnnData, kept: np.ndarray, counts: sparse.csr_matrix, owners: np.ndarray) -> AnnData:
    """Give the kept cells, and then new barcodes with the annotations of their `owners`."""
    obs = adata.obs.iloc[np.append(kept, owners)].reset_index(drop=True).rename(index=str)
    obs[ADDED] = np.arange(len(obs)) >= len(kept)
    return AnnData(sparse.vstack([adata.X[kept], counts], format="csr", dtype=np.float32), obs, adata.var[[]])
