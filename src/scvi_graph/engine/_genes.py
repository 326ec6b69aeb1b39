"""What a trained module says about genes."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from scvi_graph.module import GraphModule
from scvi_graph.preprocessing import Preprocessor
from scvi_graph.train import evaluating
from scvi_graph.utils.arrays import indicator
from scvi_graph.utils.limits import check_memory
from scvi_graph.utils.parallel import progress, slices

_CHUNK_CELLS = 2048

#: Takes cells x genes from the decoder's last hidden layer.
type Readout = Callable[[torch.Tensor], torch.Tensor]


def decode(
    module: GraphModule,
    read: Readout,
    latent: np.ndarray,
    covariates: np.ndarray,
    genes: np.ndarray,
    batches: Sequence[int | None],
) -> np.ndarray:
    """Give cells x `genes` of a readout, averaged over `batches`, or without any in each cell's own."""
    job = f"A table of {len(latent):,} cells x {len(genes):,} genes"
    check_memory(4 * len(latent) * len(genes), job, "Pass `gene_list=` or `indices=`.")
    values = np.zeros((len(latent), len(genes)), dtype=np.float32)
    with evaluating(module):
        for rows in progress(slices(len(latent), _CHUNK_CELLS), "Decoding"):
            cells, codes = (torch.tensor(part[rows], device=module.device) for part in (latent, covariates))
            for batch in batches or [None]:
                if batch is not None:
                    codes[:, 0] = batch
                values[rows] += read(module.decoder(cells, codes)).cpu().numpy().take(genes, 1) / (len(batches) or 1)
    return values


def weight_spread(module: GraphModule, preprocessor: Preprocessor) -> np.ndarray:
    """Give the scMGCA paper's score: each gene's spread of weights into the more varied half of the hidden units."""
    first, second = (layer.effective_weight().detach().cpu().numpy().T for layer in module.encoder.layers[:2])
    if preprocessor.settings.encoder_input == "pcs":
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
