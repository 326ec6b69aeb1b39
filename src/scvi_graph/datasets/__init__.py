"""Raw counts to try the models on, with no download."""

from scvi_graph.datasets._pbmc import pbmc
from scvi_graph.datasets._simulate import simulate

__all__ = ["pbmc", "simulate"]
