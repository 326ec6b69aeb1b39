"""From clusters to biology: scores, markers, cell types, pathways, regulators and trajectories."""

from scvi_graph.tl._annotate import annotate
from scvi_graph.tl._communication import communication
from scvi_graph.tl._differential import differential_expression
from scvi_graph.tl._enrich import enrich
from scvi_graph.tl._evaluate import evaluate
from scvi_graph.tl._gsea import gsea
from scvi_graph.tl._markers import expressed_genes, markers
from scvi_graph.tl._modules import modules
from scvi_graph.tl._motifs import motif_enrichment
from scvi_graph.tl._pseudotime import pseudotime
from scvi_graph.tl._regulators import tf_activity
from scvi_graph.tl._set_scores import score_gene_sets
from scvi_graph.tl._tables import read_gene_sets
from scvi_graph.tl._trends import trends

__all__ = [
    "annotate",
    "communication",
    "differential_expression",
    "enrich",
    "evaluate",
    "expressed_genes",
    "gsea",
    "markers",
    "modules",
    "motif_enrichment",
    "pseudotime",
    "read_gene_sets",
    "score_gene_sets",
    "tf_activity",
    "trends",
]
