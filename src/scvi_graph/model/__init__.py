"""The models."""

from scvi_graph._settings import Settings
from scvi_graph.model._models import SCMGCA, ZIGACL, GraphModel, load_model_class

__all__ = ["SCMGCA", "ZIGACL", "GraphModel", "Settings", "load_model_class"]
