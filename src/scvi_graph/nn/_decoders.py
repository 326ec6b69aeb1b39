"""From the embedding and the batch back to counts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scvi_graph.nn._likelihoods import LOG_DISPERSION_RANGE, Entries, multinomial_nll, zinb_nll

_FIRST_DROPOUT_LOGIT = -3.0
_LOG_OF_NOTHING = -40.0


class CovariateOffsets(nn.Module):
    """A learned vector for each category of each covariate. All start at zero, and category 0 stays there."""

    def __init__(self, n_categories: Sequence[int], width: int):
        super().__init__()
        self.tables: Any = nn.ModuleList(
            nn.Embedding.from_pretrained(torch.zeros(size, width), freeze=size == 1, padding_idx=0)
            for size in n_categories
        )

    def forward(self, values: Tensor, covariates: Tensor) -> Tensor:
        """Add each cell's vectors to its values."""
        for table, codes in zip(self.tables, covariates.unbind(dim=1), strict=True):
            if table.num_embeddings > 1:
                values = values + table(codes)
        return values


class Decoder(nn.Module):
    """A perceptron that sees the covariates, and gives each gene's log mean."""

    def __init__(self, n_latent: int, widths: Sequence[int], n_genes: int, n_categories: Sequence[int]):
        super().__init__()
        self.first = nn.Linear(n_latent, widths[0])
        self.covariates = CovariateOffsets(n_categories, widths[0])
        rest = (module for n_in, n_out in pairwise(widths) for module in (nn.Linear(n_in, n_out), nn.ReLU()))
        self.rest = nn.Sequential(nn.ReLU(), *rest)
        self.log_means = nn.Linear(widths[-1], n_genes)

    def start_at(self, means: Tensor) -> None:
        """Begin at each gene's mean, so that no steps are spent on learning it."""
        self.log_means.bias.data.copy_((means + 1e-4 * means.mean() + 1e-12).log())

    @contextmanager
    def without(self, is_missing: np.ndarray) -> Iterator[None]:
        """Expect no counts of some genes for a while, so that the zeros which stand in for them teach nothing."""
        genes = torch.from_numpy(np.flatnonzero(is_missing))
        kept = self.log_means.bias.data.cpu()[genes]
        self.log_means.bias.data[genes] = _LOG_OF_NOTHING
        try:
            yield
        finally:
            self.log_means.bias.data[genes] = kept.to(self.log_means.bias.device)

    def forward(self, latent: Tensor, covariates: Tensor) -> Tensor:
        """Give the last hidden layer, which `nll` and `shares` read."""
        return self.rest(self.covariates(self.first(latent), covariates))

    def nll(self, hidden: Tensor, counts: Entries) -> Tensor:
        """Give the negative log-likelihood, as a mean over cells and genes."""
        raise NotImplementedError

    def shares(self, hidden: Tensor) -> Tensor:
        """Give each gene's expected share of a cell's counts."""
        raise NotImplementedError


class MultinomialDecoder(Decoder):
    """scMGCA's decoder."""

    def nll(self, hidden: Tensor, counts: Entries) -> Tensor:
        """Give the negative log-likelihood, as a mean over cells and genes."""
        return multinomial_nll(self.log_means(hidden), counts)

    def shares(self, hidden: Tensor) -> Tensor:
        """Give each gene's expected share of a cell's counts."""
        return self.log_means(hidden).softmax(dim=1)


class ZINBDecoder(Decoder):
    """ZIGACL's decoder (equations 5 to 8)."""

    def __init__(self, n_latent: int, widths: Sequence[int], n_genes: int, n_categories: Sequence[int]):
        super().__init__(n_latent, widths, n_genes, n_categories)
        self.log_dispersions = nn.Linear(widths[-1], n_genes)
        self.dropout_logits = nn.Linear(widths[-1], n_genes)
        nn.init.constant_(self.dropout_logits.bias, _FIRST_DROPOUT_LOGIT)

    def distribution(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Give the log mean at a size factor of one, the log dispersion θ, and the logit of the dropout π."""
        log_dispersions = self.log_dispersions(hidden).clamp(*LOG_DISPERSION_RANGE)
        return self.log_means(hidden), log_dispersions, self.dropout_logits(hidden)

    def nll(self, hidden: Tensor, counts: Entries) -> Tensor:
        """Give the negative log-likelihood, as a mean over cells and genes."""
        log_means = self.log_means(hidden) + counts.size_factors.log()[:, None]
        return zinb_nll(log_means, self.log_dispersions(hidden), self.dropout_logits(hidden), counts)

    def shares(self, hidden: Tensor) -> Tensor:
        """Give each gene's expected share of a cell's counts, from (1 - π) μ."""
        log_means, _, dropout_logits = self.distribution(hidden)
        return (log_means + nn.functional.logsigmoid(-dropout_logits)).softmax(dim=1)
