"""The two papers' edge weights, computed a block of rows at a time so that nothing fills in."""

import numpy as np
from scipy import sparse

from scvi_graph.utils.arrays import entry_rows, scale_rows, with_values
from scvi_graph.utils.parallel import map_pieces, slices

_CHUNK_ROWS, _MOST_CHUNKS = 4000, 150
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

    # U is a polynomial in K, with these coefficients from the highest power down, and Horner's rule evaluates it.
    powers = np.arange(n_steps, -1, -1)
    weights = continuation**powers * ((powers > 0) + (1 - continuation) * (n_steps - powers))
    weights = np.maximum(weights, 1e-12).astype(np.float32)  # SciPy would drop zeros, and the diagonal with them.
    column_sums = np.zeros(n_nodes)
    for weight in weights:
        column_sums = column_sums @ neighbors + weight
    column_factors = (column_sums.sum() / column_sums).astype(np.float32)

    def block(rows: slice) -> sparse.csr_array:
        visits = weights[0] * home[rows]
        for weight in weights[1:]:
            visits = visits @ neighbors
            visits.data[visits.indices == entry_rows(visits) + rows.start] += weight
        ratios = scale_rows(visits, 1 / visits.sum(axis=1))
        information = with_values(ratios, np.log(ratios.data * column_factors[ratios.indices]))
        kept = strongest(information, max_degree)
        # A cell that is informative of no other still needs one edge.
        if (is_alone := np.diff(kept.indptr) == 0).any():
            kept = sparse.csr_array(kept + scale_rows(home[rows], is_alone))
        return scale_rows(kept, 1 / np.maximum.reduceat(kept.data, kept.indptr[:-1]))

    return sparse.vstack(list(map_pieces(block, _blocks(n_nodes), "Weighing edges")), format="csr")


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

    pieces = _blocks(adjacency.shape[0])
    return with_values(adjacency, np.concatenate(list(map_pieces(block, pieces, "Weighing edges"))))


def _blocks(n_nodes: int) -> list[slice]:
    """SciPy clears room for all nodes at each product, so blocks of one size would take quadratic time."""
    return slices(n_nodes, max(_CHUNK_ROWS, n_nodes // _MOST_CHUNKS))


def scale_edges(adjacency: sparse.csr_array, scaling: str) -> sparse.csr_array:
    """Scale each row to a sum or a mean of one, or as D^-1/2 A D^-1/2 with the degrees of I + A."""
    if scaling == "none":
        return adjacency
    sums = adjacency.sum(axis=1)
    if scaling == "symmetric":
        factors = ((1 + sums) ** -0.5).astype(np.float32)
        return with_values(adjacency, scale_rows(adjacency, factors).data * factors[adjacency.indices])
    return scale_rows(adjacency, (np.diff(adjacency.indptr) if scaling == "mean" else 1) / sums)
