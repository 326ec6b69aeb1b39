import numpy as np
import pytest
from sklearn.datasets import load_digits, make_blobs
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier

from scvi_graph import pl
from scvi_graph.pl._layout import fuzzy_graph


def test_sampled_and_placed_cells_stay_with_their_kind():
    latent, groups = make_blobs([1500, 1500, 1000, 12], n_features=10, random_state=0)
    points = pl.layout(latent, groups, max_cells=200)
    assert KNeighborsClassifier().fit(points[::2], groups[::2]).score(points[1::2], groups[1::2]) == 1
    assert trustworthiness(latent[groups == 0][::5], points[groups == 0][::5]) > 0.65  # 0.5 by chance.
    assert len(np.unique(points, axis=0)) > 0.99 * len(points)


def test_the_seed_decides_the_layout():
    latent = np.random.default_rng(0).normal(size=(80, 5))
    first, again, other = (pl.layout(latent, max_cells=30, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("n_distinct", [1, 2, 4, 5, 30])
@pytest.mark.parametrize("n_dimensions", [1, 2, 8])
def test_identical_cells_and_only_they_share_a_place(n_distinct, n_dimensions):
    rng = np.random.default_rng(n_distinct)
    latent = rng.normal(size=(n_distinct, n_dimensions)) * 10.0 ** rng.integers(-4, 5)
    points = pl.layout(np.vstack([latent, latent]))
    assert points.shape == (2 * n_distinct, 2)
    assert np.isfinite(points).all()
    np.testing.assert_allclose(points[:n_distinct], points[n_distinct:], rtol=1e-4)
    assert len(np.unique(points[:n_distinct], axis=0)) == n_distinct


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="finite"):
        pl.layout([[0, np.nan]])
    with pytest.raises(ValueError, match="1 labels for 2 cells"):
        pl.layout(np.eye(2), ["a"])


@pytest.mark.slow
def test_the_graph_and_the_quality_are_those_of_umap_learn():
    import umap

    digits = load_digits().data[:1000].astype(np.float32)
    digits += np.random.default_rng(0).normal(0, 0.01, digits.shape)  # No ties among the neighbours.
    peer = umap.UMAP(min_dist=0.5, random_state=0, n_jobs=1).fit(digits)
    assert abs(fuzzy_graph(digits) - peer.graph_).max() < 0.01
    assert trustworthiness(digits, pl.layout(digits)) > trustworthiness(digits, peer.embedding_) - 0.01
