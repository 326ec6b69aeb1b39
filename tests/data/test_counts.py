import numpy as np
import pytest
from anndata import AnnData

from scvi_graph import datasets
from scvi_graph.data import get_counts


@pytest.fixture(scope="module")
def counts():
    return datasets.simulate(100, 200).X.toarray()


def per_10k(counts):
    return 1e4 * counts / counts.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("normalise", "state"),
    [
        (lambda counts: np.log1p(per_10k(counts)), "log"),
        (lambda counts: np.log2(1 + 100 * per_10k(counts)), "log"),
        (lambda counts: np.log10(1 + per_10k(counts)), "log"),
        (lambda counts: np.log1p(per_10k(counts))[:, :80], "log"),
        (per_10k, "depth"),
    ],
)
def test_normalised_values_are_recognised(counts, normalise, state):
    with pytest.raises(ValueError, match=f"{state}-normalised.*layer="):
        get_counts(AnnData(normalise(counts)))


def test_scanpys_mark_is_believed_only_of_fractional_values_in_x(counts):
    adata = AnnData(np.log1p(counts), layers={"umis": counts, "corrected": counts * 0.01}, uns={"log1p": {}})
    with pytest.raises(ValueError, match="log-normalised"):
        get_counts(adata)
    assert get_counts(adata, "corrected").is_fractional
    adata.X = np.minimum(counts, 9)
    assert not get_counts(adata).is_fractional


def test_the_error_says_where_the_counts_are(counts):
    adata = AnnData(counts)
    adata.raw = adata.copy()
    adata.X = np.log1p(per_10k(counts))
    with pytest.raises(ValueError, match=r"adata\.raw holds counts"):
        get_counts(adata)
    with pytest.raises(ValueError, match="layer='umis'"):
        get_counts(AnnData(layers={"umis": counts}, shape=counts.shape))
    with pytest.raises(ValueError, match="'absent'"):
        get_counts(adata, "absent")


@pytest.mark.parametrize("scale", [0.05, 1, 100])
def test_corrected_counts_pass(counts, scale):
    corrected = scale * counts * np.random.default_rng(0).uniform(0.7, 1, counts.shape)
    np.testing.assert_allclose(get_counts(AnnData(corrected)).totals, corrected.sum(axis=1), rtol=1e-5)
