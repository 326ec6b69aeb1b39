"""The two papers' edge weights, computed a block of rows at a time so that nothing fills in."""

import math

import numpy as np
from scipy import sparse

from scvi_graph.utils.arrays import scale_rows, with_values
from scvi_graph.utils.parallel import map_pieces, slices
from scvi_graph.utils.sparse_rows import compiled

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

    # U is a polynomial in K, with these coefficients from the highest power down, and Horner's rule evaluates it.
    powers = np.arange(n_steps, -1, -1)
    weights = continuation**powers * ((powers > 0) + (1 - continuation) * (n_steps - powers))
    column_sums = np.zeros(n_nodes)
    for weight in weights:
        column_sums = column_sums @ neighbors + weight
    column_factors = (column_sums.sum() / column_sums).astype(np.float32)

    def block(rows: slice) -> sparse.csr_array:
        ratios = np.ones((rows.stop - rows.start, max_degree), dtype=np.float32)
        columns = np.zeros(ratios.shape, dtype=np.int32)
        _surf(neighbors.indptr, neighbors.indices, weights, column_factors, rows.start, ratios, columns)
        # A cell that is informative of no other still needs one edge.
        alone = np.flatnonzero(ratios[:, 0] == 1)
        ratios[alone, 0], columns[alone, 0] = math.e, rows.start + alone
        information, is_kept = np.log(ratios), ratios > 1
        starts = np.append(0, np.cumsum(is_kept.sum(axis=1))).astype(np.int32)
        values = (information / information[:, :1])[is_kept]
        return sparse.csr_array((values, columns[is_kept], starts), shape=(len(ratios), n_nodes))

    return sparse.vstack(list(map_pieces(block, _blocks(n_nodes), "Weighing edges")), format="csr")


@compiled
def _surf(
    starts: np.ndarray,
    neighbors: np.ndarray,
    weights: np.ndarray,
    column_factors: np.ndarray,
    first_row: int,
    ratios: np.ndarray,
    columns: np.ndarray,
) -> None:
    """Sort each row's largest ratios of visits to chance into `ratios`. Sparse products take several times as long."""
    n_nodes = len(column_factors)
    places = np.zeros(n_nodes, dtype=np.int32)  # Counted from 1, for the nodes that this step has reached.
    nodes, visits = np.empty((2, n_nodes + 1), dtype=np.int32), np.empty((2, n_nodes + 1))
    for row in range(len(ratios)):
        n_reached = now = 0
        for step in range(len(weights)):
            now, before, n_before = step % 2, 1 - step % 2, n_reached
            nodes[now, 1], visits[now, 1], places[first_row + row], n_reached = first_row + row, weights[step], 1, 1
            for source in range(1, n_before + 1):
                for edge in range(starts[nodes[before, source]], starts[nodes[before, source] + 1]):
                    node = neighbors[edge]
                    if not places[node]:
                        n_reached += 1
                        places[node], nodes[now, n_reached], visits[now, n_reached] = n_reached, node, 0
                    visits[now, places[node]] += visits[before, source]
            for place in range(1, n_reached + 1):
                places[nodes[now, place]] = 0
        total = visits[now, 1 : n_reached + 1].sum()
        for place in range(1, n_reached + 1):
            node, rank = nodes[now, place], ratios.shape[1] - 1
            ratio = visits[now, place] / total * column_factors[node]
            if ratio > ratios[row, rank]:
                while rank and ratios[row, rank - 1] < ratio:
                    ratios[row, rank], columns[row, rank] = ratios[row, rank - 1], columns[row, rank - 1]
                    rank -= 1
                ratios[row, rank], columns[row, rank] = ratio, node


def gaussian_kernel(distances: sparse.csr_array) -> sparse.csr_array:
    """Give exp(-d² / 2r²) on the stored entries (ZIGACL, equation 1), r being each row's largest distance."""
    radii = np.maximum(np.maximum.reduceat(distances.data, distances.indptr[:-1]), 1e-6)
    return with_values(distances, np.exp(-np.square(scale_rows(distances, 1 / radii).data) / 2))


def proximity(adjacency: sparse.csr_array, order: int) -> sparse.csr_array:
    """Give R = (B + B² + … + B^order) / order on the graph's edges (ZIGACL, equation 13).

    Walks less likely than `NEGLIGIBLE_WALK` are not continued, which bounds each row's entries.
    """
    transitions = scale_rows(adjacency, 1 / adjacency.sum(axis=1))
    steps = transitions.indptr, transitions.indices, transitions.data

    def block(rows: slice) -> np.ndarray:
        walks = edges = transitions[rows]
        total = edges.data.copy()
        for step in range(1, order):
            if step > 1:
                walks = walks @ transitions
                walks.data[walks.data < NEGLIGIBLE_WALK] = 0
                walks.eliminate_zeros()
            _add_arrivals(walks.indptr, walks.indices, walks.data, *steps, edges.indptr, edges.indices, total)
        return total / order

    pieces = _blocks(adjacency.shape[0])
    return with_values(adjacency, np.concatenate(list(map_pieces(block, pieces, "Weighing edges"))))


@compiled
def _add_arrivals(
    walk_starts: np.ndarray,
    walk_ends: np.ndarray,
    walk_chances: np.ndarray,
    starts: np.ndarray,
    neighbors: np.ndarray,
    chances: np.ndarray,
    edge_starts: np.ndarray,
    edge_ends: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add to each edge the chance that a walk from its row reaches its column next. SciPy would list every end."""
    places = np.full(len(starts) - 1, -1, dtype=np.int32)
    for row in range(len(walk_starts) - 1):
        for edge in range(edge_starts[row], edge_starts[row + 1]):
            places[edge_ends[edge]] = edge
        for walk in range(walk_starts[row], walk_starts[row + 1]):
            for step in range(starts[walk_ends[walk]], starts[walk_ends[walk] + 1]):
                place = places[neighbors[step]]
                if place >= edge_starts[row]:  # Lower places are left from earlier rows.
                    total[place] += walk_chances[walk] * chances[step]


def _blocks(n_nodes: int) -> list[slice]:
    """Each block clears room for all nodes, so blocks of one size would take quadratic time."""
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
