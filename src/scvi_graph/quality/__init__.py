"""Find empty droplets, damaged cells and doublets, from the counts alone."""

from scvi_graph.quality._marks import Marks, mark_cells
