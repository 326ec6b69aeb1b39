"""Two dimensions for any number of cells, with nothing to compile first."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.manifold import TSNE
from sklearn.neighbors import NearestNeighbors

from scvi_graph.tl._arguments import check_range
from scvi_graph.tl._docs import with_shared_parameters

_FEWEST_FOR_TSNE = 5
_FEWEST_PER_GROUP = 30
_N_NEIGHBORS = 6


@with_shared_parameters
def layout(latent: ArrayLike, groups: ArrayLike | None = None, *, max_cells: int = 3000, seed: int = 0) -> np.ndarray:
    """Lay out an embedding in two dimensions, quickly even for very many cells.

    t-SNE places a sample of the cells, and every other cell goes among its nearest sampled neighbours. As in any
    t-SNE, neighbourhoods are meaningful, but the sizes of clusters and the gaps between them are not.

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
    sample = sample_cells(len(points), max_cells, groups, seed)
    # Identical cells would push each other apart, and are placed with the rest instead.
    anchors = np.unique(points[sample], axis=0)
    return _place(points, anchors, _tsne(anchors, seed)).astype(np.float32)


def sample_cells(n_cells: int, max_cells: int, groups: ArrayLike | None, seed: int) -> np.ndarray:
    """Give the sorted positions of a random sample in which each group has a few cells, if there is room."""
    check_range("max_cells", max_cells, 1)
    order = np.random.default_rng(seed).permutation(n_cells)
    if groups is not None:
        codes = pd.Categorical(groups).codes
        if len(codes) != n_cells:
            raise ValueError(f"There are {len(codes)} labels for {n_cells} cells.")
        turns = pd.Series(order).groupby(codes[order]).cumcount().to_numpy()
        order = order[np.argsort(np.minimum(turns, _FEWEST_PER_GROUP), kind="stable")]
    return np.sort(order[:max_cells])


def _tsne(points: np.ndarray, seed: int) -> np.ndarray:
    centred = points - points.mean(axis=0)
    axes = np.linalg.svd(centred, full_matrices=False)[2][:2]
    axes *= np.sign(axes.sum(axis=1, keepdims=True) + 1e-12)  # So that similar embeddings face the same way.
    start = np.pad(centred @ axes.T, [(0, 0), (0, 2 - len(axes))])
    if len(points) < _FEWEST_FOR_TSNE or points.shape[1] <= 2:
        return start
    scale = start[:, 0].std()
    perplexity = min(30, (len(points) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, init=1e-4 * start / scale, max_iter=450, angle=0.8, random_state=seed)
    return tsne.fit_transform(centred / scale)


def _place(points: np.ndarray, anchors: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Put each point at a weighted mean of its nearest anchors' positions; an anchor keeps its own."""
    search = NearestNeighbors(n_neighbors=min(_N_NEIGHBORS, len(anchors)), algorithm="brute")
    distances, neighbors = search.fit(anchors.astype(np.float64)).kneighbors(points.astype(np.float64))
    around = positions[neighbors]
    # Neighbours that the layout put far from the nearest one count less, or cells would land in the gaps.
    apart = np.square(around - around[:, :1]).sum(axis=2)
    reach = np.median(apart[:, -1]) + 1e-12
    weights = np.exp(-apart / (4 * reach)) / (np.square(distances) + 1e-9 * np.square(distances[:, -1:]) + 1e-30)
    return np.einsum("cn,cnd->cd", weights, around) / weights.sum(axis=1, keepdims=True)
