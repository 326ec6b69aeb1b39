import numpy as np
import pytest
from scipy import sparse

from scvi_graph.clustering import ClusteringData


@pytest.fixture(scope="session")
def populations():
    """Give a maker of (data, types) for types with their own marker genes. Each type comes cut into three groups."""

    def make(sizes, seed=0):
        rng = np.random.default_rng(seed)
        types = np.repeat(np.arange(len(sizes)), sizes)
        rates = np.tile(rng.gamma(2, 1, 200), (len(sizes), 1))
        for position in range(len(sizes)):
            rates[:, 10 * position : 10 * position + 10] = 0.02
            rates[position, 10 * position : 10 * position + 10] = 10
        counts = sparse.csr_array(rng.poisson(rates[types]).astype(np.float32))
        points = (10 * np.eye(12)[types] + rng.standard_normal((len(types), 12))).astype(np.float32)
        points -= points.mean(axis=0)
        groups = np.unique(3 * types + np.digitize(points[:, -1], [-0.5, 0.5]), return_inverse=True)[1]
        totals, alike = counts.sum(axis=1), np.zeros(len(types), dtype=int)
        labels = alike, groups, alike, alike > 0, np.empty((len(types), 0))
        return ClusteringData(counts, 200, totals, float(np.median(totals)), points, *labels), types

    return make
