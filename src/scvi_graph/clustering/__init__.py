"""The first partition, the number of clusters, and their stability."""

from scvi_graph.clustering._diagnostics import batch_makeup, follows_depth, nearest_clusters
from scvi_graph.clustering._groups import ClusteringData, joint_counts
from scvi_graph.clustering._hierarchy import Hierarchy
from scvi_graph.clustering._partition import MAX_LEAVES, partition
from scvi_graph.clustering._stability import stability
