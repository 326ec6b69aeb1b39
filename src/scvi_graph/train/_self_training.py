"""The cluster head's start, its targets, and its final state."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from scvi_graph.clustering import ClusteringData, Hierarchy, joint_counts, partition
from scvi_graph.graph import GraphData
from scvi_graph.module import GraphModule
from scvi_graph.nn import sharpened
from scvi_graph.train._inference import log_assignments
from scvi_graph.train._training_set import TrainingSet
from scvi_graph.utils.arrays import group_means
from scvi_graph.utils.kmeans import kmeans, nearest


def clustering_data(graph: GraphData, training_set: TrainingSet) -> ClusteringData:
    """Collect what the data themselves say about the clustered cells."""
    positions = training_set.clustered
    cells = training_set.cells[positions]
    counts = training_set.counts if len(positions) == len(training_set.cells) else training_set.counts[positions]
    proteins = None if training_set.proteins is None else training_set.proteins.counts[positions]
    return ClusteringData(joint_counts(counts, proteins), graph.points[cells], graph.covariates[cells, 0])


@dataclass(frozen=True)
class ClusterTargets:
    """What all ranks must agree on during self-training."""

    hierarchy: Hierarchy
    #: The leaves' centres at the start.
    centres: np.ndarray
    #: P, for the training set's clustered cells.
    targets: np.ndarray
    #: Their most likely clusters when P was last made.
    labels: np.ndarray
    #: Whether self-training should stop.
    is_settled: bool

    @classmethod
    def start(
        cls, latent: np.ndarray, data: ClusteringData, method: str, n_clusters: int | None, rng: np.random.Generator
    ) -> Self:
        """Partition the clustered cells, whose embedding `latent` is."""
        leaves, hierarchy = partition(latent, data, method, n_clusters, rng)
        if n_clusters is not None and hierarchy.n_clusters < n_clusters:
            raise _too_alike(n_clusters)
        labels = hierarchy.cut()[leaves]
        targets = np.eye(hierarchy.n_clusters, dtype=np.float32)[labels]
        centres = group_means(latent, leaves, len(hierarchy.sizes))
        return cls(hierarchy, centres, targets, labels, is_settled=hierarchy.n_clusters == 1)

    def refreshed(self, module: GraphModule, latent: np.ndarray, tolerance: float) -> Self:
        """Sharpen the head's assignment into a new target, which is settled if under `tolerance` of labels moved."""
        assignments = torch.cat(list(log_assignments(module, latent))).exp()
        labels = assignments.argmax(dim=1).numpy()
        is_settled = bool(np.mean(labels != self.labels) < tolerance)
        return replace(self, targets=sharpened(assignments).numpy(), labels=labels, is_settled=is_settled)


def place_head(module: GraphModule, centres: np.ndarray, hierarchy: Hierarchy) -> None:
    """Give the head its centres, grouped at the hierarchy's chosen level."""
    module.head.place(torch.from_numpy(centres).to(module.device), torch.from_numpy(hierarchy.cut()).to(module.device))


def settle_head(
    module: GraphModule, latent: np.ndarray, is_empty: np.ndarray, hierarchy: Hierarchy, rng: np.random.Generator
) -> Hierarchy:
    """Count every cell toward its leaf, drop the leaves that lost all theirs, and number the clusters by size.

    Where too few leaves are left for the clusters, the largest are halved.
    """
    centres = module.head.leaf_centres()
    n_clusters = hierarchy.n_clusters
    latent, blank = latent[~is_empty], latent[is_empty]
    for _ in range(2 * n_clusters + 1):
        leaves = nearest(latent, centres)
        sizes = np.bincount(leaves, minlength=len(centres))
        hierarchy, kept = hierarchy.resized(sizes), np.flatnonzero(sizes)
        centres, leaves = centres[kept], np.searchsorted(kept, leaves)
        if len(centres) >= n_clusters:
            sizes = hierarchy.sizes + np.bincount(nearest(blank, centres), minlength=len(centres))
            hierarchy = replace(hierarchy, sizes=sizes)
            place_head(module, centres, hierarchy)
            return hierarchy
        widest = np.bincount(leaves, np.square(latent - group_means(latent, leaves, len(kept))[leaves]).sum(1)).argmax()
        cells = latent[leaves == widest]
        halves = group_means(cells, kmeans(cells, min(2, len(cells)), rng), 2)
        centres = np.vstack([centres[:widest], halves, centres[widest + 1 :]])
        hierarchy = Hierarchy(np.insert(hierarchy.separations, widest, 0), np.ones(len(centres)), n_clusters)
    raise _too_alike(n_clusters)


def _too_alike(n_clusters: int) -> ValueError:
    return ValueError(f"The cells are too alike to form {n_clusters} clusters. Ask for fewer with `n_clusters=`.")
