import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import fractional_matrix_power

from scvi_graph.preprocessing import sparse_product, whitening


@given(st.integers(0, 1000), st.floats(0, 0.5))
def test_whitening_is_a_power_of_the_covariance(seed, power):
    rng = np.random.default_rng(seed)
    residuals = rng.standard_normal((120, 5)) @ rng.standard_normal((5, 5))
    covariance = residuals.T @ residuals
    expected = fractional_matrix_power(5 * covariance / np.trace(covariance) + 0.05 * np.eye(5), -power)
    assert_allclose(whitening(residuals.astype(np.float32), power), expected, atol=1e-3)


def test_a_projection_does_not_depend_on_the_precision_of_products():
    rng, before = np.random.default_rng(0), torch.get_float32_matmul_precision()
    values = sparse.random_array((100, 256), density=0.3, format="csr", dtype=np.float32, rng=rng)
    components = rng.standard_normal((256, 32), dtype=np.float32)
    try:
        torch.set_float32_matmul_precision("medium")
        with torch.autocast("cpu", torch.bfloat16):
            assert_allclose(sparse_product(values, components), values @ components.astype(float), atol=1e-4)
    finally:
        torch.set_float32_matmul_precision(before)
