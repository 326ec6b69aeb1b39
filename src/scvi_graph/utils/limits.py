"""What the models refuse at once, instead of failing after a long wait."""

from scvi_graph.utils.machine import free_memory

MAX_CELLS = 20_000_000
MAX_GENES = 1_000_000
MAX_MODELLED_GENES = 40_000
MAX_LABELS = 1_000
MAX_CATEGORIES = 5_000
MAX_CLUSTERS = 1_000


def check_limit(count: int, limit: int, what: str, remedy: str) -> None:
    """Raise a `ValueError` if there are more of something than the limit."""
    if count > limit:
        raise ValueError(f"{count:,} {what} are more than the limit of {limit:,}. {remedy}")


def check_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Raise a `ValueError` if a job's estimated memory is not free."""
    if n_bytes > (free := free_memory()):
        raise ValueError(f"{job} needs about {n_bytes / 1e9:.1f} GB more, but {free / 1e9:.1f} GB are free. {remedy}")
