"""Likelihoods of sparse counts."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus


@dataclass
class Entries:
    """The non-zero counts of a minibatch.

    Attributes
    ----------
    positions
        Of each count in the flattened cells x genes matrix.
    values
        The counts.
    size_factors
        Each cell's total over the median total.
    """

    positions: Tensor
    values: Tensor
    size_factors: Tensor


def multinomial_nll(logits: Tensor, counts: Entries) -> Tensor:
    """Give -Σ x log softmax(logits) (scMGCA, equations 13 and 15), as a mean over cells and genes."""
    log_shares = torch.log_softmax(logits, dim=1, dtype=counts.values.dtype)
    return -(log_shares.view(-1).index_select(0, counts.positions) * counts.values).sum() / logits.numel()


def zinb_nll(log_means: Tensor, log_dispersions: Tensor, dropout_logits: Tensor, counts: Entries) -> Tensor:
    """Give the zero-inflated negative binomial's negative log-likelihood (ZIGACL, equations 9 to 11), as a mean.

    Every entry is first scored as a zero, and only the non-zero ones then go through `lgamma`.
    """
    dispersions = log_dispersions.exp()
    log_odds = log_means - log_dispersions
    log_nb_zero = -dispersions * softplus(log_odds)
    # log P(0) = log(1 - π) + log(exp(logit) + NB(0)), and log(1 - π) is common to both cases.
    as_zero = log_nb_zero + softplus(dropout_logits - log_nb_zero)

    def at_counts(values: Tensor) -> Tensor:
        return values.reshape(-1).index_select(0, counts.positions)

    # In double precision: the lgammas of counts in the millions cancel to a few units.
    x, theta = counts.values.double(), at_counts(dispersions).double()
    log_coefficients = torch.lgamma(x + theta) - torch.lgamma(theta) - torch.lgamma(x + 1)
    as_count = log_coefficients + at_counts(log_nb_zero) - x * softplus(-at_counts(log_odds))
    is_zero = torch.ones_like(as_zero).view(-1).index_fill_(0, counts.positions, 0).view_as(as_zero)
    total = (as_zero * is_zero - softplus(dropout_logits)).sum() + as_count.sum()
    return (-total / log_means.numel()).to(log_means.dtype)
