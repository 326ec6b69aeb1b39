import numpy as np
import pytest
import torch

from scvi_graph.nn import Entries


@pytest.fixture(scope="session")
def entries():
    def make(counts, size_factors=None, dtype=torch.float64):
        positions = np.flatnonzero(counts)
        size_factors = np.ones(len(counts)) if size_factors is None else size_factors
        values = (torch.tensor(part, dtype=dtype) for part in (counts.ravel()[positions], size_factors))
        return Entries(torch.from_numpy(positions), *values)

    return make
