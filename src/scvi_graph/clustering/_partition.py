"""From an embedding to leaves and their hierarchy."""

import numpy as np

from scvi_graph._kmeans import kmeans
from scvi_graph._settings import Settings
from scvi_graph.clustering._hierarchy import Hierarchy
from scvi_graph.clustering._merging import Evidence, merge
from scvi_graph.clustering._starts import first_labels


def partition(
    latent: np.ndarray, evidence: Evidence, settings: Settings, n_clusters: int | None, rng: np.random.Generator
) -> tuple[np.ndarray, Hierarchy]:
    """Give each cell's leaf, and the leaves' hierarchy."""
    leaves = kmeans(latent, min(settings.n_leaves, len(latent) // 8), rng, 5)
    n_clusters = n_clusters or 8
    if settings.partition != "merge":
        leaves = first_labels(settings.partition, latent, evidence.neighbors, n_clusters, rng)
    order, separations = merge(leaves, evidence)
    leaves = np.argsort(order)[leaves]
    return leaves, Hierarchy(separations, np.bincount(leaves), n_clusters)
