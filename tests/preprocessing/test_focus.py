import numpy as np
from scipy import sparse
from scipy.linalg import fractional_matrix_power

from scvi_graph.preprocessing import Scaled
from scvi_graph.preprocessing._focus import explained_variance, whitening

# Three points, each many times over, so that k-means can only find these groups.
GROUPS = np.repeat(np.arange(3), [50, 40, 30])
POINTS = np.eye(3, dtype=np.float32)[GROUPS]


def test_explained_variance_is_the_adjusted_r_squared_of_the_groups():
    rng = np.random.default_rng(0)
    values = rng.poisson(rng.gamma(2, 1, (3, 20))[GROUPS]).astype(np.float32)
    residuals = values - POINTS @ np.linalg.lstsq(POINTS, values)[0]
    expected = 1 - (np.square(residuals).sum(axis=0) / (len(GROUPS) - 3)) / values.var(axis=0, ddof=1)
    scaled = Scaled(sparse.csr_array(values), values.mean(axis=0, keepdims=True), np.zeros(len(GROUPS), dtype=int))
    np.testing.assert_allclose(explained_variance(scaled, POINTS, rng), expected.clip(0) + 0.002, atol=1e-4)


def test_whitening_is_a_power_of_the_covariance_within_groups():
    rng = np.random.default_rng(0)
    components = (rng.standard_normal((120, 5)) @ rng.standard_normal((5, 5)) + 9 * GROUPS[:, None]).astype(np.float32)
    residuals = components - POINTS @ np.linalg.lstsq(POINTS, components)[0]
    covariance = residuals.T @ residuals
    expected = fractional_matrix_power(5 * covariance / np.trace(covariance) + 0.05 * np.eye(5), -0.4)
    np.testing.assert_allclose(whitening(components, POINTS, 0.4, rng), expected, atol=1e-3)
