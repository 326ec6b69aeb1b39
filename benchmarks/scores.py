"""Score fits against the published labels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

import scvi_graph
from benchmarks.fits import Fit
from benchmarks.sets import LABEL, batch_key

#: The F1 from which a type counts as having a cluster of its own.
OWN_CLUSTER = 0.5


def score(obs: pd.DataFrame, fit: Fit, extra: Sequence[str] = ()) -> dict[str, float]:
    """Give ARI, NMI, matched F1, mixing if there are batches, and the numbers of clusters and of types."""
    batches = batch_key(obs)
    metrics = ["ari", "nmi", "f1", *extra] + ["mixing"] * bool(batches)
    cells = AnnData(obs=obs.assign(cluster=pd.Categorical(fit.labels)), obsm={"latent": fit.latent})
    found = scvi_graph.tl.evaluate(cells, label_key=LABEL, use_rep="latent", batch_key=batches, metrics=metrics)
    return found.to_dict() | {"found": len(np.unique(fit.labels)), "types": obs[LABEL].nunique()}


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
