import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import fractional_matrix_power
from scipy.spatial.distance import cdist
from scvi_graph.preprocessing._focus import explained_variance, neighbor_averaging, whitening

from scvi_graph.preprocessing import _focus

GROUPS = np.repeat(np.arange(3), [50, 40, 30])
POINTS = (np.eye(3)[GROUPS] + np.random.default_rng(0).normal(0, 0.1, (120, 3))).astype(np.float32)


def plain_averaging():
    ranks = cdist(POINTS, POINTS).argsort(axis=1).argsort(axis=1)
    return ((ranks >= 1) & (ranks <= 8)) / 8


def test_each_cell_averages_its_eight_nearest_others():
    np.testing.assert_array_equal(neighbor_averaging(POINTS).toarray(), plain_averaging())


@pytest.mark.parametrize("block_entries", [500, 10_000])
def test_explained_variance_is_morans_i(monkeypatch, block_entries):
    monkeypatch.setattr(_focus, "_BLOCK_ENTRIES", block_entries)
    rng, weights = np.random.default_rng(0), plain_averaging()
    values = rng.poisson(rng.gamma(2, 1, (3, 20))[GROUPS]).astype(np.float32)
    expected = [
        len(gene) / weights.sum() * (weights * np.outer(gene, gene)).sum() / (gene @ gene)
        for gene in (values - values.mean(axis=0)).T
    ]
    found = explained_variance(sparse.csr_array(values), neighbor_averaging(POINTS))
    np.testing.assert_allclose(found, np.clip(expected, 0, 1) + 0.002, atol=1e-4)


def test_a_constant_gene_explains_nothing():
    values = sparse.csr_array(np.full((120, 2), [0, 3.3], dtype=np.float32))
    np.testing.assert_allclose(explained_variance(values, neighbor_averaging(POINTS)), 0.002, atol=1e-4)


def test_whitening_is_a_power_of_the_covariance_around_local_averages():
    rng = np.random.default_rng(0)
    components = (rng.standard_normal((120, 5)) @ rng.standard_normal((5, 5)) + 9 * GROUPS[:, None]).astype(np.float32)
    residuals = components - np.linalg.matrix_power(plain_averaging(), 8) @ components
    covariance = residuals.T @ residuals
    expected = fractional_matrix_power(5 * covariance / np.trace(covariance) + 0.05 * np.eye(5), -0.4)
    np.testing.assert_allclose(whitening(components, neighbor_averaging(POINTS), 0.4), expected, atol=1e-3)
