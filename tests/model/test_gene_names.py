import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from scvi_graph import read, tl

IDS = pd.Index([f"ENSG{number:011}" for number in range(120)])


def named(cells, names, **columns):
    return AnnData(cells.X, cells.obs.copy(), pd.DataFrame(columns, index=names))


@pytest.fixture
def cellxgene(cells):
    return named(cells, IDS, feature_name=cells.var_names.to_numpy())


def test_a_saved_model_takes_queries_and_lists_in_symbols_or_ids(fit, model_class, cells, cellxgene, tmp_path):
    symbols = cells.var_names
    trained = fit(cellxgene, genes=[*symbols[:30], *(IDS[30:60] + ".2")], max_epochs=1)
    trained.save(tmp_path / "model")
    model = model_class.load(tmp_path / "model")
    assert list(model.genes) == list(symbols[:60])
    assert set(model.rank_genes().index) <= set(symbols)
    assert list(model.get_var_names()) == list(IDS)
    for query in (cells[:, ::-1], named(cells, IDS + ".7")[:, ::-1]):
        np.testing.assert_allclose(
            model.get_latent_representation(query), trained.get_latent_representation(), atol=1e-3
        )
    chosen = trained.get_normalized_expression(gene_list=[IDS[5] + ".1", symbols[2]])
    pd.testing.assert_frame_equal(chosen, trained.get_normalized_expression()[symbols[[5, 2]]])
    assert set(trained.differential_expression(groupby="cell_type").index) == set(symbols)


def test_a_model_of_symbols_takes_a_query_that_has_them_in_a_column(trained, cellxgene):
    assert trained.predict(cellxgene).equals(trained.predict())
    with pytest.raises(ValueError, match=r"0 of the model's 100 genes.*gene_symbols"):
        trained.predict(named(cellxgene, IDS))


def test_markers_show_symbols_and_lists_of_either_kind_name_the_clusters(cells, cellxgene):
    table = tl.markers(cellxgene, "cell_type")
    pd.testing.assert_frame_equal(table, tl.markers(cells, "cell_type"))
    symbols = {group: list(genes[:8]) for group, genes in table.groupby("group")["gene"]}
    ids = {group: list(IDS[cells.var_names.get_indexer(genes)] + ".3") for group, genes in symbols.items()}
    assert tl.read_gene_sets(ids, cellxgene) == symbols
    for reference in (symbols, ids, cells, named(cells, IDS + ".3")):
        names = tl.annotate(cellxgene, reference, "cell_type", n_genes=10)
        assert names["cell_type"].tolist() == names["group"].tolist()
        assert set(";".join(names["genes"]).split(";")) <= set(cells.var_names)


def test_an_input_with_both_kinds_of_names_links_the_others(cells, cellxgene, tmp_path):
    parts = {"ids": named(cells, IDS + ".5")[:, ::-1], "symbols": cells[:, 10:], "both": cellxgene}
    for name, part in parts.items():
        part.copy().write_h5ad(tmp_path / f"{name}.h5ad")
    stacked = read([tmp_path / f"{name}.h5ad" for name in parts])
    assert list(stacked.var_names) == list(cells.var_names[10:])
    np.testing.assert_array_equal(stacked.to_df(), np.tile(cells[:, 10:].to_df(), (3, 1)))
