"""Read counts from the files that users receive, and write results."""

from scvi_graph.io._folder import results_folder
from scvi_graph.io._read import read
from scvi_graph.io._write import write_results

__all__ = ["read", "results_folder", "write_results"]
