import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from scvi_graph import datasets
from scvi_graph.preprocessing import Cells, Counts, Preprocessor, Sample
from scvi_graph.settings import Settings

ADATA = datasets.simulate(200, 120, 3, n_batches=2)
DENSE = ADATA.X.toarray() * (np.arange(200) != 9)[:, None]
CODES = 1 + ADATA.obs["batch"].cat.codes.to_numpy().astype(np.int64)[:, None]


def observe(rows=slice(None), genes=slice(None)):
    columns = np.full(120, -1)
    columns[genes] = np.arange(len(columns[genes]))
    return Cells(Counts(DENSE[rows][:, genes]), columns, CODES[rows], (3,), np.empty((200, 0), np.float32)[rows])


@pytest.fixture(scope="module", params=["clusters", "zscore", "none"])
def fitted(request):
    settings, rng = Settings().updated({"n_genes": 80, "batch_correction": request.param}), np.random.default_rng(0)
    sample = Sample.draw(observe(), None, rng)
    groups = ADATA.obs["cell_type"].cat.codes.to_numpy().astype(np.int64)[sample.rows]
    return Preprocessor.fit(observe(), sample, groups, np.ones(groups.max() + 1, dtype=bool), settings, False, rng)


def test_transform_gives_what_fitting_gave(fitted):
    preprocessor, projected = fitted
    assert len(preprocessor.genes) == 80
    assert_array_equal(preprocessor.transform(observe()).components, projected.components)
    assert np.flatnonzero(projected.is_empty).tolist() == [9]
    assert not projected.components[9].any()


def test_neither_companions_nor_the_order_of_genes_matter(fitted):
    preprocessor, projected = fitted
    found = preprocessor.transform(observe([150, 9, 2], np.random.default_rng(0).permutation(120)))
    assert_allclose(found.components, projected.components[[150, 9, 2]], atol=1e-4)


def test_the_depth_of_missing_genes_is_made_up(fitted):
    preprocessor, projected = fitted
    totals = preprocessor.transform(observe(genes=np.arange(30, 120))).totals
    assert np.mean(totals[10:] / projected.totals[10:]) == pytest.approx(1, abs=0.01)
