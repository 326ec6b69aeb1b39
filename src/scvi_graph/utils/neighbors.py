"""Nearest neighbours: exact for small sets, from an inverted file beyond."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import sparse

from scvi_graph.utils.arrays import consecutive, group_means
from scvi_graph.utils.parallel import map_pieces, progress, slices
from scvi_graph.utils.sparse_rows import compiled

# Comparing all pairs takes quadratic time, which even a GPU cannot afford for millions of points.
_EXACT_UP_TO, _EXACT_ON_DEVICE_UP_TO = 20_000, 300_000
_N_PROBES = 8
_SAMPLE_PER_LIST, _N_ITERATIONS = 30, 5
_EXACT_CHUNK, _QUERY_CHUNK = 2000, 20_000
_BLOCK_ENTRIES = 100_000  # queries x points: stays in the cache
_DEVICE_CHUNK_ENTRIES = 2**28
_RUN = 32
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
        distances, neighbors = _closest_on_threads(points, points, n_neighbors)
    else:
        index = InvertedFile.of(points)
        distances, neighbors = index.search(points, n_neighbors, index.probes)
        del index
    return _self_first(distances, neighbors.astype(np.int32, copy=False))


def closest(points: np.ndarray, queries: np.ndarray, n_neighbors: int) -> tuple[np.ndarray, np.ndarray]:
    """Give each query's squared distances to its nearest points and their positions, by comparing all pairs."""
    distances, neighbors = _unfilled(len(queries), min(n_neighbors, len(points)))
    table, extended = np.ascontiguousarray(_as_targets(points).T), _as_queries(queries)
    for rows in slices(len(queries), max(_BLOCK_ENTRIES // len(points), 64)):
        _keep_smallest(extended[rows] @ table, np.arange(rows.start, rows.stop), 0, distances, neighbors)
    return distances + np.square(queries).sum(axis=1, keepdims=True), neighbors


@dataclass(frozen=True)
class InvertedFile:
    """Points in lists around k-means centres. A query is compared only with the few lists around it."""

    centres: np.ndarray
    #: For each point, the lists around it; its own is the first.
    probes: np.ndarray
    #: The points list by list: their positions, where each list starts, and their side of the product.
    order: np.ndarray
    starts: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray) -> Self:
        """Sort points into lists."""
        n_lists = int(2 * np.sqrt(len(points)))
        sample = points[np.random.default_rng(0).permutation(len(points))[: _SAMPLE_PER_LIST * n_lists]]
        centres = sample[:n_lists]
        for _ in range(_N_ITERATIONS):
            labels = consecutive(_closest_on_threads(centres, sample, 1)[1][:, 0])
            centres = group_means(sample, labels, labels.max() + 1)
        probes = _closest_on_threads(centres, points, _N_PROBES)[1]
        order = np.argsort(probes[:, 0], kind="stable").astype(np.int32)
        starts = np.searchsorted(probes[order, 0], np.arange(len(centres) + 1))
        targets = np.empty((len(points), points.shape[1] + 1), dtype=np.float32)
        for rows in slices(len(points), _QUERY_CHUNK):
            targets[rows] = _as_targets(points[order[rows]])
        return cls(centres, probes, order, starts, targets)

    def search(
        self, queries: np.ndarray, n_neighbors: int, probes: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give squared distances and positions, nearest first. Those not found are infinite and -1."""
        probes = _closest_on_threads(self.centres, queries, _N_PROBES)[1] if probes is None else probes
        distances, neighbors = _unfilled(len(queries), n_neighbors)

        def fill(rows: np.ndarray) -> None:
            kept, places = _unfilled(len(rows), n_neighbors)
            # A query's own list comes first, after which few points of the others are near enough to keep.
            for lists in (probes[rows, :1], probes[rows, 1:]):
                pairs = np.argsort(lists, axis=None)
                askers, firsts = pairs // max(lists.shape[1], 1), np.arange(len(self.starts))
                firsts = np.searchsorted(lists.ravel()[pairs], firsts)
                _search_lists(_as_queries(queries[rows]), askers, firsts, self.targets, self.starts, kept, places)
            distances[rows] = kept + np.square(queries[rows]).sum(axis=1, keepdims=True)
            neighbors[rows] = np.where(places < 0, -1, self.order[places])

        # Queries of one list probe much the same others, and so share their products.
        order = np.argsort(probes[:, 0], kind="stable")
        list(map_pieces(fill, [order[rows] for rows in slices(len(order), _QUERY_CHUNK)], "Finding neighbours"))
        return distances, neighbors


def adjacency_of(neighbors: np.ndarray, weight: float = 1) -> sparse.csr_array:
    """Give the points x points matrix with `weight` for each neighbour."""
    starts = np.arange(len(neighbors) + 1, dtype=np.int32) * neighbors.shape[1]
    weights = np.full(neighbors.size, weight, dtype=np.float32)
    return sparse.csr_array((weights, neighbors.ravel(), starts), shape=(len(neighbors), len(neighbors)))


def brute_force(points: np.ndarray, n_neighbors: int, device: torch.device) -> tuple[np.ndarray, np.ndarray]:
    """Compare every pair on an accelerator, a block of rows at a time."""
    # In double precision, which neither TF32 nor autocast can lower.
    on_device = torch.from_numpy(points).to(device, torch.float64)
    norms = on_device.square().sum(dim=1)
    distances, neighbors = [], []
    for rows in progress(slices(len(points), max(1, _DEVICE_CHUNK_ENTRIES // len(points))), "Finding neighbours"):
        found = torch.addmm(norms, on_device[rows], on_device.T, alpha=-2).topk(n_neighbors, largest=False)
        distances.append((found.values + norms[rows, None]).float())
        neighbors.append(found.indices.int())
    return torch.cat(distances).cpu().numpy(), torch.cat(neighbors).cpu().numpy()


def _closest_on_threads(points: np.ndarray, queries: np.ndarray, n_neighbors: int) -> tuple[np.ndarray, np.ndarray]:
    distances, neighbors = _unfilled(len(queries), min(n_neighbors, len(points)))

    def fill(rows: slice) -> None:
        distances[rows], neighbors[rows] = closest(points, queries[rows], n_neighbors)

    list(map_pieces(fill, slices(len(queries), _EXACT_CHUNK), "Finding neighbours"))
    return distances, neighbors


def _unfilled(*shape: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full(shape, np.inf, dtype=np.float32), np.full(shape, -1, dtype=np.int32)


def _as_targets(points: np.ndarray) -> np.ndarray:
    """Give rows whose product with those of `_as_queries` is the squared distance, less the query's squared length."""
    return np.column_stack([-2 * points, np.square(points).sum(axis=1)]).astype(np.float32, order="C", copy=False)


def _as_queries(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.ones(len(points), np.float32)]).astype(np.float32, order="C", copy=False)


@compiled
def _search_lists(
    queries: np.ndarray,
    askers: np.ndarray,
    firsts: np.ndarray,
    targets: np.ndarray,
    starts: np.ndarray,
    values: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Compare each list of `targets` with its run of `askers`, a block at a time."""
    for number in range(len(starts) - 1):
        members = targets[starts[number] : starts[number + 1]]
        step = max(_BLOCK_ENTRIES // max(len(members), 1), 16)
        for first in range(firsts[number], firsts[number + 1] if len(members) else 0, step):
            rows = askers[first : min(first + step, firsts[number + 1])]
            _keep_smallest(np.dot(queries[rows], members.T), rows, starts[number], values, positions)


@compiled
def _keep_smallest(table: np.ndarray, rows: np.ndarray, offset: int, values: np.ndarray, positions: np.ndarray) -> None:
    """Sort the smallest entries of each line of `table` into its row of `values`."""
    for number in range(len(table)):
        line, kept, places = table[number], values[rows[number]], positions[rows[number]]
        worst = kept[-1]
        for run in range((len(line) + _RUN - 1) // _RUN):
            start, stop = np.uint64(run * _RUN), np.uint64(min((run + 1) * _RUN, len(line)))
            # Nearly every run has no entry to keep, which vector instructions tell at once.
            has_smaller = True
            if stop - start == _RUN:
                has_smaller = False
                for step in range(_RUN):
                    has_smaller |= line[start + np.uint64(step)] < worst
            for column in range(start, stop if has_smaller else start):
                if line[column] < worst:
                    place = len(kept) - 1
                    while place > 0 and kept[place - 1] > line[column]:
                        kept[place], places[place] = kept[place - 1], places[place - 1]
                        place -= 1
                    kept[place], places[place] = line[column], offset + np.int64(column)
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
