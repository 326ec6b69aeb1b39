"""Score a clustering and its embedding."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn import metrics as sklearn_metrics

from scvi_graph.data import get_counts
from scvi_graph.tl._annotations import get_embedding, get_groups
from scvi_graph.tl._expression import log_normalize
from scvi_graph.tl._metrics import batch_mixing, correlation_preservation, matched_f1, sample_rows

__all__ = ["evaluate"]

_MAX_SILHOUETTE_CELLS = 10_000
_MAX_CORRELATION_CELLS = 1_000

_AGREEMENT: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "ari": sklearn_metrics.adjusted_rand_score,
    "nmi": sklearn_metrics.normalized_mutual_info_score,
    "v_measure": sklearn_metrics.v_measure_score,
    "f1": matched_f1,
}
_NEEDS = {
    **dict.fromkeys(_AGREEMENT, ("label_key",)),
    "silhouette": ("use_rep",),
    "davies_bouldin": ("use_rep",),
    "mixing": ("label_key", "use_rep", "batch_key"),
    "correlation_preservation": ("use_rep",),
}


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
    adata
        Cells with their clusters. Only `correlation_preservation` reads the counts.
    cluster_key
        Column of `obs` with the clusters.
    label_key
        Column of `obs` with known cell types, for `ari`, `nmi`, `v_measure`, `f1` and `mixing`.
    use_rep
        Entry of `obsm` with the embedding, for `silhouette`, `davies_bouldin`, `mixing` and
        `correlation_preservation`.
    batch_key
        Column of `obs` with the batches, for `mixing`.
    layer
        Layer with raw counts; `X` by default.
    metrics
        The scores to compute; by default all that the other arguments allow.

    Returns
    -------
    Scores by name. Higher is better, except for `davies_bouldin`. A score that is undefined, such as
    the silhouette of one cluster, is NaN.

    Notes
    -----
    `f1` pairs types with clusters one to one and averages over types, so a lost rare type shows.
    `mixing` is, within each type of 45 cells or more, the share of the 15 nearest neighbours that come
    from another batch, over the share expected by chance (which must exceed 0.1), capped at 1 and
    averaged over types. `correlation_preservation` correlates the Pearson correlations of pairs of
    cells in log-normalised expression with those in the embedding.

    The scores that compare all pairs use a fixed sample of large data: 10,000 cells for `silhouette`,
    20,000 of each type for `mixing` and 1,000 for `correlation_preservation`.
    """
    names = _choose_metrics(metrics, {"label_key": label_key, "use_rep": use_rep, "batch_key": batch_key})
    clusters = get_groups(adata, cluster_key).codes
    scores: dict[str, float] = {}
    if label_key is not None:
        types = get_groups(adata, label_key).codes
        scores |= {name: score(types, clusters) for name, score in _AGREEMENT.items() if name in names}
    if use_rep is not None:
        embedding = get_embedding(adata, use_rep)
        if "silhouette" in names:
            rows = sample_rows(adata.n_obs, _MAX_SILHOUETTE_CELLS)
            scores["silhouette"] = _separation(sklearn_metrics.silhouette_score, embedding[rows], clusters[rows])
        if "davies_bouldin" in names:
            scores["davies_bouldin"] = _separation(sklearn_metrics.davies_bouldin_score, embedding, clusters)
        if "mixing" in names and batch_key is not None:
            scores["mixing"] = batch_mixing(embedding, types, get_groups(adata, batch_key).codes)
        if "correlation_preservation" in names:
            counts = get_counts(adata, layer)
            rows = sample_rows(adata.n_obs, _MAX_CORRELATION_CELLS)
            expression = log_normalize(counts.take(rows), counts.totals[rows])
            scores["correlation_preservation"] = correlation_preservation(expression, embedding[rows])
    return pd.Series({name: scores[name] for name in names}, dtype=float, name="score")


def _choose_metrics(metrics: Sequence[str] | None, arguments: dict[str, str | None]) -> list[str]:
    lacking = {name: [need for need in needs if arguments[need] is None] for name, needs in _NEEDS.items()}
    if metrics is None:
        metrics = [name for name in _NEEDS if not lacking[name]]
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    if not names:
        raise ValueError(
            "There is nothing to score. Pass label_key (known cell types), use_rep (an embedding) or both."
        )
    for name in names:
        if name not in _NEEDS:
            raise ValueError(f"Unknown metric {name!r}. Choose from {list(_NEEDS)}.")
        if lacking[name]:
            raise ValueError(f"The metric {name!r} needs {' and '.join(lacking[name])}. Pass that, or leave it out.")
    return names


def _separation(score: Callable[..., float], embedding: np.ndarray, clusters: np.ndarray) -> float:
    return score(embedding, clusters) if 1 < len(np.unique(clusters)) < len(clusters) else np.nan
