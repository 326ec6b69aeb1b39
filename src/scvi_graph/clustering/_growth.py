"""Find the finest groups of cells by looking again inside each group, with its own genes and components."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from scvi_graph.clustering._communities import communities, shared_neighbor_graph
from scvi_graph.clustering._linking import link_batches
from scvi_graph.clustering._merging import Merge, after_merges, confounding, merge
from scvi_graph.clustering._space import node_space
from scvi_graph.preprocessing import Sample, whitening
from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, consecutive, cross_table, group_rows, sample_of, unit_rows
from scvi_graph.utils.neighbors import closest
from scvi_graph.utils.parallel import map_pieces

# In standard deviations along the best direction. The halves of one normal population are 2.65 apart, so this passes
# every split that could be real, and the genes decide later which ones are.
_LEAST_GAP = 2.5
_CLEAR_GAP = 5.0
# A large sample holds countless clumps of a few alike cells, and growth would not end. So each group that is found
# adds this to the share of the sample below which a further one needs a wider gap.
_RARE_SHARE_PER_GROUP = 1e-5
_FITTED_CELLS, _FITTED_AT_LAST = 4000, 16_000
_N_NEIGHBORS, _N_VOTERS = 12, 5
_LEAST_WIDTH, _LEAST_ROOT_WIDTH = 5, 10
_RESOLUTION, _SMALL_NODE = 2.0, 200
_WHITENING, _N_SMOOTHING_STEPS = 0.3, 4
_CELLS_PER_DIMENSION = 3  # A covariance is trusted halfway at this many.
_CONFOUNDED = 0.5


@dataclass(frozen=True)
class Groups:
    """Labels of a sample's cells."""

    #: The finest groups that were found.
    labels: np.ndarray
    #: Coarse groups, each in several batches only where there is evidence that these share a kind of cell.
    kinds: np.ndarray
    #: For each of the finest groups, whether a clear gap parts it from its siblings.
    is_clear: np.ndarray


@dataclass(frozen=True)
class _Node:
    rows: np.ndarray
    #: The communities that the parent saw among these cells. Batches are compared within those.
    groups: np.ndarray | None
    seed: np.random.SeedSequence
    is_clear: bool = False


def grow_tree(sample: Sample, correct_batches: bool, rng: np.random.Generator) -> Groups:
    """Split the cells, then each part, until no part has a gap."""
    sample = sample if correct_batches else replace(sample, batches=np.zeros_like(sample.batches))
    is_corrected = sample.batches.any() or sample.continuous.shape[1]
    kinds = np.zeros(len(sample), dtype=np.int64)
    if is_corrected:
        kinds = link_batches(sample, root_communities(sample, 1.0, rng))
    nodes = [
        _Node(np.arange(len(sample)), kinds if is_corrected else None, np.random.SeedSequence(rng.integers(2**32)))
    ]
    labels, is_clear = np.zeros(len(sample), dtype=np.int64), list[bool]()
    while nodes:
        generation, nodes = sorted(nodes, key=lambda node: -len(node.rows)), []
        n_rare = _RARE_SHARE_PER_GROUP * (len(is_clear) + len(generation)) * len(sample)
        families = map_pieces(partial(_children, sample, n_rare), generation, "Growing the tree")
        for node, children in zip(generation, families, strict=True):
            nodes += children
            if not children:
                labels[node.rows] = len(is_clear)
                is_clear.append(node.is_clear)
    return Groups(labels, kinds, np.array(is_clear))


def gaps(sizes: np.ndarray, sums: np.ndarray, products: np.ndarray, group: int, others: np.ndarray) -> np.ndarray:
    """Give the distance from one group to others along their discriminants, in standard deviations, less its error."""
    own, theirs = sums[group] / sizes[group], sums[others] / sizes[others, None]
    totals, width = (sizes[group] + sizes[others])[:, None, None], sums.shape[1]
    scatter = products[group] - np.outer(own, sums[group]) + products[others] - theirs[..., None] * sums[others, None]
    covariances = scatter / (totals - 2)
    spherical = np.trace(covariances, axis1=1, axis2=2)[:, None, None] / width * np.eye(width)
    trust = totals / (totals + _CELLS_PER_DIMENSION * width)
    shrunk = trust * covariances + (1 - trust) * spherical + 1e-6 * np.eye(width)
    directions = np.linalg.solve(shrunk, (theirs - own)[..., None])
    variances = (directions.mT @ covariances @ directions).ravel()
    distances = np.einsum("ij,ij->i", directions[..., 0], theirs - own) / np.sqrt(np.maximum(variances, 1e-12))
    return distances - 2 * np.sqrt(1 / sizes[group] + 1 / sizes[others])


