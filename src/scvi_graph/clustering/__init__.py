"""The first partition, the number of clusters, and their stability."""

from scvi_graph.clustering._hierarchy import Hierarchy
from scvi_graph.clustering._merging import Evidence
from scvi_graph.clustering._partition import partition
from scvi_graph.clustering._stability import stability

__all__ = ["Evidence", "Hierarchy", "partition", "stability"]
