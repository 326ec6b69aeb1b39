"""Score a clustering and its embedding."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import cluster
from sklearn.neighbors import NearestNeighbors

from scvi_graph.tl._arguments import check_choice, get_embedding, get_groups
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.tl._expression import get_log_expression, sample_rows

_MAX_SILHOUETTE_CELLS = 10_000
_MAX_CORRELATION_CELLS = 1_000
_N_NEIGHBORS = 15
_MIN_TYPE_SIZE = 45
_MIN_CHANCE = 0.1
_MAX_TYPE_SIZE = 20_000
_NEEDS = {
    **dict.fromkeys(["ari", "nmi", "v_measure", "f1"], ("label_key",)),
    **dict.fromkeys(["silhouette", "davies_bouldin"], ("use_rep",)),
    "mixing": ("label_key", "use_rep", "batch_key"),
    "correlation_preservation": ("use_rep",),
}


@with_shared_parameters
def evaluate(
    adata: AnnData,
    cluster_key: str = "cluster",
    *,
    label_key: str | None = None,
    use_rep: str | None = None,
    batch_key: str | None = None,
    layer: str | None = None,
    metrics: Sequence[str] | None = None,
) -> pd.Series:
    """Score clusters against known labels, and an embedding against clusters, batches and expression.

    Parameters
    ----------
    label_key
        Column of `obs` with known cell types, for `ari`, `nmi`, `v_measure`, `f1` and `mixing`.
    use_rep
        Entry of `obsm` with the embedding, for `silhouette`, `davies_bouldin`, `mixing`, `correlation_preservation`.
    metrics
        The scores to compute; by default all that the other arguments allow.

    Returns
    -------
    Scores by name. Higher is better, except for `davies_bouldin`. A score that is undefined, such as
    the silhouette of one cluster, is NaN.
    See :doc:`/interpretation` for what each score means, and for the fixed samples that stand for large data.
    """

    def codes(key: str) -> np.ndarray:
        return get_groups(adata, key, keep_marked=True).codes

    names = _choose_metrics(metrics, {"label_key": label_key, "use_rep": use_rep, "batch_key": batch_key})
    clusters = codes(cluster_key)
    types = clusters if label_key is None else codes(label_key)
    embedding = np.empty(0) if use_rep is None else get_embedding(adata, use_rep)
    rows = sample_rows(np.arange(adata.n_obs), _MAX_SILHOUETTE_CELLS)
    scorers: dict[str, Callable[[], float]] = {
        "ari": lambda: cluster.adjusted_rand_score(types, clusters),
        "nmi": lambda: cluster.normalized_mutual_info_score(types, clusters),
        "v_measure": lambda: cluster.v_measure_score(types, clusters),
        "f1": lambda: matched_f1(types, clusters),
        "silhouette": lambda: _separation(cluster.silhouette_score, embedding[rows], clusters[rows]),
        "davies_bouldin": lambda: _separation(cluster.davies_bouldin_score, embedding, clusters),
        "mixing": lambda: batch_mixing(embedding, types, codes(str(batch_key))),
        "correlation_preservation": lambda: _correlation_preservation(adata, layer, embedding),
    }
    return pd.Series({name: scorers[name]() for name in names}, dtype=float, name="score")


def _choose_metrics(metrics: Sequence[str] | None, arguments: dict[str, str | None]) -> list[str]:
    lacking = {name: [need for need in needs if arguments[need] is None] for name, needs in _NEEDS.items()}
    if metrics is None:
        metrics = [name for name in _NEEDS if not lacking[name]]
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    if not names:
        raise ValueError("There is nothing to score. Pass label_key (known types), use_rep (an embedding) or both.")
    for name in names:
        check_choice("metrics", name, _NEEDS)
        if lacking[name]:
            raise ValueError(f"The metric {name!r} needs {' and '.join(lacking[name])}. Pass that, or leave it out.")
    return names


def _separation(score: Callable[..., float], embedding: np.ndarray, clusters: np.ndarray) -> float:
    return score(embedding, clusters) if 1 < len(np.unique(clusters)) < len(clusters) else np.nan


def matched_f1(types: np.ndarray, clusters: np.ndarray) -> float:
    """Return the mean F1 over types, under the best one-to-one pairing; unpaired types score 0."""
    overlap = cluster.contingency_matrix(types, clusters)
    f1 = 2 * overlap / np.add.outer(overlap.sum(axis=1), overlap.sum(axis=0))
    return float(f1[linear_sum_assignment(f1, maximize=True)].sum() / len(f1))


def batch_mixing(embedding: np.ndarray, types: np.ndarray, batches: np.ndarray) -> float:
    """Return the share of same-type neighbours from other batches, relative to chance; NaN if no type can mix."""
    scores = []
    for cell_type in np.flatnonzero(np.bincount(types) >= _MIN_TYPE_SIZE):
        cells = sample_rows(np.flatnonzero(types == cell_type), _MAX_TYPE_SIZE)
        batch = batches[cells]
        chance = 1 - np.square(np.bincount(batch) / len(cells)).sum()
        if chance > _MIN_CHANCE:
            search = NearestNeighbors(n_neighbors=_N_NEIGHBORS, algorithm="brute").fit(embedding[cells])
            neighbors = search.kneighbors(return_distance=False)
            scores.append(min(1.0, np.mean(batch[neighbors] != batch[:, None]) / chance))
    return float(np.mean(scores)) if scores else np.nan


def _correlation_preservation(adata: AnnData, layer: str | None, embedding: np.ndarray) -> float:
    rows = sample_rows(np.arange(adata.n_obs), _MAX_CORRELATION_CELLS)
    spaces = get_log_expression(adata, layer, rows=rows).toarray(), embedding[rows]
    with np.errstate(divide="ignore", invalid="ignore"):  # A cell without counts has no correlation.
        before, after = (np.atleast_2d(np.corrcoef(space))[np.triu_indices(len(rows), k=1)] for space in spaces)
    return pd.Series(before).corr(pd.Series(after), min_periods=2)
