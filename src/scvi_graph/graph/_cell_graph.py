"""The graph of a set of cells and the landmarks that they attach to."""

import numpy as np
import torch
from scipy import sparse

from scvi_graph.graph._weights import gaussian_kernel, ppmi, proximity
from scvi_graph.settings import GraphSettings
from scvi_graph.utils.arrays import with_values
from scvi_graph.utils.kmeans import nearest
from scvi_graph.utils.neighbors import nearest_neighbors
from scvi_graph.utils.parallel import slices

# Two cells of one population are about √2 times as far apart as each is from their average.
_REACH = 1.4
CHUNK_CELLS = 50_000


def build_graph(
    points: np.ndarray,
    is_empty: np.ndarray,
    landmarks: np.ndarray,
    settings: GraphSettings,
    metric: str,
    device: torch.device,
) -> tuple[sparse.csr_array, np.ndarray]:
    """Give the weighted adjacency of the cells followed by the landmarks, and each node's landmark.

    Rows receive and columns send. Landmarks and empty cells have only themselves as neighbours.
    """
    n_cells, n_nodes = len(points), len(points) + len(landmarks)
    nearest_landmarks = np.arange(n_nodes, dtype=np.int32)
    active = np.flatnonzero(~is_empty).astype(np.int32)
    if settings.graph == "none" or not len(active):
        return sparse.eye_array(n_nodes, dtype=np.float32, format="csr"), nearest_landmarks

    points = points if len(active) == n_cells else points[active]
    closest = nearest(points, landmarks)
    nearest_landmarks[active] = n_cells + closest
    pieces = slices(len(points), CHUNK_CELLS)
    to_landmark = np.concatenate([np.square(points[rows] - landmarks[closest[rows]]).sum(axis=1) for rows in pieces])
    edges = _edges(
        *nearest_neighbors(points, settings.n_neighbors, device), active, nearest_landmarks, to_landmark, settings
    )
    # Between unit vectors, half the squared distance is the cosine distance.
    edges.data = edges.data / 2 if metric == "cosine" else np.sqrt(edges.data)
    return _weigh(edges, settings), nearest_landmarks


def _edges(
    distances: np.ndarray,
    neighbors: np.ndarray,
    active: np.ndarray,
    nearest_landmarks: np.ndarray,
    to_landmark: np.ndarray,
    settings: GraphSettings,
) -> sparse.csr_array:
    """Give nodes x nodes of squared distances, from the `active` cells' neighbours among themselves."""
    n_nodes = len(nearest_landmarks)
    # A neighbour far beyond the cell's own landmark is a chance companion. The landmark stands in for all such.
    kept = distances <= _REACH**2 * to_landmark[:, None]
    attached = kept.sum(axis=1) < settings.n_neighbors
    table = np.zeros((n_nodes, kept.shape[1] + 1), dtype=bool)
    table[:, 0] = True
    table[active] = np.column_stack([kept, attached])
    senders = np.repeat(nearest_landmarks[:, None], table.shape[1], axis=1)
    senders[active, :-1] = active[neighbors]
    squares = np.zeros(table.shape, dtype=np.float32)
    squares[active, :-1], squares[active, -1] = distances, to_landmark
    starts = np.append(0, np.cumsum(table.sum(axis=1))).astype(np.int32)
    return sparse.csr_array((squares[table], senders[table], starts), shape=(n_nodes, n_nodes))


def _weigh(distances: sparse.csr_array, settings: GraphSettings) -> sparse.csr_array:
    if settings.graph == "proximity":
        return proximity(gaussian_kernel(distances), settings.n_steps)
    neighbors = with_values(distances, np.ones_like(distances.data))
    if settings.graph == "knn":
        return neighbors
    return ppmi(neighbors, settings.n_steps, settings.surfing_continuation, settings.max_degree)
