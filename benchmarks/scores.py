"""Score fits against the published labels."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.metrics import adjusted_rand_score, f1_score, roc_curve
from sklearn.metrics.cluster import contingency_matrix
from sklearn.neighbors import KNeighborsClassifier

import scvi_graph
from benchmarks.fits import Fit
from benchmarks.sets import CLASS_LABEL, LABEL, batch_key

#: The F1 from which a type counts as having a cluster of its own.
OWN_CLUSTER = 0.5
N_NEIGHBORS = 15


def score(obs: pd.DataFrame, fit: Fit, extra: Sequence[str] = ()) -> dict[str, float]:
    """Give the labels' scores, any `extra` ones of `tl.evaluate`, and the mixing if there are batches."""
    batches = batch_key(obs)
    metrics = [*extra, *["mixing"] * bool(batches)]
    cells = AnnData(obs=obs.assign(cluster=pd.Categorical(fit.labels)), obsm={"latent": fit.latent})
    evaluate = partial(scvi_graph.tl.evaluate, cells, label_key=LABEL, use_rep="latent", batch_key=batches)
    return label_scores(obs, fit.labels) | (evaluate(metrics=metrics).to_dict() if metrics else {})


def label_scores(obs: pd.DataFrame, labels: np.ndarray) -> dict[str, float]:
    """Give ARI, NMI, matched F1, purity, the numbers of clusters and of types, and the ARI against any classes."""
    cells = AnnData(obs=obs[[LABEL]].assign(cluster=pd.Categorical(labels)))
    found = scvi_graph.tl.evaluate(cells, label_key=LABEL, metrics=["ari", "nmi", "f1"]).to_dict()
    table = contingency_matrix(pd.factorize(obs[LABEL])[0], labels)
    found |= {"purity": table.max(axis=0).sum() / len(obs), "found": table.shape[1], "types": len(table)}
    if CLASS_LABEL in obs:
        found["class_ARI"] = adjusted_rand_score(pd.factorize(obs[CLASS_LABEL])[0], labels)
    return found


def neighbor_f1(obs: pd.DataFrame, latent: np.ndarray) -> float:
    """Give the macro F1 of a vote among each cell's nearest others."""
    types = pd.factorize(obs[LABEL], sort=True)[0]
    voted = KNeighborsClassifier(N_NEIGHBORS, algorithm="brute").fit(latent, types).predict(None)
    return f1_score(types, voted, average="macro")


def type_score(obs: pd.DataFrame, fit: Fit, cell_type: str) -> dict[str, float]:
    """Give the F1 of the cluster that fits one type best, and whether that makes it the type's own."""
    is_type = (obs[LABEL] == cell_type).to_numpy()
    f1 = (2 * np.bincount(fit.labels, is_type) / (np.bincount(fit.labels) + is_type.sum())).max()
    return {"type_F1": f1, "own_cluster": float(f1 >= OWN_CLUSTER)}


def commonest_types(obs: pd.DataFrame, labels: np.ndarray) -> pd.Series:
    """Give each cluster's most frequent type."""
    return pd.crosstab(np.asarray(labels), np.asarray(obs[LABEL])).idxmax(axis=1)


def error_ratio(obs: pd.DataFrame, fit: Fit) -> float:
    """Give the error of the least confident tenth over the mean error, or NaN if there is none."""
    is_wrong = commonest_types(obs, fit.labels).loc[fit.labels].to_numpy() != np.asarray(obs[LABEL])
    if fit.confidence is None or not is_wrong.any():
        return np.nan
    return is_wrong[np.argsort(fit.confidence, kind="stable")[: len(obs) // 10]].mean() / is_wrong.mean()


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """Give the mean gap between confidence and accuracy, over ten bins of equal width weighted by their cells."""
    return np.abs(np.bincount(np.minimum(10 * confidence, 9).astype(int), confidence - is_right)).sum() / len(is_right)


def caught(novel: np.ndarray, known: np.ndarray, rejected: float) -> float:
    """Give the share of novel scores beyond the threshold that rejects a share of the known. Ties are split evenly."""
    rates = roc_curve(np.repeat([1, 0], [len(novel), len(known)]), np.r_[novel, known])
    return np.interp(rejected, rates[0], rates[1])
