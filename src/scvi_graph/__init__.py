"""Graph autoencoders that turn raw single-cell counts into an embedding and clusters."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scvi_graph import datasets, io, pl, report, tl
    from scvi_graph.io import read
    from scvi_graph.model import SCMGCA, ZIGACL

__all__ = ["SCMGCA", "ZIGACL", "datasets", "io", "pl", "read", "report", "tl"]
__version__: str


def __getattr__(name: str) -> Any:
    # Importing torch and scvi-tools takes seconds, which `scvi-graph --help` should not wait for.
    if name in ("SCMGCA", "ZIGACL"):
        return getattr(import_module("scvi_graph.model"), name)
    if name == "__version__":
        return import_module("importlib.metadata").version("scvi-graph")
    if name == "read":
        return import_module("scvi_graph.io").read
    if name in __all__:
        return import_module(f"scvi_graph.{name}")
    raise AttributeError(f"module 'scvi_graph' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
