"""The papers' first partitions: k-means on the embedding, and spectral clustering on the graph."""

import warnings

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lobpcg
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from threadpoolctl import threadpool_limits

from scvi_graph.utils.arrays import sample_of, unit_rows
from scvi_graph.utils.kmeans import nearest
from scvi_graph.utils.neighbors import adjacency_of

_N_RESTARTS = 20
_SILHOUETTE_SAMPLE = 5000


def first_labels(
    method: str, latent: np.ndarray, neighbors: np.ndarray, n_clusters: int, rng: np.random.Generator
) -> np.ndarray:
    """Partition cells by the named method. Of k-means and spectral clustering, the higher silhouette wins."""
    if method == "random":
        candidates = [nearest(latent, rng.choice(np.unique(latent, axis=0), n_clusters, replace=False))]
    else:
        candidates = [_best_kmeans(latent, n_clusters, rng)]
    rows = sample_of(np.arange(len(latent)), _SILHOUETTE_SAMPLE, rng)
    if method == "kmeans_or_spectral" and 1 < n_clusters < len(rows) // 2:
        candidates.append(spectral_labels(neighbors, n_clusters, rng))
        candidates.sort(key=lambda labels: -silhouette_score(latent[rows], labels[rows]))
    return np.unique(candidates[0], return_inverse=True)[1]


def spectral_labels(neighbors: np.ndarray, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Cluster the leading eigenvectors of the normalised, symmetric neighbour graph."""
    n_cells, graph = len(neighbors), adjacency_of(neighbors).astype(float)
    graph = graph + graph.T
    scaling = sparse.diags_array(graph.sum(axis=1) ** -0.5)
    # A block method, because each disconnected type repeats the top eigenvalue, and Lanczos finds it only once.
    with warnings.catch_warnings(action="ignore"):  # Vectors short of the tolerance still serve k-means.
        _, vectors = lobpcg(scaling @ graph @ scaling, rng.random((n_cells, n_clusters)), tol=1e-4, maxiter=300)
    return _best_kmeans(unit_rows(vectors), n_clusters, rng)


def _best_kmeans(points: np.ndarray, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    # On several threads scikit-learn adds up in a varying order, and does not repeat exactly.
    with threadpool_limits(1, "openmp"):
        return KMeans(n_clusters, n_init=_N_RESTARTS, random_state=int(rng.integers(2**31))).fit_predict(points)
