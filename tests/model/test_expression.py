import numpy as np
import pandas as pd
import pytest
import torch

from scvi_graph import ZIGACL, tl


@pytest.fixture
def zigacl(trained):
    if not isinstance(trained, ZIGACL):
        pytest.skip("only ZIGACL has these")
    return trained


def test_denoised_expression_is_closer_to_each_types_mean_than_the_counts(trained, cells):
    counts = cells.to_df()[trained.genes]
    raw = np.sqrt(counts.div(counts.sum(axis=1), axis=0))
    means = np.sqrt((raw**2).groupby([cells.obs["cell_type"], cells.obs["batch"]], observed=True).transform("mean"))
    denoised = np.sqrt(trained.get_normalized_expression())
    error, *others = (np.square(guess - means).to_numpy().mean() for guess in (denoised, raw, means.mean()))
    assert error < min(others)


def test_rows_genes_and_library_size_are_as_asked(trained, cells):
    whole, genes = trained.get_normalized_expression(), trained.genes[[7, 2]]
    part = trained.get_normalized_expression(indices=[9, 4], gene_list=genes, library_size=1e4)
    pd.testing.assert_frame_equal(part, 1e4 * whole.iloc[[9, 4]][genes], rtol=1e-4)
    own_depth = trained.get_normalized_expression(library_size="latent", return_numpy=True)
    np.testing.assert_allclose(own_depth.sum(axis=1), cells.to_df()[trained.genes].sum(axis=1), rtol=1e-4)


def test_transform_batch_decodes_as_that_batch(trained, cells):
    own, first, second, both = (
        trained.get_normalized_expression(transform_batch=batch, return_numpy=True)
        for batch in (None, "batch_0", "batch_1", ["batch_0", "batch_1"])
    )
    is_first = (cells.obs["batch"] == "batch_0").to_numpy()
    np.testing.assert_allclose(own, np.where(is_first[:, None], first, second), rtol=1e-5)
    np.testing.assert_allclose(both, (first + second) / 2, rtol=1e-5)
    assert not np.allclose(first, second)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gene_list": ["CD3E"]}, "not modelled"),
        ({"transform_batch": "batch_9"}, "batch_9"),
        *(({"library_size": size}, "library_size") for size in (0, None, "median")),
    ],
)
def test_bad_expression_arguments_are_refused(trained, options, message):
    with pytest.raises(ValueError, match=message):
        trained.get_normalized_expression(**options)


def test_differential_expression_takes_scvi_tools_arguments(trained, cells):
    cells.obs["cluster"] = trained.predict()
    is_first = (cells.obs["cell_type"] == "type_0").to_numpy()
    for options, expected in (
        ({}, {"groupby": "cluster"}),
        ({"groupby": "cell_type", "group1": "type_0", "group2": "type_1"}, None),
        ({"idx1": is_first, "idx2": np.flatnonzero(~is_first)[:50]}, None),
        ({"idx1": cells.obs["cell_type"] == "type_0"}, None),
        ({"idx1": "cell_type == 'type_0'", "batch_correction": True}, {"idx1": is_first, "batch_key": "batch"}),
        ({"idx1": is_first, "sample_key": "batch"}, None),
    ):
        found = trained.differential_expression(**options)
        pd.testing.assert_frame_equal(found, tl.differential_expression(cells, **(expected or options)))
        assert found["is_de_fdr_0.05"].sum() > 10
    assert "cluster" not in trained.adata.obs


def test_a_type_split_at_random_has_no_different_genes(trained, cells):
    rows = np.flatnonzero(cells.obs["cell_type"] == "type_0")
    assert not trained.differential_expression(idx1=rows[::2], idx2=rows[1::2])["is_de_fdr_0.05"].any()


def test_ranked_genes_are_raised_in_their_cluster(trained, cells, model_class, saved):
    ranked = trained.rank_genes(9)
    assert ranked["cluster"].value_counts().tolist() == [3, 3, 3]
    highest_in = cells.to_df().groupby(trained.predict(), observed=True).mean().idxmax()
    assert ranked["cluster"].tolist() == highest_in[ranked.index].tolist()
    assert (highest_in[trained.rank_genes(3, cluster=1).index] == "1").all()
    assert model_class.load(saved).rank_genes(9).equals(ranked)
    assert len(trained.rank_genes(10**6)) == 100


def test_ranking_by_weights_is_the_papers_rule(fit, cells):
    model = fit(cells, preset="paper", max_epochs=2)
    first, second = (layer.effective_weight().detach().numpy().T for layer in model.module.encoder.layers[:2])
    spreads = [np.std(unit) for unit in second]
    kept = [unit for unit, spread in enumerate(spreads) if spread > np.median(spreads)]
    scores = pd.Series([np.std(gene[kept]) for gene in first], index=cells.var_names).nlargest(20)
    ranked = model.rank_genes(20, "weights")
    assert list(ranked.index) == list(scores.index)
    np.testing.assert_allclose(ranked["score"], scores, rtol=1e-5)


def test_ranking_by_weights_goes_through_the_components(trained):
    scores = trained.rank_genes(100, "weights")["score"]
    assert set(scores.index) == set(trained.genes)
    assert scores.is_monotonic_decreasing


@pytest.mark.parametrize(
    "options", [{"n_genes": 0}, {"method": "x"}, {"cluster": 9}, {"method": "weights", "cluster": 0}]
)
def test_bad_ranking_arguments_are_refused(trained, options):
    with pytest.raises(ValueError, match="|".join(options)):
        trained.rank_genes(**options)


def test_dropout_and_dispersion_are_the_decoders(zigacl):
    dropout, dispersions = zigacl.get_dropout_probabilities(), zigacl.get_dispersions()
    decoder, latent = zigacl.module.decoder, torch.from_numpy(zigacl.get_latent_representation())
    batches = torch.from_numpy(pd.factorize(zigacl.adata.obs["batch"])[0][:, None] + 1)
    with torch.no_grad():
        log_means, log_dispersions, logits = decoder.distribution(decoder(latent, batches))
    np.testing.assert_allclose(dropout, logits.sigmoid(), rtol=1e-4)
    np.testing.assert_allclose(dispersions, log_dispersions.exp(), rtol=1e-4)
    means = (1 - dropout) * log_means.exp().numpy()
    np.testing.assert_allclose(zigacl.get_normalized_expression(), means.div(means.sum(axis=1), axis=0), rtol=1e-3)
    assert zigacl.get_dispersions(indices=[3], gene_list=zigacl.genes[:2]).shape == (1, 2)


def test_attention_sums_to_one_and_stays_within_types(zigacl, cells):
    types = cells.obs["cell_type"].to_numpy()
    for layer in (0, -1):
        attention = zigacl.get_attention(layer=layer)
        np.testing.assert_allclose(attention.sum(axis=1), 1, rtol=1e-4)
        assert attention.toarray()[types[:, None] == types].sum() > 0.95 * 240
    assert zigacl.get_attention(cells[:5]).shape == (5, 5)
    with pytest.raises(ValueError, match="`layer`"):
        zigacl.get_attention(layer=9)


def test_only_a_zinb_model_has_dispersions(cells):
    ZIGACL.setup_anndata(cells)
    with pytest.raises(ValueError, match="zinb"):
        ZIGACL(cells, likelihood="multinomial").get_dispersions()
