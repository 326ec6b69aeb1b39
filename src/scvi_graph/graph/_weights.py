"""The two papers' edge weights, computed a block of rows at a time so that nothing fills in."""

import numpy as np
from scipy import sparse

from scvi_graph.utils.arrays import entry_rows, scale_rows, with_values
from scvi_graph.utils.parallel import map_pieces, slices

_CHUNK_ROWS = 4000
NEGLIGIBLE_WALK = 1e-4


def ppmi(neighbors: sparse.csr_array, n_steps: int, continuation: float, max_degree: int) -> sparse.csr_array:
    """Give the positive pointwise mutual information of random surfing (scMGCA, equations 3 to 7).

    Each row is divided by its maximum, and keeps its `max_degree` largest entries.

    Parameters
    ----------
    neighbors
        The 0/1 matrix K, each cell among its own neighbours.
    n_steps
        Steps of the surfing.
    continuation
        α, the chance of walking on.
    max_degree
        Entries kept in each row.
    """
    n_nodes = neighbors.shape[0]
    home = sparse.eye_array(n_nodes, dtype=np.float32, format="csr")

    def surf(start: np.ndarray | sparse.csr_array) -> np.ndarray | sparse.csr_array:
        """Give `start @ U`. U is a polynomial in K, and Horner's rule needs the fewest sparse sums."""
        visits = continuation**n_steps * start
        for power in range(n_steps - 1, -1, -1):
            weight = continuation**power * ((power > 0) + (1 - continuation) * (n_steps - power))
            visits = visits @ neighbors + weight * start
        return visits

    column_sums = surf(np.ones(n_nodes))
    column_factors = (column_sums.sum() / column_sums).astype(np.float32)

    def block(rows: slice) -> sparse.csr_array:
        visits = sparse.csr_array(surf(home[rows]))
        ratios = scale_rows(visits, 1 / visits.sum(axis=1))
        information = with_values(ratios, np.log(ratios.data * column_factors[ratios.indices]))
        kept = strongest(information, max_degree)
        # A cell that is informative of no other still needs one edge.
        kept = sparse.csr_array(kept + scale_rows(home[rows], np.diff(kept.indptr) == 0))
        return scale_rows(kept, 1 / np.maximum.reduceat(kept.data, kept.indptr[:-1]))

    return sparse.vstack(list(map_pieces(block, slices(n_nodes, _CHUNK_ROWS), "Weighing edges")), format="csr")


def strongest(matrix: sparse.csr_array, n_kept: int) -> sparse.csr_array:
    """Keep the `n_kept` largest positive entries of each row."""
    lengths = np.diff(matrix.indptr)
    width = max(int(lengths.max()), 1)
    table = np.zeros((len(lengths), width), dtype=matrix.dtype)
    table[np.arange(width) < lengths[:, None]] = matrix.data
    if width > n_kept:
        places = np.argpartition(table, -n_kept, axis=1)[:, -n_kept:]
    else:
        places = np.broadcast_to(np.arange(width), table.shape)
    positive = np.take_along_axis(table, places, axis=1) > 0
    entries = (places + matrix.indptr[:-1, None])[positive]
    starts = np.append(0, np.cumsum(positive.sum(axis=1))).astype(matrix.indices.dtype)
    return sparse.csr_array((matrix.data[entries], matrix.indices[entries], starts), shape=matrix.shape)


def gaussian_kernel(distances: sparse.csr_array) -> sparse.csr_array:
    """Give exp(-d² / 2r²) on the stored entries (ZIGACL, equation 1), r being each row's largest distance."""
    radii = np.maximum(np.maximum.reduceat(distances.data, distances.indptr[:-1]), 1e-6)
    return with_values(distances, np.exp(-np.square(scale_rows(distances, 1 / radii).data) / 2))


def proximity(adjacency: sparse.csr_array, order: int) -> sparse.csr_array:
    """Give R = (B + B² + … + B^order) / order on the graph's edges (ZIGACL, equation 13).

    Walks less likely than `NEGLIGIBLE_WALK` are not continued, which bounds each row's entries.
    """
    transitions = scale_rows(adjacency, 1 / adjacency.sum(axis=1))

    def block(rows: slice) -> np.ndarray:
        walks = transitions[rows]
        edges = entry_rows(walks), walks.indices
        total = walks.data.copy()
        for step in range(1, order):
            if step > 1:
                walks.data[walks.data < NEGLIGIBLE_WALK] = 0
                walks.eliminate_zeros()
            walks = walks @ transitions
            total += walks[edges]
        return total / order

    pieces = slices(adjacency.shape[0], _CHUNK_ROWS)
    return with_values(adjacency, np.concatenate(list(map_pieces(block, pieces, "Weighing edges"))))


def scale_edges(adjacency: sparse.csr_array, scaling: str) -> sparse.csr_array:
    """Scale each row to a sum or a mean of one, or as D^-1/2 A D^-1/2 with the degrees of I + A."""
    if scaling == "none":
        return adjacency
    sums = adjacency.sum(axis=1)
    if scaling == "symmetric":
        factors = ((1 + sums) ** -0.5).astype(np.float32)
        return with_values(adjacency, scale_rows(adjacency, factors).data * factors[adjacency.indices])
    return scale_rows(adjacency, (np.diff(adjacency.indptr) if scaling == "mean" else 1) / sums)
