"""The models."""

from typing import TYPE_CHECKING, Any

from scvi_graph.model._base import GraphModel, hub_model_class
from scvi_graph.model._files import load_model_class
from scvi_graph.model._models import SCMGCA, ZIGACL
from scvi_graph.settings import Settings

if TYPE_CHECKING:
    from scvi_graph.model._hub import GraphHubModel as GraphHubModel

__all__ = ["SCMGCA", "ZIGACL", "GraphModel", "Settings", "load_model_class"]


def __getattr__(name: str) -> Any:
    # It needs the `hub` extra, and so is also left out of `__all__`.
    if name == "GraphHubModel":
        return hub_model_class()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
