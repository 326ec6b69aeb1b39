import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import fractional_matrix_power

from scvi_graph.preprocessing import whitening


@given(st.integers(0, 1000), st.floats(0, 0.5))
def test_whitening_is_a_power_of_the_covariance(seed, power):
    rng = np.random.default_rng(seed)
    residuals = rng.standard_normal((120, 5)) @ rng.standard_normal((5, 5))
    covariance = residuals.T @ residuals
    expected = fractional_matrix_power(5 * covariance / np.trace(covariance) + 0.05 * np.eye(5), -power)
    assert_allclose(whitening(residuals.astype(np.float32), power), expected, atol=1e-3)
