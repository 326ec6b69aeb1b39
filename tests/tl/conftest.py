import numpy as np
import pandas as pd
import pytest
from anndata import AnnData


@pytest.fixture
def cells():
    """Three types of 40 cells. Genes g0-g9 mark "a", g10-g19 mark "b" and g20-g29 mark "NA"; g199 is silent."""
    rng = np.random.default_rng(0)
    types = rng.permutation(np.arange(120) % 3)
    means = np.tile(rng.gamma(2, 0.5, 200), (3, 1))
    means[:, :30] = 0.1 + 5 * np.repeat(np.eye(3), 10, axis=1)
    means[:, 199] = 0
    obs = pd.DataFrame(
        {"cluster": np.array(["a", "b", "NA"])[types], "batch": rng.integers(2, size=120)},
        index=[f"c{i}" for i in range(120)],
    )
    var = pd.DataFrame(index=[f"g{i}" for i in range(200)])
    return AnnData(rng.poisson(means[types]).astype(np.float32), obs=obs, var=var)


@pytest.fixture
def normalized(cells):
    return cells.X.astype(float) / cells.X.sum(axis=1, keepdims=True) * 1e4


@pytest.fixture
def programs():
    return {name: [f"g{i}" for i in range(10 * k, 10 * k + 10)] for k, name in enumerate(["a", "b", "NA", "none"])}
