"""Where AnnData objects enter, and are checked."""

from scvi_graph.data._counts import get_counts

__all__ = ["get_counts"]
