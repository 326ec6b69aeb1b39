"""The tree of clusters, its levels, and checks of the clusters."""

from scvi_graph.clustering._diagnostics import batch_makeup, follows_depth, nearest_clusters
from scvi_graph.clustering._growth import Groups, grow_tree, root_communities
from scvi_graph.clustering._hierarchy import LEVELS, SUBTYPE, TYPE, Hierarchy
from scvi_graph.clustering._linking import pseudocount
from scvi_graph.clustering._matching import Profiles, parallel_pairs
from scvi_graph.clustering._partition import Partition, exactly, most_leaves, partition
from scvi_graph.clustering._stability import stability
from scvi_graph.clustering._tree import ClusteringData
