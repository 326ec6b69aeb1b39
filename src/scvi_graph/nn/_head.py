"""Soft cluster assignment and its self-training target."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scvi_graph.nn._graph_losses import squared_distances


class ClusterHead(nn.Module):
    """Student's t assignment, Q. A cluster is as near as the nearest of its centres, so it can have any shape.

    Room for the centres is made at the start, because data-parallel training fixes the parameters then.
    With one centre for each cluster this is scMGCA's equation 17.
    """

    leaf_clusters: Tensor

    def __init__(self, capacity: int, n_latent: int, degrees_of_freedom: float):
        super().__init__()
        self.centres = nn.Parameter(torch.zeros(capacity, n_latent))
        self.register_buffer("leaf_clusters", torch.full((capacity,), -1))
        self.degrees_of_freedom = degrees_of_freedom
        self.n_leaves = self.n_clusters = 0
        self.register_load_state_dict_post_hook(_recount)

    def place(self, centres: Tensor, leaf_clusters: Tensor) -> None:
        """Set the centres, and the cluster that each belongs to."""
        self.centres.data.zero_()[: len(centres)] = centres
        self.leaf_clusters.fill_(-1)[: len(centres)] = leaf_clusters
        _recount(self)

    def leaf_centres(self) -> np.ndarray:
        """Give a copy of the centres that are in use."""
        return self.centres[: self.n_leaves].detach().cpu().numpy().copy()

    def forward(self, latent: Tensor, leaf_clusters: Tensor | None = None) -> Tensor:
        """Give log Q, cells x clusters, under the head's grouping of the centres or another."""
        if leaf_clusters is None:
            leaf_clusters, n_clusters = self.leaf_clusters[: self.n_leaves], self.n_clusters
        else:
            n_clusters = int(leaf_clusters.max()) + 1
        to_leaves = squared_distances(latent, self.centres[: self.n_leaves])
        to_clusters = to_leaves.new_full((len(latent), n_clusters), torch.inf).scatter_reduce(
            1, leaf_clusters.expand_as(to_leaves), to_leaves, "amin"
        )
        freedom = self.degrees_of_freedom
        return (-(freedom + 1) / 2 * (to_clusters / freedom).log1p()).log_softmax(dim=1)


def _recount(head: ClusterHead, *_: Any) -> None:
    # Plain numbers, so that no training step waits for the device.
    head.n_leaves, head.n_clusters = int((head.leaf_clusters >= 0).sum()), int(head.leaf_clusters.max()) + 1


def sharpened(assignments: Tensor) -> Tensor:
    """Give the target P: Q squared over each cluster's frequency, normalised (scMGCA, equation 18)."""
    weights = assignments.square() / assignments.sum(dim=0)
    return weights / weights.sum(dim=1, keepdim=True)


def cluster_loss(log_assignments: Tensor, targets: Tensor) -> Tensor:
    """Give KL(P‖Q), as a mean over cells."""
    return nn.functional.kl_div(log_assignments, targets, reduction="batchmean")
