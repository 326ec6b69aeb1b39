import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special
from scipy.spatial.distance import cdist

from scvi_graph.nn import InnerProductDecoder, contrastive_loss


@given(st.integers(1, 150), st.integers(0, 999))
def test_the_inner_product_loss_follows_equations_9_and_10(n_cells, seed):
    torch.manual_seed(seed)
    latent = torch.randn(n_cells, 4).double().requires_grad_()
    adjacency = torch.rand(n_cells, n_cells).double() * (torch.rand(n_cells, n_cells) < 0.2)
    decoder = InnerProductDecoder(4).double()
    loss = decoder(latent, adjacency)

    widened = latent @ decoder.widen.weight.T + decoder.widen.bias
    products = widened @ decoder.bilinear.weight.T @ widened.T
    assert_allclose(loss.item(), np.square(special.expit(products.detach().numpy()) - adjacency.numpy()).mean())
    leaves = [latent, *decoder.parameters()]
    expected = torch.autograd.grad((products.sigmoid() - adjacency).square().mean(), leaves)
    for found, wanted in zip(torch.autograd.grad(loss, leaves), expected, strict=True):
        assert_allclose(found, wanted, atol=1e-9)


@given(st.integers(1, 30), st.integers(0, 999))
def test_the_contrastive_loss_picks_a_partner_by_a_cauchy_kernel(n_cells, seed):
    rng = np.random.default_rng(seed)
    (cells, partners), covariates = rng.normal(size=(2, n_cells, 3)), rng.integers(2, size=(n_cells, 2))
    kernel = (cdist(covariates, covariates) == 0) / (1 + cdist(cells, partners) ** 2)
    found = contrastive_loss(*map(torch.from_numpy, (cells, partners, covariates)))
    assert_allclose(found, -np.log(np.diag(kernel) / kernel.sum(axis=1)).mean(), atol=1e-6)


def test_pulling_batches_apart_gains_nothing():
    torch.manual_seed(0)
    cells, partners, batches = torch.randn(20, 3), torch.randn(20, 3), torch.arange(20)[:, None] % 2
    together, apart = (contrastive_loss(cells + s * batches, partners + s * batches, batches) for s in (0, 5))
    assert abs(together - apart) < 1e-4
