import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData

from scvi_graph import tl
from scvi_graph.tl import _trajectory


@pytest.fixture
def path():
    """Cells along a line, on which the genes g0-g9 rise and g10-g19 fall."""
    rng = np.random.default_rng(0)
    time = rng.random(150)
    means = np.repeat(np.c_[1 + 40 * time, 41 - 40 * time], 10, axis=1)
    obs = pd.DataFrame({"time": time, "cluster": np.digitize(time, [0.05, 0.5])}).rename(index="c{}".format)
    adata = AnnData(
        rng.poisson(means).astype(np.float32), obs=obs, var=pd.DataFrame(index=[f"g{i}" for i in range(20)])
    )
    adata.obsm["latent"] = np.c_[time, rng.normal(0, 0.01, 150)].astype(np.float32)
    return adata


@pytest.mark.parametrize("space", [{"use_rep": "latent"}, {"genes": [f"g{i}" for i in range(20)]}])
def test_pseudotime_recovers_the_order(path, space):
    times = tl.pseudotime(path, 0, **space)
    assert times.corr(path.obs["time"], method="spearman") > 0.95
    assert (times.min(), times.max(), path.obs["cluster"][times.idxmin()]) == (0, 1, 0)
    assert (list(path.obs), list(path.obsm), list(path.uns)) == (["time", "cluster"], ["latent"], [])


def test_pseudotime_matches_scanpy_from_a_named_cell(path):
    times = tl.pseudotime(path, "c5", None, use_rep="latent")
    sc.pp.neighbors(path, 30, use="obsm.latent", method="gauss")
    sc.tl.diffmap(path, 10)
    path.uns["iroot"] = 5
    sc.tl.dpt(path)
    np.testing.assert_allclose(times, path.obs["dpt_pseudotime"], atol=1e-3)


def test_a_sampled_map_gives_nearly_the_whole_maps_times(path, monkeypatch):
    whole = tl.pseudotime(path, "c5", None, use_rep="latent")
    monkeypatch.setattr(_trajectory, "_MAX_MAPPED_CELLS", 110)
    sampled = tl.pseudotime(path, "c5", None, use_rep="latent", n_neighbors=22)
    assert sampled["c5"] == 0
    assert sampled.corr(whole) > 0.98


@pytest.mark.parametrize("n_mapped", [120, 150])
def test_an_island_gets_no_time(path, monkeypatch, n_mapped):
    monkeypatch.setattr(_trajectory, "_MAX_MAPPED_CELLS", n_mapped)
    island = (path.obs["cluster"] == 2).to_numpy()
    path.obsm["latent"][island] += 100
    with pytest.warns(UserWarning, match=f"{island.sum()} cells are not linked"):
        times = tl.pseudotime(path, 0, use_rep="latent")
    np.testing.assert_array_equal(times.isna(), island)
    assert times.corr(path.obs["time"], method="spearman") > 0.95


def test_identical_cells_share_a_time(path):
    path.obsm["latent"][:50] = path.obsm["latent"][0]
    times = tl.pseudotime(path, "c0", None, use_rep="latent")
    assert (times[:50] == 0).all()
    assert (times[50:] > 0).all()


def test_trends_are_weighted_means_within_each_lineage(path):
    path.obs["pseudotime"] = path.obs["time"].mask(path.obs_names == "c0")
    table = tl.trends(path, ["g15", "g0"], lineages={"early": [0, 1], "late": "2"}, n_points=4, bandwidth=0.1)
    assert len(table) == 2 * 2 * 4
    logs = np.log1p(path.to_df().div(path.X.sum(axis=1), axis=0) * 1e4)
    for row in table.itertuples():
        times = path.obs["pseudotime"][(path.obs["cluster"] == 2) == (row.group == "late")].dropna()
        weights = np.exp(-0.5 * ((times - row.pseudotime) / (0.1 * np.ptp(times))) ** 2)
        values = logs.loc[times.index, row.gene]
        variance = np.cov(values, aweights=weights, bias=True) * (weights**2).sum() / weights.sum() ** 2
        assert row.expression == pytest.approx(np.average(values, weights=weights))
        assert row.standard_error == pytest.approx(np.sqrt(variance), rel=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: tl.pseudotime(path, 0), "either use_rep"),
        (lambda path: tl.pseudotime(path, 9, use_rep="latent"), "root cannot be '9'"),
        (lambda path: tl.pseudotime(path, "x", None, use_rep="latent"), "0 cells are named"),
        (lambda path: tl.pseudotime(path[:5], 0, use_rep="latent"), "at least 12 cells"),
        (lambda path: tl.trends(path, ["g0"]), "no numeric column 'pseudotime'"),
        (lambda path: tl.trends(path, ["G0"], "time"), "not in adata.var_names"),
        (lambda path: tl.trends(path, [], "time"), "empty"),
        (lambda path: tl.trends(path, ["g0"], "time", lineages={"x": [7]}), "lineage 'x' cannot be '7'"),
        (lambda path: tl.trends(path, ["g0"], "cluster", lineages={"x": [1]}), "two distinct times"),
    ],
)
def test_bad_arguments_are_named(path, call, message):
    with pytest.raises(ValueError, match=message):
        call(path)


def test_a_repeated_gene_name_is_refused_only_when_asked_for(path):
    expected = tl.trends(path, ["g2"], "time")
    path.var_names = ["g1", *path.var_names[1:]]
    pd.testing.assert_frame_equal(tl.trends(path, ["g2"], "time"), expected)
    with pytest.raises(ValueError, match="var_names_make_unique"):
        tl.trends(path, ["g1"], "time")
