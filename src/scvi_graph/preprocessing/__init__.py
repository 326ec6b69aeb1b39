"""From raw counts to the encoder's input."""

from scvi_graph.preprocessing._counts import Counts

__all__ = ["Counts"]
