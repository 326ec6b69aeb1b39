"""Two dimensions for any number of cells."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from scvi_graph.tl._arguments import check_range
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.utils.neighbors import InvertedFile
from scvi_graph.utils.parallel import progress, slices

SAMPLE_SIZE = 5000
_FEWEST_FOR_UMAP = 5
_FEWEST_PER_GROUP = 30
# UMAP's usual settings. `_A` and `_B` shape its curve for scanpy's `min_dist` of 0.5.
_N_NEIGHBORS, _N_EPOCHS, _N_NEGATIVES, _LONGEST_STEP, _A, _B = 15, 200, 5, 4, 0.583, 1.334
_N_ANCHORS, _CELLS_PER_CHUNK = 6, 100_000


@with_shared_parameters
def layout(
    latent: ArrayLike, groups: ArrayLike | None = None, *, max_cells: int = SAMPLE_SIZE, seed: int = 0
) -> np.ndarray:
    """Lay out an embedding in two dimensions, quickly even for very many cells.

    UMAP places a sample of the cells, and every other cell goes among its nearest sampled neighbours. As in any
    UMAP, neighbourhoods are meaningful, but the sizes of clusters and the gaps between them are not.

    Parameters
    ----------
    latent
        Cells x dimensions, such as `model.get_latent_representation()`.
    groups
        A label for each cell. It serves only to keep small groups in the sample, and does not move any cell.
    max_cells
        Size of the sample.

    Returns
    -------
    Cells x 2 coordinates. Store them in `obsm` to draw several plots of one layout.
    """
    points = np.asarray(latent, dtype=np.float32)
    if points.ndim != 2 or 0 in points.shape or not np.isfinite(points).all():
        raise ValueError("`latent` must be a cells x dimensions array of finite numbers.")
    return layout_around(points, sample_cells(len(points), max_cells, groups, seed), seed)


def layout_around(points: np.ndarray, sample: np.ndarray, seed: int = 0) -> np.ndarray:
    """Lay out the rows `sample`, and place all rows among them."""
    # Identical cells would push each other apart, and are placed with the rest instead.
    anchors = np.unique(points[sample], axis=0)
    return _place(points, anchors, _umap(anchors, np.random.default_rng(seed))).astype(np.float32)


def sample_cells(
    n_cells: int, max_cells: int, groups: ArrayLike | None, seed: int, fewest: int = _FEWEST_PER_GROUP
) -> np.ndarray:
    """Give the sorted positions of a random sample in which each group has `fewest` cells, if there is room."""
    check_range("max_cells", max_cells, 1)
    order = np.random.default_rng(seed).permutation(n_cells)
    if groups is not None:
        codes = pd.Categorical(groups).codes
        if len(codes) != n_cells:
            raise ValueError(f"There are {len(codes)} labels for {n_cells} cells.")
        turns = pd.Series(order).groupby(codes[order]).cumcount().to_numpy()
        order = order[np.argsort(np.minimum(turns, fewest), kind="stable")]
    return np.sort(order[:max_cells])


def _umap(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Run UMAP (McInnes et al. 2018) on arrays. umap-learn compiles for longer than this takes, in every process."""
    centred = points - points.mean(axis=0)
    axes = np.linalg.svd(centred, full_matrices=False)[2][:2]
    axes *= np.sign(axes.sum(axis=1, keepdims=True) + 1e-12)  # So that similar embeddings face the same way.
    start = np.pad(centred @ axes.T, [(0, 0), (0, 2 - len(axes))])
    if len(points) < _FEWEST_FOR_UMAP or points.shape[1] <= 2:
        return start
    edges = fuzzy_graph(centred).tocoo()
    places = ((start @ [1, 1j]) * 10 / np.abs(start).max()).astype(np.complex64)  # A place is x + iy.
    for rate in np.linspace(1, 0, _N_EPOCHS, endpoint=False):
        is_drawn = rng.random(edges.nnz) < edges.data
        cells, neighbors = edges.row[is_drawn], edges.col[is_drawn]
        # Two moves in turn, as the sum of all of a cell's pulls and pushes would overshoot.
        for turn in (slice(0, None, 2), slice(1, None, 2)):
            strangers = rng.integers(len(places), size=(_N_NEGATIVES, len(cells[turn])))
            own = places[cells[turn]]
            moves = 2 * _pull(own - places[neighbors[turn]]) + _push(own - places[strangers]).sum(axis=0)
            np.add.at(places, cells[turn], np.float32(rate / 2) * moves)
    return np.c_[places.real, places.imag]


def fuzzy_graph(points: np.ndarray) -> sparse.csr_array:
    """Give UMAP's symmetric weights between each point and its neighbours."""
    n_neighbors = min(_N_NEIGHBORS, len(points))  # It counts the point itself.
    distances, neighbors = NearestNeighbors(n_neighbors=n_neighbors - 1).fit(points.astype(float)).kneighbors()
    beyond = distances - distances[:, :1]
    # Each point gets the width at which its weights sum to log2(n_neighbors), by bisection of the logarithm.
    widths = np.full((len(points), 1), distances.mean())
    for step in 8 / 2 ** np.arange(20):
        is_wide = np.exp(-beyond / widths).sum(axis=1, keepdims=True) > np.log2(n_neighbors)
        widths *= np.exp(np.where(is_wide, -step, step))
    entries = np.exp(-beyond / widths).ravel(), neighbors.ravel(), np.arange(len(points) + 1) * (n_neighbors - 1)
    graph = sparse.csr_array(entries, shape=(len(points), len(points)))
    return graph + graph.T - graph * graph.T


def _pull(offsets: np.ndarray) -> np.ndarray:
    squares = offsets.real**2 + offsets.imag**2 + 1e-12
    return offsets * (-2 * _A * _B * squares ** (_B - 1) / (1 + _A * squares**_B))


def _push(offsets: np.ndarray) -> np.ndarray:
    squares = offsets.real**2 + offsets.imag**2 + 1e-12
    return offsets * np.minimum(2 * _B / ((0.001 + squares) * (1 + _A * squares**_B)), _LONGEST_STEP / np.sqrt(squares))


def _place(points: np.ndarray, anchors: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Put each point at a weighted mean of its nearest anchors' positions; an anchor keeps its own."""
    index = InvertedFile.of(anchors)
    n_anchors = min(_N_ANCHORS, len(anchors))
    reach = np.median(np.square(positions[index.search(anchors, n_anchors)[1][:, -1]] - positions).sum(axis=1)) + 1e-12
    placed = np.empty((len(points), 2))
    for rows in progress(slices(len(points), _CELLS_PER_CHUNK), "Laying out the cells"):
        neighbors = index.search(points[rows], n_anchors)[1]
        around, squares = (
            positions[neighbors],
            np.square(points[rows, None] - anchors[neighbors]).sum(axis=2, dtype=float),
        )
        # Neighbours that the layout put far from the nearest one count less, or cells would land in the gaps.
        apart = np.square(around - around[:, :1]).sum(axis=2)
        weights = np.exp(-apart / (4 * reach)) / (squares + 1e-30) * (neighbors >= 0)
        placed[rows] = np.einsum("cn,cnd->cd", weights, around) / weights.sum(axis=1, keepdims=True)
    return placed
