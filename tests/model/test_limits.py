import anndata
import numpy as np
import pytest
from scipy import sparse

from scvi_graph.utils import limits


def diagonal(n_cells, n_genes):
    return anndata.AnnData(sparse.eye(n_cells, n_genes, dtype=np.float32, format="csr"))


def test_too_many_cells_or_genes_are_refused_at_setup(model_class, cells, monkeypatch):
    monkeypatch.setattr("scvi_graph.data._manager.MAX_CELLS", 239)
    with pytest.raises(ValueError, match="240 cells are more than the limit of 239"):
        model_class.setup_anndata(cells)
    with pytest.raises(ValueError, match="Cells must be the rows"):
        model_class.setup_anndata(diagonal(3, limits.MAX_GENES + 1))


def test_too_many_batches_are_refused_at_setup(model_class):
    adata = diagonal(2 * limits.MAX_CATEGORIES + 2, 5)
    adata.obs["well"] = np.arange(adata.n_obs) // 2
    with pytest.raises(ValueError, match="categories of 'well' are more than the limit"):
        model_class.setup_anndata(adata, batch_key="well")


@pytest.mark.parametrize(
    "options",
    [{"n_clusters": limits.MAX_CLUSTERS + 1}, {"n_genes": limits.MAX_MODELLED_GENES + 1}],
)
def test_too_large_a_model_is_refused(model_class, options):
    adata = diagonal(limits.MAX_CLUSTERS + 1, limits.MAX_MODELLED_GENES + 1)
    model_class.setup_anndata(adata)
    with pytest.raises(ValueError, match="more than the limit"):
        model_class(adata, **options)


def test_the_estimate_of_memory_follows_the_number_of_components(model_class, cells, monkeypatch):
    model_class.setup_anndata(cells)
    few, many = (model_class(cells, n_pcs=n_pcs) for n_pcs in (10, 60))
    for model in (few, many):
        model.train(max_epochs=1)
    monkeypatch.setattr(limits, "free_memory", lambda: 900 * cells.n_obs)
    assert len(few.predict(cells.copy())) == cells.n_obs
    with pytest.raises(ValueError, match="graph of 240 cells needs"):
        many.predict(cells.copy())


def test_jobs_beyond_the_free_memory_are_refused_with_the_estimate(model, trained, cells, monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 1_000_000)
    with pytest.raises(ValueError, match=r"Training needs about .* GB"):
        model.train()
    monkeypatch.setattr(limits, "free_memory", lambda: 10_000)
    with pytest.raises(ValueError, match="graph of 240 cells needs"):
        trained.predict(cells)
    with pytest.raises(ValueError, match="gene_list"):
        trained.get_normalized_expression()
    assert trained.get_normalized_expression(gene_list=trained.genes[:2]).shape == (240, 2)
