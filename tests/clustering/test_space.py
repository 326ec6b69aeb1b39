import numpy as np
import pytest

from scvi_graph.clustering._space import noise_edge


@pytest.mark.parametrize("shape", [(2000, 200), (500, 500), (100, 800)])
def test_the_edge_of_white_noise_is_that_of_marchenko_and_pastur(shape):
    rng = np.random.default_rng(0)
    expected = (1 + np.sqrt(shape[1] / shape[0])) ** 2
    assert noise_edge(rng.standard_normal(shape, dtype=np.float32), rng) == pytest.approx(expected, rel=0.08)


@pytest.mark.parametrize("seed", range(3))
def test_the_edge_is_the_top_variance_of_columns_permuted_one_by_one(seed):
    rng = np.random.default_rng(seed)
    values = rng.poisson(rng.gamma(2, 1, (3, 300))[np.arange(600) // 200]).astype(np.float32)
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    expected = np.linalg.norm(rng.permuted(values, axis=0), 2) ** 2 / 600
    assert noise_edge(values, rng) == pytest.approx(expected, rel=0.08)
    assert np.linalg.norm(values, 2) ** 2 / 600 > 10 * expected
