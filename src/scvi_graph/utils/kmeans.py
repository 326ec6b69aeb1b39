"""A k-means that repeats exactly on any number of threads, and that can keep its clusters above a size."""

import numpy as np
from sklearn.cluster import kmeans_plusplus

from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, consecutive, group_means, sample_of
from scvi_graph.utils.parallel import slices

_N_ITERATIONS = 10
_SEEDING_SAMPLE = 10_000
_CHUNK_ENTRIES = 500_000  # points x centres: stays in the cache


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Give the position of each point's nearest centre."""
    half_norms = np.einsum("ij,ij->i", centres, centres) / 2
    found = np.empty(len(points), dtype=np.int64)
    for rows in slices(len(points), max(1, _CHUNK_ENTRIES // len(centres))):
        closeness = points[rows] @ centres.T
        closeness -= half_norms
        found[rows] = closeness.argmax(axis=1)
    return found


def kmeans(points: np.ndarray, n_clusters: int, rng: np.random.Generator, min_size: int = 1) -> np.ndarray:
    """Label points with at most `n_clusters` consecutive numbers, each on `min_size` points or more if possible."""
    seeds = points[sample_of(np.arange(len(points)), max(_SEEDING_SAMPLE, n_clusters), rng)]
    centres, _ = kmeans_plusplus(seeds, n_clusters, random_state=int(rng.integers(2**31)), n_local_trials=2)
    for _ in range(_N_ITERATIONS):
        labels = consecutive(nearest(points, centres))
        centres = group_means(points, labels, labels.max() + 1)
    return _dissolve_small(points, labels, centres, min_size)


def small_groups(points: np.ndarray, most: int, cells_per_group: int, rng: np.random.Generator) -> np.ndarray:
    """Label points with up to `most` groups of similar ones, each large enough for its average to be saved."""
    return kmeans(points, int(np.clip(len(points) // cells_per_group, 1, most)), rng, FEWEST_CELLS_AVERAGED)


def halves(points: np.ndarray) -> np.ndarray:
    """Tell which of two means each point is nearer to, starting from a cut across the widest direction."""
    centred = points - points.mean(axis=0)
    along = centred @ centred[np.square(centred).sum(axis=1).argmax()]
    for _ in range(_N_ITERATIONS // 2):
        along = centred @ (along @ centred / (np.linalg.norm(along) + 1e-20))
    is_second = along > 0
    for _ in range(_N_ITERATIONS // 2 if is_second.any() and not is_second.all() else 0):
        first, second = (side @ centred / side.sum(dtype=np.float32) for side in (~is_second, is_second))
        is_second = centred @ (second - first) > (second @ second - first @ first) / 2
    return is_second


def _dissolve_small(points: np.ndarray, labels: np.ndarray, centres: np.ndarray, min_size: int) -> np.ndarray:
    alive = np.ones(len(centres), dtype=bool)
    while alive.sum() > 1:
        sizes = np.where(alive, np.bincount(labels, minlength=len(centres)), len(points))
        # One at a time, so that two small neighbours can join instead of both being lost.
        smallest = sizes.argmin()
        if sizes[smallest] >= min_size:
            break
        alive[smallest] = False
        moved = labels == smallest
        labels[moved] = np.flatnonzero(alive)[nearest(points[moved], centres[alive])]
    return consecutive(labels)
