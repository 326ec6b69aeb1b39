"""The cell graph, its landmarks and its edge weights."""

from scvi_graph.graph._cell_graph import build_graph, choose_landmarks
from scvi_graph.graph._weights import scale_edges

__all__ = ["build_graph", "choose_landmarks", "scale_edges"]
