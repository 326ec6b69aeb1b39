"""From clusters to biology: scores, markers, cell types, pathways, regulators and trajectories."""

from scvi_graph.tl._evaluate import evaluate

__all__ = ["evaluate"]
