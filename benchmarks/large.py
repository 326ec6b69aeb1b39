"""Large inputs, written once to a file."""

from collections.abc import Iterable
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
_MOLECULES, _POOL = 620, 2**18  # in a cell, and in the pool of each type that they are drawn from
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
    """Give a file of eight types and 6,000 genes, of which a cell has about 500. Molecules are drawn one by one."""

    def write(path: Path) -> None:
        rng, source = np.random.default_rng(0), scvi_graph.datasets.simulate(4000, 6000, 8, depth=3000)
        sums = source.to_df().groupby(source.obs[sets.LABEL], observed=True).sum()
        pools = np.int16([rng.choice(source.n_vars, _POOL, p=row / row.sum()) for row in sums.to_numpy(float)])
        types = rng.integers(len(pools), size=n_cells)

        def draw(own: np.ndarray) -> sparse.csr_matrix:
            places = own[:, None] * _POOL + rng.integers(_POOL, size=(len(own), _MOLECULES), dtype=np.int32)
            genes = np.sort(pools.take(places)).astype(np.int32).ravel()
            chunk = sparse.csr_matrix(
                (np.ones(len(genes), np.float32), genes, _MOLECULES * np.arange(len(own) + 1)),
                (len(own), source.n_vars),
            )
            chunk.sum_duplicates()
            return chunk

        chunks = map(draw, np.array_split(types, 1 + n_cells * _MOLECULES // _CHUNK_ENTRIES))
        _write_chunks(path, pd.Categorical.from_codes(types, sums.index), source.var, chunks)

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

    def draw(rows: np.ndarray) -> sparse.csr_matrix:
        chunk = means[rows]
        chunk.data[:] = rng.poisson(chunk.data)
        chunk.eliminate_zeros()
        return chunk

    chunks = map(draw, np.array_split(picks, 1 + n_cells * means.nnz // adata.n_obs // _CHUNK_ENTRIES))
    _write_chunks(path, adata.obs[sets.LABEL].array[picks], adata.var, chunks)


def _write_chunks(path: Path, types: pd.Categorical, var: pd.DataFrame, chunks: Iterable[sparse.csr_matrix]) -> None:
    AnnData(obs=pd.DataFrame({sets.LABEL: types}, index=np.arange(len(types)).astype(str)), var=var[[]]).write_h5ad(
        path
    )
    with h5py.File(path, "r+") as file:
        for chunk in chunks:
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
