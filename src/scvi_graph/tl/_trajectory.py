"""Order cells along a trajectory, and follow genes along it."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from scvi_graph.tl._arguments import check_range, get_embedding, in_groups
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.tl._expression import get_log_expression, sample_rows
from scvi_graph.tl._gene_lists import Genes, as_gene_list, stack_groups
from scvi_graph.utils.arrays import notice

_N_PCS = 20
_MAX_MAPPED_CELLS = 20_000
_N_INTERPOLATED = 5
_N_DIFFUSION_COMPONENTS = 10
_MIN_CELLS = _N_DIFFUSION_COMPONENTS + 2
_STRAY = 0.005


@with_shared_parameters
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
    root
        The group in which the trajectory starts; its most central cell is at time 0. With `groupby=None`,
        the name of that cell.
    use_rep
        Entry of `obsm` with the embedding.
    genes
        Genes to use instead, such as the result of `model.rank_genes`. Their scaled log expression is reduced
        to 20 principal components.
    n_neighbors
        Size of each cell's neighbourhood. Larger values bridge wider gaps.

    Returns
    -------
    Each cell's distance from the root, from 0 to 1. Cells that no chain of neighbours links to the root
    are NaN, with a warning. Beyond 20,000 cells the map is of a fixed sample, and every other cell takes the mean
    time of its nearest sampled cells.
    """
    check_range("n_neighbors", n_neighbors, 2)
    starts = _root_cells(adata, str(root), groupby)
    if use_rep is not None and genes is None:
        space = get_embedding(adata, use_rep)
    elif genes is not None and use_rep is None:
        scaled = StandardScaler(with_mean=False).fit_transform(get_log_expression(adata, layer, as_gene_list(genes)))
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
        notice(f"{n_unlinked} cells are not linked to the root. To give them a time, raise n_neighbors or pass genes.")
    return pd.Series(distances / np.nanmax(distances), index=adata.obs_names, name="pseudotime")


def _sampled_distances(points: np.ndarray, start: int, n_neighbors: int) -> np.ndarray:
    sample = np.union1d(sample_rows(np.arange(len(points)), _MAX_MAPPED_CELLS), [start])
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
    # scanpy's approximate search takes longer to compile than the exact one takes to run.
    sc.pp.neighbors(cells, min(n_neighbors, len(points) - 1), use="X", method="gauss", transformer="sklearn")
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
        return np.flatnonzero(in_groups(adata, groupby, root, "root"))
    named = np.flatnonzero(adata.obs_names == root)
    if len(named) != 1:
        raise ValueError(f"{len(named)} cells are named {root!r}. Name one cell, or pass groupby and name a group.")
    return named


@with_shared_parameters
def trends(
    adata: AnnData,
    genes: Genes,
    time_key: str = "pseudotime",
    *,
    lineages: Mapping[str, Iterable[str]] | None = None,
    groupby: str = "cluster",
    n_genes: int | None = None,
    n_points: int = 50,
    bandwidth: float = 0.08,
    layer: str | None = None,
) -> pd.DataFrame:
    """Follow genes along pseudotime, as Gaussian-weighted means of their log-normalised expression.

    Parameters
    ----------
    time_key
        Column of `obs` with the pseudotime. Cells without a finite time are left out.
    lineages
        The groups on each branch, such as `{"erythroid": ["0", "2"], "myeloid": ["0", "1"]}`. By default all
        cells form one lineage, `"all"`.
    n_points
        Number of evenly spaced times in each lineage. They leave out its earliest and latest 0.5% of cells.
    bandwidth
        Standard deviation of the weights, as a share of the lineage's span of time.

    Returns
    -------
    A row for each lineage, gene and time: `group` (the lineage), `gene`, `pseudotime`, `expression` and its
    `standard_error`, which takes the pseudotime as known.
    """
    check_range("n_points", n_points, 2)
    check_range("bandwidth", bandwidth, 0.001)
    if time_key not in adata.obs or not pd.api.types.is_numeric_dtype(adata.obs[time_key]):
        raise ValueError(f"adata.obs has no numeric column {time_key!r}. Store the result of tl.pseudotime there.")
    times = pd.Series(adata.obs[time_key]).to_numpy(dtype=float, na_value=np.nan)
    names = as_gene_list(genes, n_genes)
    expression = get_log_expression(adata, layer, names).astype(np.float64)

    tables = {}
    for lineage, members in ({"all": None} if lineages is None else lineages).items():
        inside = members is None or in_groups(adata, groupby, members, f"A group of the lineage {lineage!r}")
        cells = np.flatnonzero(np.isfinite(times) & inside)
        if len(np.unique(times[cells])) < 2:
            raise ValueError(f"The lineage {lineage!r} has fewer than two distinct times. Add groups to it.")
        # One stray cell would otherwise be the whole end of the curve.
        span = np.quantile(times[cells], _STRAY, method="lower"), np.quantile(times[cells], 1 - _STRAY, method="higher")
        grid = np.linspace(*(span if span[0] < span[1] else (times[cells].min(), times[cells].max())), n_points)
        means, errors = _smooth(expression[cells], times[cells], grid, bandwidth * np.ptp(grid))
        index = pd.MultiIndex.from_product([names, grid], names=["gene", "pseudotime"])
        tables[lineage] = index.to_frame(index=False).assign(expression=means.ravel(), standard_error=errors.ravel())
    return stack_groups(tables, ["gene", "pseudotime", "expression", "standard_error"])


def _smooth(
    expression: sparse.csr_array, times: np.ndarray, grid: np.ndarray, width: float
) -> tuple[np.ndarray, np.ndarray]:
    squares = expression.power(2)
    means, errors = np.empty((2, expression.shape[1], len(grid)))
    for point, time in enumerate(grid):
        weights = special.softmax(-0.5 * np.square((times - time) / width))
        means[:, point] = weights @ expression
        errors[:, point] = np.sqrt(np.maximum(weights @ squares - means[:, point] ** 2, 0) * (weights @ weights))
    return means, errors
