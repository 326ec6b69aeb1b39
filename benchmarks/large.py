"""Large inputs, written once to a file."""

from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

import scvi_graph
from benchmarks import faults, peers, sets
from benchmarks.study import SIMULATED, Run, written_once

_N_AVERAGED = 5
_CHUNK_ENTRIES = 10_000_000


def cells_file(run: Run, name: str, n_cells: int) -> Path:
    """Give a file of cells drawn around a real set, or simulated with a type of 0.1%."""

    def write(path: Path) -> None:
        if name == SIMULATED:
            scvi_graph.datasets.simulate(n_cells, 1000, 8, rare_fraction=0.001).write_h5ad(path)
        else:
            draw_around(sets.load(run, name), n_cells, path)

    return written_once(run.out / f"{name}_{n_cells}.h5ad", write)


def streamed_file(run: Run, n_cells: int) -> Path:
    """Give a file of 6,000 genes, of which a cell has about 500, drawn around simulated cells."""

    def write(path: Path) -> None:
        draw_around(scvi_graph.datasets.simulate(4000, 6000, 8, depth=600, depth_spread=0.2), n_cells, path)

    return written_once(run.out / f"streamed_{n_cells}.h5ad", write)


def raw_file(run: Run, name: str, n_cells: int, droplets_per_cell: int, depth: float) -> Path:
    """Give a file of a real set's cells, as one sample, shuffled among empty droplets."""

    def write(path: Path) -> None:
        adata = sets.load(run, name)
        cells = adata[sets.sample(adata.n_obs, n_cells, 0)]
        raw = faults.with_droplets(AnnData(cells.X, cells.obs[[]], cells.var), droplets_per_cell, depth, 0)
        raw[np.random.default_rng(0).permutation(raw.n_obs)].write_h5ad(path)

    return written_once(run.out / f"raw_{name}_{n_cells}.h5ad", write)


def draw_around(adata: AnnData, n_cells: int, path: Path) -> None:
    """Write Poisson draws around the mean of a random cell's five nearest neighbours of its own type."""
    rng = np.random.default_rng(0)
    means = _neighbor_means(adata)
    picks = rng.integers(adata.n_obs, size=n_cells)
    obs = pd.DataFrame({sets.LABEL: adata.obs[sets.LABEL].array[picks]}, index=np.arange(n_cells).astype(str))
    AnnData(obs=obs, var=adata.var[[]]).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for rows in np.array_split(picks, 1 + n_cells * means.nnz // adata.n_obs // _CHUNK_ENTRIES):
            chunk = means[rows]
            chunk.data[:] = rng.poisson(chunk.data)
            chunk.eliminate_zeros()
            if "X" in file:
                anndata.io.sparse_dataset(file["X"]).append(chunk)
            else:
                anndata.io.write_elem(file, "X", chunk, dataset_kwargs={"indptr_dtype": "int64", "chunks": (2**16,)})


def _neighbor_means(adata: AnnData) -> sparse.csr_matrix:
    points = peers.scanpy_embedding(adata)
    neighbors = np.empty((adata.n_obs, _N_AVERAGED), dtype=np.int64)
    for rows in adata.obs.groupby(sets.LABEL, observed=True).indices.values():
        found = NearestNeighbors().fit(points[rows]).kneighbors(points[rows], min(_N_AVERAGED, len(rows)))[1]
        neighbors[rows] = rows[found[:, np.arange(_N_AVERAGED) % found.shape[1]]]
    counts = sparse.csr_matrix(adata.X, dtype=np.float32)
    return (sum(counts[column] for column in neighbors.T) / _N_AVERAGED).astype(np.float32).sorted_indices()
