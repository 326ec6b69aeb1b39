"""From raw counts to the encoder's input."""

from scvi_graph.preprocessing._counts import Counts
from scvi_graph.preprocessing._observations import Observations
from scvi_graph.preprocessing._pca import sparse_product
from scvi_graph.preprocessing._preprocessor import Preprocessor, Projected
from scvi_graph.preprocessing._proteins import N_PROTEIN_PCS
from scvi_graph.preprocessing._scaling import Scaled, log_normalise

__all__ = [
    "N_PROTEIN_PCS",
    "Counts",
    "Observations",
    "Preprocessor",
    "Projected",
    "Scaled",
    "log_normalise",
    "sparse_product",
]
