"""Two ways to score genes from a trained module alone."""

import numpy as np
import torch

from scvi_graph.module import GraphModule
from scvi_graph.preprocessing import Preprocessor
from scvi_graph.train import evaluating
from scvi_graph.utils.arrays import indicator


def weight_spread(module: GraphModule, preprocessor: Preprocessor) -> np.ndarray:
    """Give the scMGCA paper's score: each gene's spread of weights into the more varied half of the hidden units."""
    first, second = (layer.effective_weight().detach().cpu().numpy().T for layer in module.encoder.layers[:2])
    if module.settings.encoder_input == "pcs":
        first = preprocessor.components @ first[preprocessor.n_protein_pcs :]
    varied = np.argsort(-second.std(axis=1), kind="stable")[: max(len(second) // 2, 1)]
    return first[:, varied].std(axis=1)


def cluster_attribution(module: GraphModule, leaf_sizes: np.ndarray, leaf_clusters: np.ndarray) -> np.ndarray:
    """Give clusters x genes: how far the decoded share in a cluster exceeds the mean share in the other clusters.

    Shares are compared by their fourth roots, between which neither the most nor the least expressed genes dominate.
    """
    centres = torch.from_numpy(module.head.leaf_centres()).to(module.device)
    no_batch = torch.zeros((len(centres), len(module.sizes.n_categories)), dtype=torch.int64, device=module.device)
    with evaluating(module):
        shares = module.decoder.shares(module.decoder(centres, no_batch)).cpu().numpy()
    members = indicator(leaf_clusters, leaf_clusters.max() + 1, leaf_sizes)
    profiles = members @ shares / members.sum(axis=1)[:, None]
    if len(profiles) == 1:
        # With no other cluster, the genes that vary within this one.
        return (shares**0.25).std(axis=0, keepdims=True)
    others = np.maximum(profiles.sum(axis=0) - profiles, 0) / (len(profiles) - 1)
    return profiles**0.25 - others**0.25
