import numpy as np
import pytest
import scanpy as sc
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, stats

from scvi_graph import datasets
from scvi_graph.preprocessing._genes import deviance, normalised_dispersion, rank_genes


def with_totals(counts):
    counts = sparse.csr_array(counts, dtype=np.float32)
    return counts, counts.sum(axis=1)


@given(st.integers(1, 40), st.integers(2, 15), st.integers(0, 999))
def test_deviance_is_twice_the_poisson_likelihood_ratio(n_cells, n_genes, seed):
    counts = np.random.default_rng(seed).negative_binomial(0.5, 0.2, (n_cells, n_genes))
    counts[:, 0] += 1
    constant = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    expected = 2 * (stats.poisson.logpmf(counts, counts) - stats.poisson.logpmf(counts, constant)).sum(axis=0)
    assert_allclose(deviance(*with_totals(counts)), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_normalised_dispersion_equals_scanpys(seed):
    adata = datasets.simulate(200, 300, seed=seed)
    adata = adata[:, np.asarray((adata.X > 0).sum(axis=0)).ravel() > 0].copy()
    found = normalised_dispersion(*with_totals(adata.X))
    adata.X = np.log1p(adata.X.toarray() / adata.X.sum(axis=1).A * np.median(adata.X.sum(axis=1).A))
    assert_allclose(found, sc.pp.highly_variable_genes(adata, inplace=False)["dispersions_norm"], atol=1e-3)


@pytest.mark.parametrize("method", ["deviance", "dispersion"])
def test_genes_rank_by_their_variation_within_batches(method):
    rng = np.random.default_rng(0)
    batches, types = np.arange(400) % 2, np.arange(400) // 200
    means = np.tile(np.geomspace(1, 10, 400), (400, 1))
    means[:, 200] *= np.where(types, 1.6, 0.4)
    means[:, 201] *= np.where(batches, 1.9, 0.1)
    means[:, 0] = 0
    counts, totals = with_totals(rng.poisson(means))
    assert rank_genes(counts, totals, 0 * batches, method)[0] == 201
    order = rank_genes(counts, totals, batches, method).tolist()
    assert order[0] == 200
    assert order.index(201) > 10
    assert order.index(0) > 390
