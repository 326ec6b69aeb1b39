"""The first partition, the number of clusters, and their stability."""

from scvi_graph.clustering._evidence import Evidence, joint_counts
from scvi_graph.clustering._hierarchy import Hierarchy
from scvi_graph.clustering._partition import partition
from scvi_graph.clustering._stability import stability

__all__ = ["Evidence", "Hierarchy", "joint_counts", "partition", "stability"]
