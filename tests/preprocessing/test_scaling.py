import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from scvi_graph.preprocessing import Scaled, log_normalise
from scvi_graph.preprocessing._pca import principal_components, project
from scvi_graph.preprocessing._proteins import ProteinProjection
from scvi_graph.preprocessing._scaling import Scaler

CPU = torch.device("cpu")


def cells(n_cells, seed):
    """Counts of eight genes, the last of them silent, with their totals over more genes and their logarithms."""
    rng = np.random.default_rng(seed)
    dense = rng.poisson([0.2, 0.5, 1, 2, 5, 20, 100, 0], (n_cells, 8)).astype(np.float32)
    totals = dense.sum(axis=1) + rng.integers(1, 100, n_cells).astype(np.float32)
    return sparse.csr_array(dense), totals, np.log1p(dense.astype(float) / totals[:, None] * np.median(totals))


def standardised(logged, power=1.0):
    deviations = logged.std(axis=0)
    return (logged - logged.mean(axis=0)) / np.where(deviations > 0, deviations, 1) ** power


def no_covariates(totals):
    return np.empty((len(totals), 0), dtype=np.float32)


def fit_scaler(counts, totals, power):
    return Scaler.fit(counts, totals, no_covariates(totals), float(np.median(totals)), power)


def everything(scaled):
    return scaled.dense(np.arange(len(scaled.groups)))


@given(st.integers(3, 60), st.sampled_from([0.0, 0.5, 1.0]), st.integers(0, 999))
def test_genes_are_logged_centred_and_divided_by_a_power_of_their_deviation(n_cells, power, seed):
    counts, totals, logged = cells(n_cells, seed)
    before, present = counts.toarray(), np.arange(8) != 3
    scaled = fit_scaler(counts, totals, power).transform(
        counts, totals, np.zeros(n_cells, dtype=int), no_covariates(totals), present
    )
    assert_allclose(everything(scaled), standardised(logged, power) * present, atol=2e-3)
    assert_array_equal(counts.toarray(), before)


def test_outliers_are_clipped_at_ten_deviations():
    counts, totals = sparse.csr_array(np.eye(400, 1, dtype=np.float32)), np.ones(400, dtype=np.float32)
    scaled = fit_scaler(counts, totals, 1.0).transform(
        counts, totals, np.zeros(400, dtype=int), no_covariates(totals), np.ones(1, dtype=bool)
    )
    assert everything(scaled).max() == pytest.approx(10, rel=1e-5)


def test_a_cell_without_counts_stays_zero():
    counts = sparse.csr_array(np.array([[0, 0], [1, 3]], dtype=np.float32))
    assert_allclose(log_normalise(counts, np.array([0, 4]), 8).toarray(), np.log1p([[0, 0], [2, 6]]), rtol=1e-6)


def test_batches_are_standardised_apart_unless_they_are_tiny():
    counts, totals, logged = cells(64, 0)
    groups = np.repeat([1, 2, 3], [30, 30, 4])
    scaler = fit_scaler(counts, totals, 1.0).by_group(counts, totals, groups, 4)
    scaled = scaler.transform(counts, totals, groups, no_covariates(totals), np.ones(8, dtype=bool))
    expected = np.vstack([standardised(logged[:30]), standardised(logged[30:60]), standardised(logged)[60:]])
    assert_allclose(everything(scaled), expected, atol=1e-3)
    assert_allclose(
        scaled.means(np.arange(64), np.arange(64) % 2), [expected[::2].mean(0), expected[1::2].mean(0)], atol=1e-3
    )
    shifted = scaler.shifted(np.ones_like(logged), groups + 2, 6)
    assert_array_equal(shifted.means[:4], scaler.means)
    assert_allclose(shifted.means[4:], [scaler.means[0] + 1, scaler.means[0]], rtol=1e-6)


def centred_by_group(n_cells, n_genes, rank, seed):
    rng = np.random.default_rng(seed)
    groups = np.arange(n_cells) % 2
    directions = np.linalg.qr(rng.normal(size=(n_genes, n_genes)))[0][:rank]
    values = (rng.normal(size=(n_cells, rank)) * 20 * 0.8 ** np.arange(rank)) @ directions
    values = (values + rng.normal(size=(2, n_genes))[groups]).astype(np.float32)
    return Scaled(
        sparse.csr_array(values),
        np.stack([values[::2].mean(axis=0), values[1::2].mean(axis=0)]),
        groups,
        no_covariates(groups),
        np.empty((0, n_genes), np.float32),
    )


@given(st.integers(40, 100), st.integers(30, 60), st.integers(0, 999))
def test_principal_components_equal_an_svds(n_cells, n_genes, seed):
    scaled = centred_by_group(n_cells, n_genes, 30, seed)
    dense = everything(scaled)
    variances, components = principal_components(dense, 5, 4, np.random.default_rng(seed))
    assert_allclose(variances, np.linalg.svdvals(dense)[:5] ** 2 / n_cells, rtol=1e-3)
    assert_allclose(np.abs(np.linalg.svd(dense.astype(float))[2][:5] @ components), np.eye(5), atol=2e-3)
    assert_allclose(project(scaled, components, CPU), dense @ components, atol=1e-3)


def test_components_beyond_the_rank_are_zero():
    components = principal_components(everything(centred_by_group(30, 6, 3, 0)), 10, 4, np.random.default_rng(0))[1]
    assert_allclose(np.linalg.norm(components, axis=0), [1] * 3 + [0] * 7, atol=1e-5)


def test_proteins_become_components_of_centred_log_ratios():
    counts = np.random.default_rng(0).negative_binomial(2, 0.1, (50, 6)).astype(np.float32)
    ratios = np.log1p(counts) - np.log1p(counts).mean(axis=1, keepdims=True)
    ratios -= ratios.mean(axis=0)
    projection = ProteinProjection.fit(sparse.csr_array(counts))
    found = projection.transform(sparse.csr_array(counts))
    assert_allclose(found @ found.T, ratios @ ratios.T / np.square(ratios).sum(axis=1).mean(), atol=1e-4)
    assert not projection.transform(sparse.csr_array((1, 6), dtype=np.float32)).any()
