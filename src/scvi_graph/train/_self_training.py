"""The cluster head's start, its targets, and its final state."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from scvi_graph.clustering import Hierarchy, Partition, exactly
from scvi_graph.module import GraphModule
from scvi_graph.nn import sharpened
from scvi_graph.train._inference import log_assignments
from scvi_graph.utils.arrays import group_means
from scvi_graph.utils.kmeans import nearest


@dataclass(frozen=True)
class ClusterTargets:
    """What all ranks must agree on during self-training."""

    hierarchy: Hierarchy
    #: The leaves' centres at the start, and the cluster that each belongs to.
    centres: np.ndarray
    leaf_clusters: np.ndarray
    #: The clusters of the training set's clustered cells.
    labels: np.ndarray
    #: P, once it is more than those labels.
    targets: np.ndarray | None = None
    #: Whether self-training should stop.
    is_settled: bool = False

    @classmethod
    def start(cls, latent: np.ndarray, found: Partition) -> Self:
        """Put a centre in each leaf of the clustered cells, whose embedding `latent` is."""
        centres = group_means(latent, found.leaves, len(found.hierarchy.sizes))
        labels = found.leaf_targets[found.leaves]
        return cls(found.hierarchy, centres, found.leaf_targets, labels, is_settled=not labels.any())

    def refreshed(self, module: GraphModule, latent: np.ndarray, tolerance: float) -> Self:
        """Sharpen the head's assignment into a new target, which is settled if under `tolerance` of labels moved."""
        assignments = torch.cat(list(log_assignments(module, latent))).exp()
        labels = assignments.argmax(dim=1).numpy()
        is_settled = bool(np.mean(labels != self.labels) < tolerance)
        return replace(self, targets=sharpened(assignments).numpy(), labels=labels, is_settled=is_settled)


def place_head(module: GraphModule, centres: np.ndarray, leaf_clusters: np.ndarray) -> None:
    """Give the head its centres, and their clusters."""
    module.head.place(torch.from_numpy(centres).to(module.device), torch.from_numpy(leaf_clusters).to(module.device))


def settle_head(module: GraphModule, latent: np.ndarray, hierarchy: Hierarchy, n_clusters: int | None) -> Hierarchy:
    """Count every cell toward its leaf, and drop the leaves that lost all theirs. Any `n_clusters` are kept up."""
    centres = module.head.leaf_centres()
    for _ in range(len(centres)):
        leaves = nearest(latent, centres)
        sizes = np.bincount(leaves, minlength=len(centres))
        hierarchy, centres = hierarchy.resized(sizes), centres[sizes > 0]
        leaves, hierarchy = exactly(latent, np.cumsum(sizes > 0)[leaves] - 1, hierarchy, n_clusters)
        if len(hierarchy.sizes) == len(centres):
            break
        centres = group_means(latent, leaves, len(hierarchy.sizes))
    place_head(module, centres, hierarchy.cut())
    return hierarchy
