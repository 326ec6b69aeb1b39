"""Losses that make the embedding reproduce the graph."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from scvi_graph.nn._gradients import with_known_gradient
from scvi_graph.utils.parallel import slices

_BILINEAR_WIDTH = 32
_BLOCK_ROWS = 64
_LOG_OF_NOTHING = math.log(1e-12)


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """Give the squared distance of every pair, in full precision even under autocast."""
    with torch.autocast(first.device.type, enabled=False):
        precision = torch.promote_types(first.dtype, torch.float32)
        first, second = first.to(precision), second.to(precision)
        norms = first.square().sum(dim=1, keepdim=True) + second.square().sum(dim=1)
        return torch.addmm(norms, first, second.T, alpha=-2).clamp(min=0)


def contrastive_loss(cells: Tensor, partners: Tensor, covariates: Tensor) -> Tensor:
    """Ask each cell to pick its own neighbour among the others' neighbours, by a Cauchy kernel.

    Rivals drawn for cells of other batches do not count: beating them would reward telling batches apart.
    """
    logits = -squared_distances(cells, partners).log1p()
    other_batch = (covariates[:, None] != covariates).any(dim=2)
    logits = logits + other_batch * _LOG_OF_NOTHING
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
        pair = (values.to(adjacency.dtype) for values in (self.bilinear(widened), widened))
        return with_known_gradient(partial(_squared_error, adjacency=adjacency), *pair) / adjacency.numel()


def _squared_error(left: Tensor, right: Tensor, adjacency: Tensor) -> tuple[Tensor, ...]:
    """Sum (σ(left rightᵀ) - A)² over blocks of rows that stay in the cache."""
    total, by_left, by_right = left.new_zeros(()), torch.empty_like(left), torch.zeros_like(right)
    for rows in slices(len(left), _BLOCK_ROWS if left.is_cpu else len(left)):
        # Beyond the clamp, the slopes are subnormal numbers, which slow a CPU down many times.
        predicted = (left[rows] @ right.T).clamp_(min=-20).sigmoid_()
        errors = predicted - adjacency[rows]
        total += errors.view(-1) @ errors.view(-1)
        slopes = errors.mul_(predicted).mul_(predicted.neg_().add_(1))
        torch.mm(slopes, right, out=by_left[rows])
        by_right.addmm_(slopes.T, left[rows])
    return total, 2 * by_left, 2 * by_right
