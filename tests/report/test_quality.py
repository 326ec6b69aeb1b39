import numpy as np
import pandas as pd
from anndata import AnnData

from scvi_graph.report._quality import measure_cells


def test_mitochondrial_genes_are_known_by_their_symbols_where_the_names_are_ids():
    var = pd.DataFrame({"gene_symbols": ["MT-CO1", "MTOR"]}, ["ENSG00000198804", "ENSG00000198793"])
    measures = measure_cells(AnnData(np.array([[1, 3], [0, 5]]), var=var), None)
    assert measures.to_dict("list") == {"counts": [4, 5], "genes": [2, 1], "mitochondrial_share": [0.25, 0]}
