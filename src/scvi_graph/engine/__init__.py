"""The fitted pipeline, on arrays: `fit`, `embed`, `assign` and `adapt`, and its saved form."""

from scvi_graph.engine._engine import Embedding, Engine, FitResult, Judgement, QueryEngine
from scvi_graph.engine._genes import Readout, cluster_attribution, decode, weight_spread
from scvi_graph.engine._migrations import FORMAT_VERSION, migrate
from scvi_graph.engine._saved import from_saved, to_saved
