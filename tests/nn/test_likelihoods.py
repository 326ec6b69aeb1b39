import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from scvi.distributions import ZeroInflatedNegativeBinomial

from scvi_graph.nn import CovariateOffsets, MultinomialDecoder, ZINBDecoder
from scvi_graph.nn._likelihoods import log_gamma, multinomial_nll, zinb_nll


def problem(n_cells, n_genes, density, seed):
    """Counts, and three parameters for each."""
    rng = np.random.default_rng(seed)
    counts = rng.geometric(0.1, (n_cells, n_genes)) * (rng.random((n_cells, n_genes)) < density)
    return counts, rng.uniform(-4, 4, (3, n_cells, n_genes))


problems = st.builds(problem, st.integers(1, 8), st.integers(1, 12), st.sampled_from([0, 0.3, 1]), st.integers(0, 999))


def leaves(parameters, dtype=torch.float64):
    return [torch.tensor(values, dtype=dtype, requires_grad=True) for values in parameters]


def scipy_zinb(counts, log_means, log_dispersions, dropout_logits):
    """ZIGACL's equations 9 to 11, for each entry."""
    counted = stats.nbinom.logpmf(counts, np.exp(log_dispersions), special.expit(log_dispersions - log_means))
    dropped = np.where(counts == 0, special.log_expit(dropout_logits), -np.inf)
    return -np.logaddexp(dropped, special.log_expit(-dropout_logits) + counted)


@given(problems)
def test_the_multinomial_loss_is_scipys_without_its_coefficient(entries, problem):
    counts, (logits, *_) = problem
    shares, totals = special.softmax(logits, axis=1), counts.sum(axis=1)
    coefficients = special.gammaln(totals + 1) - special.gammaln(counts + 1).sum(axis=1)
    likelihoods = [
        stats.multinomial.logpmf(*cell) if cell[1] else 0 for cell in zip(counts, totals, shares, strict=True)
    ]
    (given_logits,) = leaves([logits])
    loss = multinomial_nll(given_logits, entries(counts))
    assert_allclose(loss.item(), (coefficients - likelihoods).sum() / counts.size, atol=1e-9)
    loss.backward()
    assert_allclose(given_logits.grad, (totals[:, None] * shares - counts) / counts.size, atol=1e-9)


def test_log_gamma_and_its_slope_equal_scipys():
    values = np.geomspace(1e-4, 1e7, 500)
    found, slopes = log_gamma(torch.tensor(values))
    assert_allclose(found, special.gammaln(values), rtol=1e-13, atol=1e-8)
    assert_allclose(slopes, special.digamma(values), rtol=1e-13, atol=1e-8)


@given(problems)
def test_zinb_equals_scipy(entries, problem):
    counts, parameters = problem
    assert_allclose(zinb_nll(*leaves(parameters), entries(counts)).item(), scipy_zinb(counts, *parameters).mean(), 1e-7)


@given(problems)
def test_zinb_and_its_gradients_equal_scvis(entries, problem):
    counts, parameters = problem
    ours, theirs = leaves(parameters), leaves(parameters)
    distribution = ZeroInflatedNegativeBinomial(mu=theirs[0].exp(), theta=theirs[1].exp(), zi_logits=theirs[2])
    found, expected = zinb_nll(*ours, entries(counts)), -distribution.log_prob(torch.tensor(counts).double()).mean()
    assert_allclose(found.item(), expected.item(), rtol=1e-5, atol=1e-6)
    (3 * found + 3 * expected).backward()
    for mine, other, values in zip(ours, theirs, parameters, strict=True):
        assert_allclose(mine.grad, other.grad, rtol=1e-4, atol=1e-4)
        assert_allclose(mine.detach(), values)


@pytest.mark.parametrize("count", [0, 1, 1000, 5_000_000])
@pytest.mark.parametrize("log_dispersion", [-6, 0, 6])
@pytest.mark.parametrize("log_mean", [-12, 7, 15.4])
def test_zinb_stays_accurate_in_single_precision(entries, count, log_dispersion, log_mean):
    counts, parameters = np.array([[count]]), np.array([log_mean, log_dispersion, -2], np.float32).reshape(3, 1, 1)
    ours = leaves(parameters, torch.float32)
    loss = zinb_nll(*ours, entries(counts, dtype=torch.float32))
    assert_allclose(loss.item(), scipy_zinb(counts, *parameters.astype(float)).item(), rtol=1e-4, atol=1e-4)
    loss.backward()
    for leaf, step in zip(ours, 1e-3 * np.eye(3)[..., None, None], strict=True):
        slope = (scipy_zinb(counts, *(parameters + step)) - scipy_zinb(counts, *(parameters - step))) / 2e-3
        assert_allclose(leaf.grad, slope, rtol=1e-3, atol=2e-3)


def test_zinb_is_finite_for_wild_parameters(entries):
    *parameters, counts = np.meshgrid(*[[-80.0, 0, 80]] * 3, [0, 1, 1e7])
    ours = leaves([values.reshape(9, 9) for values in parameters], torch.float32)
    loss = zinb_nll(*ours, entries(counts.reshape(9, 9), dtype=torch.float32))
    loss.backward()
    assert loss.isfinite()
    assert all(leaf.grad.isfinite().all() for leaf in ours)


def test_the_zinb_decoder_scales_its_means_by_the_size_factors(entries):
    torch.manual_seed(0)
    counts, size_factors = problem(4, 6, 0.5, 0)[0], np.array([0.5, 1, 2, 7])
    decoder = ZINBDecoder(3, [5, 7], 6, [1]).double().requires_grad_(False)
    hidden = decoder(torch.randn(4, 3).double(), torch.zeros(4, 1).long())
    log_means, log_dispersions, logits = (part.numpy() for part in decoder.distribution(hidden))
    expected = scipy_zinb(counts, log_means + np.log(size_factors)[:, None], log_dispersions, logits)
    assert_allclose(decoder.nll(hidden, entries(counts, size_factors)), expected.mean())
    means = special.expit(-logits) * np.exp(log_means)
    assert_allclose(decoder.shares(hidden), means / means.sum(axis=1, keepdims=True))


def test_a_decoder_starts_at_the_gene_means():
    decoder = MultinomialDecoder(3, [5], 4, [1]).requires_grad_(False)
    decoder.start_at(torch.tensor([0.0, 1, 3, 6]))
    assert_allclose(decoder.shares(torch.zeros(1, 5))[0], [0, 0.1, 0.3, 0.6], atol=1e-3)


def test_covariate_offsets_start_at_zero_and_category_zero_stays():
    offsets, codes = CovariateOffsets([3, 1], 2), torch.tensor([[0, 0], [1, 0], [2, 0], [2, 0]])
    found = offsets(torch.ones(4, 2), codes)
    assert (found == 1).all()
    found.sum().backward()
    assert offsets.tables[0].weight.grad[:, 0].tolist() == [0, 1, 2]
