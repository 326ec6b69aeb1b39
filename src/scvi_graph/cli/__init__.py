"""The ``scvi-graph`` command."""

from scvi_graph.cli._main import main

__all__ = ["main"]
