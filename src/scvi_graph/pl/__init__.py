"""Plots. Each draws on `ax`, or on a new figure, and returns the figure."""

from scvi_graph.pl._clusters import cluster_levels, cluster_tree, stability
from scvi_graph.pl._composition import agreement, batch_composition
from scvi_graph.pl._conditions import abundance, changed_genes, volcano
from scvi_graph.pl._embedding import embedding, snapshots
from scvi_graph.pl._genes import marker_dotplot, marker_heatmap, marker_violin
from scvi_graph.pl._layout import layout
from scvi_graph.pl._losses import losses
from scvi_graph.pl._pathways import communication, enrichment, modules, trends

__all__ = [
    "abundance",
    "agreement",
    "batch_composition",
    "changed_genes",
    "cluster_levels",
    "cluster_tree",
    "communication",
    "embedding",
    "enrichment",
    "layout",
    "losses",
    "marker_dotplot",
    "marker_heatmap",
    "marker_violin",
    "modules",
    "snapshots",
    "stability",
    "trends",
    "volcano",
]
