"""Nearest neighbours: exact for small sets, from an inverted file beyond."""

from functools import partial

import numpy as np
import torch
from scipy import sparse

from scvi_graph.utils._faiss import faiss
from scvi_graph.utils.parallel import map_pieces, progress, slices
from scvi_graph.utils.sparse_rows import compiled

# Comparing all pairs takes quadratic time, which even a GPU cannot afford for millions of points.
_EXACT_UP_TO, _EXACT_ON_DEVICE_UP_TO = 20_000, 300_000
_N_PROBES = 8
_EXACT_CHUNK, _QUERY_CHUNK = 2000, 100_000
_BLOCK_ENTRIES = 400_000  # queries x points: stays in the cache
_DEVICE_CHUNK_ENTRIES = 2**29
_CPU = torch.device("cpu")


def nearest_neighbors(
    points: np.ndarray, n_neighbors: int, device: torch.device = _CPU
) -> tuple[np.ndarray, np.ndarray]:
    """Give squared distances and positions, points x neighbours, nearest first and so the point itself first."""
    points = np.ascontiguousarray(points, dtype=np.float32)
    n_neighbors = min(n_neighbors, len(points))
    if device.type != "cpu" and len(points) <= _EXACT_ON_DEVICE_UP_TO:
        distances, neighbors = brute_force(points, n_neighbors, device)
    elif len(points) <= _EXACT_UP_TO:
        pieces = [points[rows] for rows in slices(len(points), _EXACT_CHUNK)]
        search = partial(closest, points, n_neighbors=n_neighbors)
        distances, neighbors = map(np.vstack, zip(*map_pieces(search, pieces, "Finding neighbours"), strict=True))
    else:
        distances, neighbors = inverted_file(points, n_neighbors)
    return _self_first(distances, neighbors.astype(np.int32, copy=False))


def closest(points: np.ndarray, queries: np.ndarray, n_neighbors: int) -> tuple[np.ndarray, np.ndarray]:
    """Give each query's squared distances to its nearest points and their positions, by comparing all pairs."""
    table = np.vstack([-2 * points.T, np.square(points).sum(axis=1)]).astype(np.float32)
    extended = np.column_stack([queries, np.ones(len(queries))]).astype(np.float32)
    distances = np.full((len(queries), min(n_neighbors, len(points))), np.inf, dtype=np.float32)
    neighbors = np.zeros(distances.shape, dtype=np.int32)
    for rows in slices(len(queries), max(_BLOCK_ENTRIES // len(points), 64)):
        _keep_smallest(extended[rows] @ table, distances[rows], neighbors[rows])
    return distances + np.square(queries).sum(axis=1, keepdims=True), neighbors


def adjacency_of(neighbors: np.ndarray, weight: float = 1) -> sparse.csr_array:
    """Give the points x points matrix with `weight` for each neighbour."""
    starts = np.arange(len(neighbors) + 1, dtype=np.int32) * neighbors.shape[1]
    weights = np.full(neighbors.size, weight, dtype=np.float32)
    return sparse.csr_array((weights, neighbors.ravel(), starts), shape=(len(neighbors), len(neighbors)))


def brute_force(points: np.ndarray, n_neighbors: int, device: torch.device) -> tuple[np.ndarray, np.ndarray]:
    """Compare every pair on an accelerator, a block of rows at a time."""
    on_device = torch.from_numpy(points).to(device)
    norms = on_device.square().sum(dim=1)
    distances, neighbors = [], []
    for rows in progress(slices(len(points), max(1, _DEVICE_CHUNK_ENTRIES // len(points))), "Finding neighbours"):
        found = torch.addmm(norms, on_device[rows], on_device.T, alpha=-2).topk(n_neighbors, largest=False)
        distances.append(found.values + norms[rows, None])
        neighbors.append(found.indices.int())
    return torch.cat(distances).cpu().numpy(), torch.cat(neighbors).cpu().numpy()


def inverted_file(points: np.ndarray, n_neighbors: int) -> tuple[np.ndarray, np.ndarray]:
    """Search only the few k-means cells around each point."""
    quantizer = faiss.IndexFlatL2(points.shape[1])
    index = faiss.IndexIVFFlat(quantizer, points.shape[1], int(2 * np.sqrt(len(points))))
    index.cp.niter, index.cp.max_points_per_centroid, index.cp.min_points_per_centroid = 8, 50, 1
    index.nprobe = _N_PROBES
    index.train(points)
    homes = quantizer.assign(points, 1).ravel()
    index.add(points)
    # Queries of one cell read the same lists, which then stay in the cache.
    order = np.argsort(homes, kind="stable")
    distances = np.empty((len(points), n_neighbors), dtype=np.float32)
    neighbors = np.empty((len(points), n_neighbors), dtype=np.int32)
    for piece in progress(slices(len(points), _QUERY_CHUNK), "Finding neighbours"):
        distances[order[piece]], neighbors[order[piece]] = index.search(points[order[piece]], n_neighbors)
    return distances, neighbors


@compiled
def _keep_smallest(table: np.ndarray, values: np.ndarray, positions: np.ndarray) -> None:
    """Sort each row's smallest entries into `values`. Nearly all entries fail the first comparison."""
    for row in range(len(table)):
        line, kept, places = table[row], values[row], positions[row]
        worst = kept[-1]
        for column in range(len(line)):
            if line[column] < worst:
                place = len(kept) - 1
                while place and kept[place - 1] > line[column]:
                    kept[place], places[place] = kept[place - 1], places[place - 1]
                    place -= 1
                kept[place], places[place] = line[column], column
                worst = kept[-1]


def _self_first(distances: np.ndarray, neighbors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put each point first in its own row, where a twin may stand, and in place of neighbours not found."""
    own = np.arange(len(neighbors), dtype=np.int32)[:, None]
    np.copyto(neighbors, neighbors[:, :1].copy(), where=neighbors == own)
    neighbors[:, :1] = own
    distances[:, 0] = 0
    missing = neighbors < 0
    np.copyto(neighbors, own, where=missing)
    distances[missing] = 0
    return np.maximum(distances, 0, out=distances), neighbors
