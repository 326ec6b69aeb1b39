"""Order cells along a trajectory."""

import warnings

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse.csgraph import connected_components
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from scvi_graph.tl._annotations import get_embedding, get_groups
from scvi_graph.tl._arguments import check_choice, check_range
from scvi_graph.tl._expression import get_log_expression
from scvi_graph.tl._gene_lists import Genes, as_gene_list
from scvi_graph.tl._metrics import sample_rows

__all__ = ["pseudotime"]

_N_PCS = 20
_MAX_MAPPED_CELLS = 20_000
_N_INTERPOLATED = 5
_N_DIFFUSION_COMPONENTS = 10
_MIN_CELLS = _N_DIFFUSION_COMPONENTS + 2


def pseudotime(
    adata: AnnData,
    root: str | int,
    groupby: str | None = "cluster",
    *,
    use_rep: str | None = None,
    genes: Genes | None = None,
    n_neighbors: int = 30,
    layer: str | None = None,
) -> pd.Series:
    """Compute diffusion pseudotime from scanpy's diffusion map of an embedding or of chosen genes.

    Parameters
    ----------
    adata
        Cells with an embedding, or with raw counts.
    root
        The group in which the trajectory starts; its most central cell is at time 0. With `groupby=None`,
        the name of that cell.
    groupby
        Column of `obs` with the groups.
    use_rep
        Entry of `obsm` with the embedding.
    genes
        Genes to use instead, such as the result of `model.rank_genes`. Their scaled log expression is reduced
        to 20 principal components.
    n_neighbors
        Size of each cell's neighbourhood. Larger values bridge wider gaps.
    layer
        Layer with raw counts; `X` by default.

    Returns
    -------
    Each cell's distance from the root, from 0 to 1. Cells that no chain of neighbours links to the root
    are NaN, with a warning.

    Notes
    -----
    Beyond 20,000 cells the map is of a fixed sample, and every other cell takes the mean time of its nearest
    sampled cells.
    """
    check_range("n_neighbors", n_neighbors, 2)
    starts = _root_cells(adata, str(root), groupby)
    if use_rep is not None and genes is None:
        space = get_embedding(adata, use_rep)
    elif genes is not None and use_rep is None:
        scaled = StandardScaler(with_mean=False).fit_transform(get_log_expression(adata, as_gene_list(genes), layer))
        space = PCA(min(_N_PCS, *scaled.shape), svd_solver="covariance_eigh").fit_transform(scaled)
    else:
        raise ValueError("Pass either use_rep (an embedding) or genes, to say in which space the cells are ordered.")
    start = starts[np.linalg.norm(space[starts] - np.median(space[starts], axis=0), axis=1).argmin()]

    # Identical cells would have neighbourhoods of no width, so each point is placed once.
    points, point_of = np.unique(space.astype(np.float32), axis=0, return_inverse=True)
    if len(points) < _MIN_CELLS:
        raise ValueError(f"A trajectory needs at least {_MIN_CELLS} cells that differ, not {len(points)}.")
    distances = _sampled_distances(points, point_of[start], n_neighbors)[point_of]
    if n_unlinked := int(np.isnan(distances).sum()):
        warnings.warn(
            f"{n_unlinked} cells are not linked to the root and have no pseudotime. "
            "If they belong to the trajectory, raise n_neighbors or pass genes.",
            stacklevel=2,
        )
    return pd.Series(distances / np.nanmax(distances), index=adata.obs_names, name="pseudotime")


def _sampled_distances(points: np.ndarray, start: int, n_neighbors: int) -> np.ndarray:
    sample = np.union1d(sample_rows(len(points), _MAX_MAPPED_CELLS), [start])
    found = _diffusion_distances(points[sample], int(np.searchsorted(sample, start)), n_neighbors)
    if len(sample) == len(points):
        return found
    search = NearestNeighbors(n_neighbors=_N_INTERPOLATED, algorithm="brute").fit(points[sample])
    around = found[search.kneighbors(points, return_distance=False)]
    # A cell is linked to the root if its nearest sampled cell is.
    distances = np.where(np.isnan(around), around[:, :1], around).mean(axis=1)
    distances[sample] = found
    return distances


def _diffusion_distances(points: np.ndarray, start: int, n_neighbors: int) -> np.ndarray:
    import scanpy as sc  # It takes seconds to import, and no other tool needs it.

    cells = AnnData(points)
    sc.pp.neighbors(
        cells,
        n_neighbors=min(n_neighbors, len(points) - 1),
        use_rep="X",
        method="gauss",
        # The approximate search takes longer to compile than the exact one takes to run.
        transformer="sklearn",
    )
    # Each detached island would use up one of the diffusion components.
    _, islands = connected_components(cells.obsp["connectivities"])
    linked = islands == islands[start]
    if linked.sum() < _MIN_CELLS:
        raise ValueError(f"Only {linked.sum()} cells are linked to the root. Raise n_neighbors or choose another root.")
    cells = cells[linked].copy()
    sc.tl.diffmap(cells, n_comps=_N_DIFFUSION_COMPONENTS)
    # sc.tl.dpt takes eigenvalues over 0.9994 for stationary, which drops the main axis of a long trajectory.
    eigenvalues = cells.uns["diffmap_evals"][1:]
    scales = eigenvalues / np.maximum(1 - eigenvalues, np.finfo(np.float32).eps)
    coordinates = get_embedding(cells, "X_diffmap")[:, 1:] * scales
    distances = np.full(len(points), np.nan)
    distances[linked] = np.linalg.norm(coordinates - coordinates[linked[:start].sum()], axis=1)
    return distances


def _root_cells(adata: AnnData, root: str, groupby: str | None) -> np.ndarray:
    if groupby is not None:
        groups = get_groups(adata, groupby)
        check_choice("root", root, groups.categories)
        return np.flatnonzero(groups == root)
    named = np.flatnonzero(adata.obs_names == root)
    if len(named) != 1:
        raise ValueError(f"{len(named)} cells are named {root!r}. Name one cell, or pass groupby and name a group.")
    return named
