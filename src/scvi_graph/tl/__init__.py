"""From clusters to biology: scores, markers, cell types, pathways, regulators and trajectories."""

from scvi_graph.tl._abundance import compare_abundance
from scvi_graph.tl._annotate import annotate
from scvi_graph.tl._communication import communication
from scvi_graph.tl._differential import differential_expression
from scvi_graph.tl._evaluate import evaluate
from scvi_graph.tl._markers import expressed_genes, markers
from scvi_graph.tl._modules import modules
from scvi_graph.tl._pathways import enrich, gsea, score_gene_sets
from scvi_graph.tl._pseudobulk import compare_expression
from scvi_graph.tl._regulators import motif_enrichment, tf_activity
from scvi_graph.tl._tables import read_gene_sets
from scvi_graph.tl._trajectory import pseudotime, trends

__all__ = [
    "annotate",
    "communication",
    "compare_abundance",
    "compare_expression",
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
