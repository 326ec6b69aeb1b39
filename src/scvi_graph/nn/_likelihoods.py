"""Likelihoods of sparse counts."""

import math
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
    (log_upper, upper_slope), (log_lower, lower_slope) = log_gamma(x64 + theta64), log_gamma(theta64)
    log_coefficients = log_upper - log_lower - log_gamma(x64 + 1)[0]
    total = total - (log_coefficients + x64 * logsigmoid(odds_at_counts.double())).sum().to(total.dtype)

    posterior = as_count.sigmoid_()
    by_mean = log_odds.sigmoid_().mul_(dispersions).mul_(posterior)
    by_mean.view(-1).index_add_(0, places, x * torch.sigmoid(-odds_at_counts), alpha=-1)
    by_dispersion = nb_zero_nll.mul_(posterior).sub_(by_mean)
    rise = theta64 * (upper_slope - lower_slope)
    by_dispersion.view(-1).index_add_(0, places, rise.to(x.dtype), alpha=-1)
    by_dropout = posterior.add_(dropout_logits.sigmoid()).sub_(1)
    return total, by_mean, by_dispersion, by_dropout


def log_gamma(z: Tensor) -> tuple[Tensor, Tensor]:
    """Give log Γ(z) and its derivative, to 1e-8, by Stirling's series at z + 4. torch's are several times slower."""
    shifted, outer = z + 4, (z + 3).mul_(z)
    inverse, log_shifted, rising = shifted.reciprocal(), shifted.log(), (outer + 2).mul_(outer)  # z(z+1)(z+2)(z+3)
    square = inverse.square()

    def series(*coefficients: float) -> Tensor:
        found = square * coefficients[-1]
        for coefficient in coefficients[-2:0:-1]:
            found.add_(coefficient).mul_(square)
        return found.add_(coefficients[0])

    value = series(1 / 12, -1 / 360, 1 / 1260, -1 / 1680).mul_(inverse).add_(math.log(2 * math.pi) / 2)
    value.addcmul_(shifted - 0.5, log_shifted).sub_(shifted).sub_(rising.log())
    slope = log_shifted.sub_(inverse, alpha=0.5).addcmul_(series(1 / 12, -1 / 120, 1 / 252, -1 / 240), square, value=-1)
    return value, slope.addcdiv_(outer.add_(1).mul_(shifted.sub_(2.5)), rising, value=-4)
