"""Files of counts, as users receive them, read into AnnData."""

from scvi_graph.cli.readers._annotations import PROTEIN_COUNTS, PROTEIN_NAMES, listed, set_column
from scvi_graph.cli.readers._formats import read_file
from scvi_graph.cli.readers._inputs import INPUT_KEY, name_inputs, read_inputs
from scvi_graph.cli.readers._options import ReadOptions

__all__ = [
    "INPUT_KEY",
    "PROTEIN_COUNTS",
    "PROTEIN_NAMES",
    "ReadOptions",
    "listed",
    "name_inputs",
    "read_file",
    "read_inputs",
    "set_column",
]
