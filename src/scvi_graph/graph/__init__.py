"""The cell graph, its landmarks and its edge weights."""

from scvi_graph.graph._data import GraphData, Landmarks
