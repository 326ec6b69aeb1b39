"""Likelihoods of sparse counts."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from scvi_graph.nn._gradients import with_known_gradient

LOG_DISPERSION_RANGE = -9.0, 9.0


@dataclass
class Entries:
    """The non-zero counts of a minibatch."""

    #: Of each count in the flattened cells x genes matrix.
    positions: Tensor
    #: The counts.
    values: Tensor
    #: Each cell's total over the median total.
    size_factors: Tensor


def multinomial_nll(logits: Tensor, counts: Entries) -> Tensor:
    """Give -Σ x log softmax(logits) (scMGCA, equations 13 and 15), as a mean over cells and genes."""
    log_shares = torch.log_softmax(logits, dim=1, dtype=counts.values.dtype)
    return -(log_shares.view(-1).index_select(0, counts.positions) * counts.values).sum() / logits.numel()


def zinb_nll(log_means: Tensor, log_dispersions: Tensor, dropout_logits: Tensor, counts: Entries) -> Tensor:
    """Give the zero-inflated negative binomial's negative log-likelihood (ZIGACL, equations 9 to 11), as a mean."""
    precision = torch.promote_types(log_means.dtype, torch.float32)
    parameters = (values.to(precision) for values in (log_means, log_dispersions, dropout_logits))
    return with_known_gradient(partial(_zinb, counts=counts), *parameters) / log_means.numel()


def _zinb(log_means: Tensor, log_dispersions: Tensor, dropout_logits: Tensor, counts: Entries) -> tuple[Tensor, ...]:
    """Score every entry as a zero, then correct the few others, which alone need `lgamma`."""
    places, x = counts.positions, counts.values.to(log_means.dtype)

    def at_counts(values: Tensor) -> Tensor:
        return values.reshape(-1).index_select(0, places)

    log_dispersions = log_dispersions.clamp(*LOG_DISPERSION_RANGE)
    log_odds = log_means - log_dispersions
    dispersions = log_dispersions.exp_()
    theta, odds_at_counts = at_counts(dispersions), at_counts(log_odds)
    nb_zero_nll = softplus(log_odds).mul_(dispersions)
    # The log odds that an entry is a count and not a dropout, which a non-zero entry is for certain.
    as_count = torch.add(dropout_logits, nb_zero_nll).neg_()
    as_count.view(-1).index_fill_(0, places, torch.inf)
    # A zero's likelihood is (1 - π) NB(0) / σ(as_count).
    total = logsigmoid(as_count).add_(nb_zero_nll).sum() + softplus(dropout_logits).sum()
    # In double precision: the lgammas of counts in the millions cancel to a few units.
    x64, theta64 = x.double(), theta.double()
    log_coefficients = torch.lgamma(x64 + theta64) - torch.lgamma(theta64) - torch.lgamma(x64 + 1)
    total = total - (log_coefficients + x64 * logsigmoid(odds_at_counts.double())).sum().to(total.dtype)

    posterior = as_count.sigmoid_()
    by_mean = log_odds.sigmoid_().mul_(dispersions).mul_(posterior)
    by_mean.view(-1).index_add_(0, places, x * torch.sigmoid(-odds_at_counts), alpha=-1)
    by_dispersion = nb_zero_nll.mul_(posterior).sub_(by_mean)
    rise = theta64 * (torch.digamma(x64 + theta64) - torch.digamma(theta64))
    by_dispersion.view(-1).index_add_(0, places, rise.to(x.dtype), alpha=-1)
    by_dropout = posterior.add_(dropout_logits.sigmoid()).sub_(1)
    return total, by_mean, by_dispersion, by_dropout
