"""From raw counts to the encoder's input."""

from scvi_graph.preprocessing._cells import Cells
from scvi_graph.preprocessing._counts import Counts
from scvi_graph.preprocessing._effects import BatchEffects, fit_slopes, linking_groups, shift_and_slope
from scvi_graph.preprocessing._genes import rank_genes
from scvi_graph.preprocessing._moments import GeneVariances, Moments
from scvi_graph.preprocessing._pca import principal_components, sparse_product, whitening
from scvi_graph.preprocessing._preprocessor import FEWEST_PCS, Preprocessor, Projected
from scvi_graph.preprocessing._proteins import N_PROTEIN_PCS, centred_log_ratios
from scvi_graph.preprocessing._sample import Sample
from scvi_graph.preprocessing._scaling import Scaled, log_normalise
