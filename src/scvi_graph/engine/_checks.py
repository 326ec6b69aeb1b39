"""What an engine refuses before it starts, and what it tells the user about their cells."""

import numpy as np

from scvi_graph.preprocessing import FEWEST_PCS, Cells
from scvi_graph.settings import Settings
from scvi_graph.train import MAX_TRAINING_ENTRIES
from scvi_graph.utils.arrays import notice
from scvi_graph.utils.limits import check_memory

_FEWEST_CELLS = 3
# A node of 30 components was measured at 580 bytes. The share that grows with the components is an estimate.
_NODE_BYTES, _COMPONENT_BYTES, _EDGE_BYTES = 280, 10, 16


def check_enough_cells(n_cells: int | np.integer, n_clusters: int | None) -> None:
    """Refuse to train on too few cells."""
    if n_cells < (needed := max(_FEWEST_CELLS, n_clusters or 0)):
        raise ValueError(
            f"Training needs at least {needed} cells with counts, and one for each cluster, but has {n_cells}. "
            "Empty droplets, damaged cells and doublets do not count."
        )


def check_graph_memory(is_empty: np.ndarray, settings: Settings) -> None:
    """Refuse a graph that would not fit. Empty droplets have no edges."""
    n_bytes = _graph_bytes(len(is_empty), int(np.count_nonzero(~is_empty)), settings)
    check_memory(n_bytes, f"The graph of {len(is_empty):,} cells", "Work on a sample of the cells.")


def check_training_memory(cells: Cells, n_genes: int, settings: Settings) -> None:
    """Refuse a fit whose graph and embedding, training counts and one step would not fit."""
    n_cells = max(len(cells.usable), 1)
    per_cell = 8 * min(n_genes, cells.n_usable_entries / n_cells)
    n_visited = settings.pretrain_steps * settings.max_step_growth * settings.batch_size
    kept = 2 * min(per_cell * min(n_cells, n_visited), 8 * MAX_TRAINING_ENTRIES)
    kept += 2 * per_cell * n_cells * (settings.encoder_input == "genes")
    batch_size = min(settings.batch_size, n_cells)
    step = batch_size * (100 * n_genes + 24 * batch_size)
    check_memory(
        _graph_bytes(len(cells), n_cells, settings) + kept + step,
        "Training",
        "Use fewer cells or genes, or a smaller `batch_size`.",
    )


def _graph_bytes(n_cells: int, n_linked: int, settings: Settings) -> int:
    """Until the tree has set the number of components, the fewest are assumed."""
    nodes = n_cells * (_NODE_BYTES + _COMPONENT_BYTES * (settings.n_pcs or FEWEST_PCS))
    return nodes + _EDGE_BYTES * n_linked * min(settings.max_degree, settings.n_neighbors**settings.n_steps)


def report_clipping(n_cells: int, n_genes: int, settings: Settings) -> None:
    """Say which sizes the data are too small for."""
    clipped = []
    if (rank := min(n_cells - 1, n_genes)) < (n_pcs := settings.n_pcs or FEWEST_PCS):
        clipped.append(f"{rank} principal components instead of {n_pcs}")
    if n_cells < settings.n_neighbors:
        clipped.append(f"{n_cells} neighbours instead of {settings.n_neighbors}")
    if clipped:
        notice(f"With {n_cells} cells and {n_genes} genes, the model uses {' and '.join(clipped)}.")


def report_empty(is_empty: np.ndarray) -> None:
    """Say how many barcodes hold no cell."""
    if n_empty := int(is_empty.sum()):
        notice(
            f"{n_empty:,} cells have no counts in the model's genes, or only ambient RNA, the first at row "
            f"{is_empty.argmax()}. Their labels mean nothing; `cell_summary()` marks them as `is_empty`."
        )