def root_communities(sample: Sample, resolution: float, rng: np.random.Generator) -> np.ndarray:
    """Cluster the cells as they are, once and with no correction."""
    rows = np.arange(len(sample))
    fitted = sample_of(rows, 2 * _FITTED_CELLS, rng)
    space = node_space(sample, rows, fitted, None, _LEAST_ROOT_WIDTH, rng)
    if not space.n_signal:
        return np.zeros(len(sample), dtype=np.int64)
    points = unit_rows(space.points)
    neighbors = closest(points[fitted], points[fitted], _N_NEIGHBORS)[1]
    return _spread(points, fitted, communities(shared_neighbor_graph(neighbors), resolution, rng))


def _children(sample: Sample, n_rare: float, node: _Node) -> list[_Node]:
    rng = np.random.default_rng(node.seed)
    split = _split(sample, node, _FITTED_CELLS, n_rare, rng)
    if split is None and len(node.rows) > _FITTED_CELLS:  # A rare type may have had too few cells among those.
        split = _split(sample, node, _FITTED_AT_LAST, n_rare, rng)
    if split is None:
        return []
    parts, found, is_clear = split
    members = [rows for _, rows in group_rows(parts)]
    return [
        _Node(node.rows[rows], None if node.groups is None else consecutive(found[rows]), seed, is_clear)
        for rows, seed in zip(members, node.seed.spawn(len(members)), strict=True)
    ]


def _split(
    sample: Sample, node: _Node, n_fitted: int, n_rare: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, bool] | None:
    """Give each cell's part and its community, and whether the gaps are clear, or `None` for one population."""
    if len(node.rows) < 2 * FEWEST_CELLS_AVERAGED:
        return None
    fitted = sample_of(np.arange(len(node.rows)), n_fitted, rng)
    space = node_space(sample, node.rows, fitted, node.groups, _LEAST_WIDTH, rng)
    if not space.n_signal:
        return None
    points, neighbors = _neighborhoods(space.points, fitted)
    found = communities(shared_neighbor_graph(neighbors), _RESOLUTION if len(fitted) > _SMALL_NODE else 1.0, rng)
    if node.groups is not None:
        tables = [cross_table(found, by[fitted]).astype(float) for by in (sample.batches[node.rows], node.groups)]
        twins = merge(len(tables[0]), lambda *pair: -confounding(tables[0], tables[1], *pair), tables, -_CONFOUNDED)
        found = after_merges(found, twins)
    merges = _merges_by_gap(space.points[fitted, : space.n_signal], found, n_rare * len(fitted) / len(node.rows))
    widest = max((gap for *_, gap in merges), default=0)
    if widest < _LEAST_GAP:
        return None
    # Cut only at clear gaps, or else at the widest: the parts' own genes will show the rest better.
    first_kept = next(step for step, (*_, gap) in enumerate(merges) if gap >= min(widest, _CLEAR_GAP))
    found = _spread(points, fitted, found)
    return after_merges(found, merges[:first_kept]), found, widest >= _CLEAR_GAP


def _neighborhoods(points: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give points in which depth and variation among neighbours count less, and the fitted cells' neighbours there."""
    squares = np.square(points).sum(axis=1, keepdims=True)
    points = points / np.sqrt(squares + 0.3 * squares.mean())  # Unit lengths would make a gap at the centre.
    n_neighbors = int(np.clip(len(fitted) // 6, 5, _N_NEIGHBORS))
    smoothed = part = points[fitted]
    neighbors = closest(part, part, n_neighbors)[1]
    for _ in range(_N_SMOOTHING_STEPS):
        smoothed = smoothed[neighbors].mean(axis=1)
    points = points @ whitening(part - smoothed, _WHITENING)
    return points, closest(points[fitted], points[fitted], n_neighbors)[1]


def _merges_by_gap(points: np.ndarray, labels: np.ndarray, n_rare: float) -> list[Merge]:
    members = [points[rows].astype(float) for _, rows in group_rows(labels)]
    sizes, sums = np.bincount(labels).astype(float), np.stack([part.sum(axis=0) for part in members])
    products = np.stack([part.T @ part for part in members])

    def costs(group: int, others: np.ndarray) -> np.ndarray:
        rarity = np.maximum(n_rare / np.minimum(sizes[group], sizes[others]), 1)
        return gaps(sizes, sums, products, group, others) / np.sqrt(rarity)

    return merge(len(sizes), costs, [sizes, sums, products])


def _spread(points: np.ndarray, fitted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Extend the fitted cells' labels to the others, by a vote of the nearest."""
    if len(fitted) == len(points):
        return labels
    found = vote(labels[closest(points[fitted], points, _N_VOTERS)[1]])
    found[fitted] = labels
    return found


def vote(ballots: np.ndarray) -> np.ndarray:
    """Give each row's commonest value; in a tie, the one that comes first."""
    support = (ballots[:, :, None] == ballots[:, None, :]).sum(axis=2)
    return ballots[np.arange(len(ballots)), support.argmax(axis=1)]
