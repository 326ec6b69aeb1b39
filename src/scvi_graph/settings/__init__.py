"""What a preset decides."""

from scvi_graph.settings._settings import Settings, is_count

__all__ = ["Settings", "is_count"]
