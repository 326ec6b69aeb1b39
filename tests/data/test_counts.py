import anndata
import numpy as np
import pytest
from anndata import AnnData
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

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


def normalised_forms(counts, rng):
    totals = counts.sum(axis=1, keepdims=True)
    size_factors = totals / totals.mean() * rng.lognormal(0, 0.2, totals.shape)
    per_length = counts / rng.lognormal(0, 0.7, counts.shape[1])
    return {
        "CPM": 100 * per_10k(counts),
        "whole CPM": np.rint(100 * per_10k(counts)),
        "TPM": 100 * per_10k(per_length),
        "size factors": counts / size_factors,
        "log CP10k": np.log1p(per_10k(counts)).round(2),
        "log2 TPM": np.log2(1 + 100 * per_10k(per_length)).round(1),
        "log2 size factors": np.log2(1 + counts / size_factors).round(2),
        "log counts": np.log1p(counts).round(2),
    }


def without_soup(counts):
    soup = 0.2 * np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    return np.maximum(counts - soup, 0)


def is_refused(values):
    try:
        get_counts(AnnData(sparse.csr_array(values.astype(np.float32))))
    except ValueError as error:
        return "not raw counts" in str(error)
    return False


@given(st.integers(0, 10_000))
def test_normalisation_shows_after_rounding_and_after_genes_and_cells_were_dropped(seed):
    rng = np.random.default_rng(seed)
    means = np.outer(rng.lognormal(0, 0.5, 120), rng.lognormal(-1.5, 1.3, 600))
    counts = rng.poisson(means).astype(float)
    kept = np.ix_(rng.random(120) < 0.5, rng.random(600) < 0.5)
    assert [name for name, values in normalised_forms(counts, rng).items() if not is_refused(values[kept])] == []
    shared_reads = counts + 0.5 * (rng.random(counts.shape) < 0.01)
    for values in (counts, 3 * counts, without_soup(counts), without_soup(counts).round(2), shared_reads):
        assert not is_refused(values[kept])


def test_counts_pass_with_equal_totals_or_beside_amplified_reads():
    rng = np.random.default_rng(0)
    assert not is_refused(rng.multinomial(500, rng.dirichlet(np.ones(300)), size=60))
    reads = rng.poisson(0.2, (30, 300)) * rng.integers(5, 200, (30, 300))
    assert not is_refused(np.vstack([reads, rng.poisson(1, (60, 300))]))


@pytest.mark.slow
def test_every_real_set_passes(shared):
    for path in sorted((shared / "data").glob("*.h5ad")):
        assert get_counts(anndata.read_h5ad(path)).maximum > 0, path.name


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pbmc3k_seurat", "moffitt_merfish", "pollen2014_299"])
def test_real_counts_pass_when_corrected_but_not_when_normalised(shared, name):
    rng = np.random.default_rng(0)
    counts = sparse.csr_array(anndata.read_h5ad(shared / "data" / f"{name}.h5ad").X)[:300].toarray()
    half = rng.random(counts.shape[1]) < 0.5
    assert [form for form, values in normalised_forms(counts, rng).items() if not is_refused(values[:, half])] == []
    assert not is_refused(without_soup(counts))
