"""Losses that make the embedding reproduce the graph."""

import math

import torch
from torch import Tensor, nn

_BILINEAR_WIDTH = 32


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """Give the squared distance of every pair, in full precision even under autocast."""
    with torch.autocast(first.device.type, enabled=False):
        precision = torch.promote_types(first.dtype, torch.float32)
        first, second = first.to(precision), second.to(precision)
        norms = first.square().sum(dim=1, keepdim=True) + second.square().sum(dim=1)
        return torch.addmm(norms, first, second.T, alpha=-2).clamp(min=0)


def contrastive_loss(cells: Tensor, partners: Tensor, covariates: Tensor, cross_batch_repulsion: float) -> Tensor:
    """Ask each cell to pick its own neighbour among the others' neighbours, by a Cauchy kernel.

    Rivals drawn for cells of other batches count for less: beating them would reward telling batches apart.
    """
    logits = -squared_distances(cells, partners).log1p()
    other_batch = (covariates[:, None] != covariates).any(dim=2)
    logits = logits + other_batch * math.log(max(cross_batch_repulsion, 1e-12))
    return -logits.log_softmax(dim=1).diagonal().mean()


class InnerProductDecoder(nn.Module):
    """scMGCA's equations 9 and 10, through a learned bilinear map."""

    def __init__(self, n_latent: int):
        super().__init__()
        self.widen = nn.Linear(n_latent, _BILINEAR_WIDTH)
        self.bilinear = nn.Linear(_BILINEAR_WIDTH, _BILINEAR_WIDTH, bias=False)

    def forward(self, latent: Tensor, adjacency: Tensor) -> Tensor:
        """Give the mean squared error over all pairs of a minibatch."""
        widened = self.widen(latent)
        return nn.functional.mse_loss((self.bilinear(widened) @ widened.T).sigmoid_(), adjacency)
