"""From raw counts to the encoder's input."""

from scvi_graph.preprocessing._cells import Cells
from scvi_graph.preprocessing._counts import Counts
from scvi_graph.preprocessing._pca import sparse_product
from scvi_graph.preprocessing._preprocessor import Preprocessor, Projected
from scvi_graph.preprocessing._proteins import N_PROTEIN_PCS
from scvi_graph.preprocessing._scaling import Scaled, log_normalise
