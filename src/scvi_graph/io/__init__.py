"""Read counts from the files that users receive, and write results."""

from scvi_graph.io._folder import results_folder
from scvi_graph.io._inputs import read_sample_sheet
from scvi_graph.io._names import read_cluster_names
from scvi_graph.io._read import read
from scvi_graph.io._write import write_results

__all__ = ["read", "read_cluster_names", "read_sample_sheet", "results_folder", "write_results"]
