import numpy as np
import pytest
import scanpy as sc
from scipy import sparse, stats
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from scvi_graph import datasets


def kmeans_agreement(adata, key):
    counts = adata.X.toarray()
    components = PCA(10, random_state=0).fit_transform(np.log1p(1e3 * counts / counts.sum(1, keepdims=True)))
    found = KMeans(adata.obs[key].nunique(), n_init=3, random_state=0).fit_predict(components)
    return adjusted_rand_score(adata.obs[key], found)


def test_pbmc_counts_normalise_back_to_scanpys_values():
    adata, source = datasets.pbmc(), sc.datasets.pbmc68k_reduced()
    counts = adata.X.toarray()
    assert (adata.X.format, adata.X.dtype) == ("csr", np.float32)
    np.testing.assert_array_equal(counts, np.rint(counts))
    renormalised = np.log1p(1e4 * counts / source.obs[["n_counts"]].to_numpy())
    np.testing.assert_allclose(renormalised, sparse.csr_matrix(source.raw.X).toarray(), atol=2e-3)
    assert adata.obs["cell_type"].tolist() == source.obs["bulk_labels"].tolist()
    assert adata.var_names.tolist() == source.var_names.tolist()


@pytest.mark.parametrize("seed", range(8))
def test_any_shape_gives_whole_counts_and_every_group(seed):
    rng = np.random.default_rng(seed)
    n_cells, n_genes = int(rng.integers(6, 700)), int(rng.choice([1, 30, 900]))
    n_types, n_batches = map(int, rng.integers(1, 7, size=2))
    adata = datasets.simulate(n_cells, n_genes, n_types, n_batches=n_batches, depth=rng.uniform(1, 500), seed=seed)
    assert (adata.shape, adata.X.format, adata.X.dtype) == ((n_cells, n_genes), "csr", np.float32)
    assert adata.X.has_canonical_format
    assert (adata.X.data >= 1).all()
    np.testing.assert_array_equal(adata.X.data, np.rint(adata.X.data))
    assert (adata.obs["cell_type"].nunique(), adata.obs["batch"].nunique()) == (n_types, n_batches)


def test_seed_decides_the_data():
    first, again, other = (datasets.simulate(50, 40, seed=seed).X for seed in (1, 1, 2))
    assert (first != again).nnz == 0
    assert (first != other).nnz > 0


@pytest.mark.parametrize(("mean", "dropout"), [(0.2, 0.0), (4.0, 0.0), (4.0, 0.4), (300.0, 0.1)])
def test_counts_match_plain_gamma_poisson_draws(mean, dropout):
    n, rng = 40_000, np.random.default_rng(0)
    drawn = datasets.simulate(n, 1, 1, depth=mean, dropout=dropout).X.toarray().ravel()
    plain = rng.poisson(rng.lognormal(np.log(mean), 0.35, n) * rng.gamma(6, 1 / 6, n)) * (rng.random(n) >= dropout)
    assert stats.ks_2samp(drawn, plain).statistic < 0.012


def test_depth_has_the_asked_median_and_spread():
    log_totals = np.log(datasets.simulate(depth=3000, depth_spread=0.5).X.sum(1).A1)
    assert np.exp(np.median(log_totals)) == pytest.approx(3000, rel=0.05)
    assert log_totals.std() == pytest.approx(0.5, abs=0.03)


def test_rare_type_has_the_asked_share():
    sizes = datasets.simulate(1000, 10, 4, rare_fraction=0.01).obs["cell_type"].value_counts(sort=False)
    assert sizes.tolist() == [330, 330, 330, 10]


def test_effects_set_how_distinct_the_groups_are():
    assert kmeans_agreement(datasets.simulate(500), "cell_type") > 0.99
    assert kmeans_agreement(datasets.simulate(500, type_effect=0), "cell_type") < 0.02
    assert kmeans_agreement(datasets.simulate(500, n_types=1, n_batches=3), "batch") > 0.99
    assert kmeans_agreement(datasets.simulate(500, n_types=1, n_batches=3, batch_effect=0), "batch") < 0.02


@pytest.mark.parametrize(
    "options",
    [{"n_types": 0}, {"n_batches": 3000}, {"dropout": 1}, {"depth": 0}, {"rare_fraction": 0.1, "n_types": 1}],
)
def test_impossible_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        datasets.simulate(**options)
