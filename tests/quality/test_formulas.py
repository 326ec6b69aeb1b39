import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, stats

from scvi_graph.quality._damage import strangeness
from scvi_graph.quality._doublets import doublet_probabilities
from scvi_graph.quality._perceptron import Perceptron
from scvi_graph.quality._profiles import excess_spread, log_likelihoods, log_overdispersed

seeds = st.integers(0, 1000)


def draw(seed):
    rng = np.random.default_rng(seed)
    return rng.poisson(rng.gamma(1, 3, (6, 8))).astype(np.float32) + np.eye(6, 8, dtype=np.float32), rng


@given(seeds)
def test_overdispersion_is_scipys_dirichlet_multinomial(seed):
    counts, rng = draw(seed)
    shares, depths = rng.dirichlet(np.full(8, 3)), counts.sum(axis=1).astype(int)
    found = log_overdispersed(sparse.csr_array(counts), shares, np.array([4.0, 300.0]))
    plain = stats.multinomial.logpmf(counts, depths, shares)
    expected = [stats.dirichlet_multinomial.logpmf(counts.astype(int), c * shares, depths) - plain for c in (4, 300)]
    np.testing.assert_allclose(found.T, expected, atol=1e-4)


@given(seeds)
def test_a_barcode_is_compared_with_its_profile_without_itself(seed):
    counts, rng = draw(seed)
    own = np.array([0, 0, 1, 1, -1, -1])
    profiles = rng.uniform(1, 5, (2, 8)) + np.array([counts[own == label].sum(axis=0) for label in range(2)])
    found = log_likelihoods(sparse.csr_array(counts), profiles, own)
    for row, label in np.ndindex(6, 2):
        profile = profiles[label] - counts[row] * (own[row] == label)
        assert found[row, label] == pytest.approx(counts[row] @ np.log(profile / profile.sum()), rel=1e-4)


@pytest.mark.parametrize("depth", [10, 1000])
def test_the_spread_is_the_chi_squared_distance_at_any_depth(depth):
    drawn_from, shares = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.3, 0.5])
    counts = sparse.csr_array(np.random.default_rng(0).multinomial(depth, drawn_from, 20_000).astype(float))
    assert excess_spread(counts, shares) == pytest.approx(((drawn_from - shares) ** 2 / shares).sum(), abs=0.02)
    assert excess_spread(counts, drawn_from) == pytest.approx(0, abs=0.02)


def test_another_kind_is_strange_and_a_shallow_cell_is_not():
    rng = np.random.default_rng(0)
    own, other = rng.dirichlet(np.ones(50), 2)
    cells = np.array([rng.multinomial(200, own), rng.multinomial(200, other)])
    shallow, foreign = strangeness(cells, rng.multinomial(3000, own, (2, 9)))
    assert shallow < 1
    assert foreign > 10


@given(seeds)
def test_the_gradients_are_torchs(seed):
    rng = np.random.default_rng(seed)
    network, features, classes = Perceptron.create([4, 6, 5, 3], rng), rng.normal(size=(9, 4)), rng.integers(3, size=9)
    layers, state = (
        [torch.tensor(layer, requires_grad=True) for layer in network.layers],
        torch.tensor(features).float(),
    )
    for depth, layer in enumerate(layers):
        state = (state.relu() if depth else state) @ layer[:-1] + layer[-1]
    torch.nn.functional.cross_entropy(state, torch.tensor(classes)).backward()
    for found, layer in zip(network.gradients(features.astype(np.float32), classes), layers, strict=True):
        np.testing.assert_allclose(found, layer.grad, atol=1e-6)


@pytest.mark.parametrize("n_doublets", [0, 20, 200])
def test_doublet_probabilities_follow_bayes_rule_at_the_likeliest_rate(n_doublets):
    rng, doublet, single = np.random.default_rng(0), stats.norm(4), stats.norm(0)
    values = np.append(doublet.rvs(n_doublets, rng), single.rvs(2000, rng))

    def density(rate):
        return rate * doublet.pdf(values) + (1 - rate) * single.pdf(values)

    rate = optimize.minimize_scalar(lambda rate: -np.log(density(rate)).sum(), bounds=(0, 1), options={"xatol": 1e-9}).x
    found = doublet_probabilities(doublet.logpdf(values) - single.logpdf(values))
    np.testing.assert_allclose(found, rate * doublet.pdf(values) / density(rate), atol=1e-3)
    assert found.sum() == pytest.approx(n_doublets, abs=5)
