"""Groups of cells that share their neighbours, by the Louvain method."""

import numpy as np
from scipy import sparse

from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, consecutive, indicator, with_values
from scvi_graph.utils.neighbors import adjacency_of
from scvi_graph.utils.sparse_rows import compiled

_MOST_SWEEPS = 20


def shared_neighbor_graph(neighbors: np.ndarray) -> sparse.csr_array:
    """Link each cell to its neighbours, both ways, by about the Jaccard overlap of their neighbourhoods."""
    shared = _count_shared(neighbors)
    weights = (shared + 0.5) / (2 * neighbors.shape[1] - shared) * (neighbors != np.arange(len(neighbors))[:, None])
    graph = with_values(adjacency_of(neighbors), weights.astype(np.float32).ravel())
    return sparse.csr_array(graph + graph.T)


def communities(graph: sparse.csr_array, resolution: float, rng: np.random.Generator) -> np.ndarray:
    """Label the cells so as to raise the modularity, with ten or more in each community."""

    def moved(links: sparse.csr_array, start: np.ndarray) -> np.ndarray:
        parts = links.indptr.astype(np.int64), links.indices.astype(np.int64), links.data.astype(float)
        degrees = links.sum(axis=1, dtype=float)
        penalty = resolution / max(degrees.sum(), 1e-12)
        totals = np.bincount(start, degrees, len(start))
        _move(*parts, degrees, totals, np.zeros(len(start)), penalty, rng.permutation(len(start)), start)
        return consecutive(start)

    labels, links = np.arange(graph.shape[0]), graph
    while (joined := moved(links, np.arange(links.shape[0]))).max() + 1 < len(joined):
        labels, links = joined[labels], links_between(links, joined)
    labels = moved(graph, labels)
    while len(sizes := np.bincount(labels)) > 1 and sizes.min() < FEWEST_CELLS_AVERAGED:
        is_smallest = labels == sizes.argmin()
        ties = np.bincount(labels, graph @ is_smallest.astype(np.float32)) + 1e-9 * sizes
        ties[sizes.argmin()] = -1
        labels = consecutive(np.where(is_smallest, ties.argmax(), labels))
    return labels


def links_between(graph: sparse.csr_array, labels: np.ndarray) -> sparse.csr_array:
    """Sum the edges between each pair of groups."""
    members = indicator(labels, labels.max() + 1)
    return sparse.csr_array(members @ graph @ members.T)


@compiled
def _count_shared(neighbors: np.ndarray) -> np.ndarray:
    shared, owners = np.zeros(neighbors.shape, dtype=np.float32), np.zeros(len(neighbors), dtype=np.int64)
    for cell in range(len(neighbors)):
        for neighbor in neighbors[cell]:
            owners[neighbor] = cell + 1
        for place in range(neighbors.shape[1]):
            for other in neighbors[neighbors[cell, place]]:
                shared[cell, place] += owners[other] == cell + 1
    return shared


@compiled
def _move(
    starts: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    degrees: np.ndarray,
    totals: np.ndarray,
    ties: np.ndarray,
    penalty: float,
    order: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Move each node to the community with the most ties beyond chance, until hardly any moves."""
    for _ in range(_MOST_SWEEPS):
        n_moved = 0
        for node in order:
            own = best = labels[node]
            totals[own] -= degrees[node]
            for edge in range(starts[node], starts[node + 1]):
                ties[labels[others[edge]]] += weights[edge] * (others[edge] != node)
            most = ties[own] - penalty * degrees[node] * totals[own]
            for edge in range(starts[node], starts[node + 1]):
                community = labels[others[edge]]
                gain = ties[community] - penalty * degrees[node] * totals[community]
                if gain > most + 1e-9:
                    best, most = community, gain
            for edge in range(starts[node], starts[node + 1]):
                ties[labels[others[edge]]] = 0
            totals[best] += degrees[node]
            labels[node] = best
            n_moved += best != own
        if n_moved <= len(order) // 500:
            return
