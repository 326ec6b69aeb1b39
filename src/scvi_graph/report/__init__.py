"""Interpret a model's clusters, and show them in one HTML file."""

from scvi_graph.report._analysis import Results, analyze
from scvi_graph.report._comparison import Comparison
from scvi_graph.report._page import write_report

__all__ = ["Comparison", "Results", "analyze", "write_report"]
