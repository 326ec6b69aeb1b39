"""An engine's answers as tables."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scvi_graph.clustering import batch_makeup, follows_depth, nearest_clusters
from scvi_graph.data import Data
from scvi_graph.engine import Embedding, Engine, cluster_attribution, weight_spread
from scvi_graph.preprocessing import Cells
from scvi_graph.utils.arrays import notice


def cell_summary(
    engine: Engine, leaf_clusters: np.ndarray, names: pd.Index, embedding: Embedding, cells: Cells | None
) -> pd.DataFrame:
    """Give each cell's cluster, with how far to trust it."""
    graph, latent = embedding.graph, embedding.latent
    if cells is None:
        notice("The counts were overwritten after training, so `novelty` is NaN. Keep a copy of them in a layer.")
    novelty = np.full(len(latent), np.nan, dtype=np.float32) if cells is None else engine.novelty(cells, graph)
    columns = {
        "cluster": pd.Categorical.from_codes(engine.assign(latent, leaf_clusters), names),
        "confidence": engine.confidence(latent, leaf_clusters) * ~graph.is_empty,
        "novelty": novelty,
        "is_novel": engine.fitted.detector.flags(novelty, graph.covariates[: len(latent), 0]) & ~graph.is_empty,
        "is_empty": graph.is_empty,
    }
    return pd.DataFrame(columns)


def cluster_outline(engine: Engine, names: tuple[str, ...], sizes: np.ndarray | None = None) -> pd.DataFrame:
    """Give what is known of the clusters without any cells. Their sizes are those in training by default."""
    hierarchy = engine.fitted.hierarchy
    sizes = np.bincount(hierarchy.cut(), hierarchy.sizes).astype(int) if sizes is None else sizes
    distinct = [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names)]
    table = pd.DataFrame({"n_cells": sizes, "fraction": sizes / sizes.sum()}, index=pd.Index(distinct, name="cluster"))
    table["nearest_cluster"] = table.index[_nearest(engine)] if len(names) > 1 else None
    joins = {int(node): height for *nodes, height, _ in hierarchy.linkage() for node in nodes}
    return table.assign(separation=[joins.get(cluster, np.nan) for cluster in range(len(names))])


def cluster_summary(
    engine: Engine, names: tuple[str, ...], embedding: Embedding, cells: Cells | None, batches: pd.Categorical | None
) -> pd.DataFrame:
    """Add the checks of each cluster to its outline."""
    labels = engine.assign(embedding.latent)
    table = cluster_outline(engine, names, np.bincount(labels, minlength=len(names)))
    if cells is None:
        notice("Stability needs the raw counts, which were overwritten after training. Keep a copy in a layer.")
    table.insert(2, "stability", np.nan if cells is None else engine.stability(cells, embedding.graph, labels))
    shares, table["follows_batch"] = batch_makeup(labels, len(names), None if batches is None else pd.Series(batches))
    table["follows_depth"] = follows_depth(labels, _nearest(engine), embedding.graph.totals)
    return pd.concat([table, shares.set_axis(table.index).add_prefix("batch:")], axis=1)


def genes_by_weights(engine: Engine, genes: pd.Index) -> pd.DataFrame:
    """Rank genes by the spread of the encoder's weights."""
    table = pd.DataFrame({"score": weight_spread(engine.module, engine.fitted.preprocessor)}, index=genes)
    return table.sort_values("score", ascending=False, kind="stable")


def genes_by_clusters(
    engine: Engine, genes: pd.Index, leaf_clusters: np.ndarray, names: pd.Index, cluster: Any
) -> pd.DataFrame:
    """Rank the genes of one cluster, or of all clusters in turns."""
    if cluster is not None and str(cluster) not in names:
        raise ValueError(f"There is no cluster {cluster!r}. The clusters are {list(names)}.")
    scores = cluster_attribution(engine.module, engine.fitted.hierarchy.sizes, leaf_clusters)
    owners = scores.argmax(axis=0) if cluster is None else np.full(len(genes), names.get_loc(str(cluster)))
    best = scores[owners, np.arange(len(genes))]
    table = pd.DataFrame({"score": best, "cluster": pd.Categorical.from_codes(owners, names)}, index=genes)
    turns = pd.Series(best).groupby(owners).rank(ascending=False, method="first")
    return table.iloc[np.lexsort([-best, turns])]


def history(
    earlier: dict[str, pd.DataFrame], losses: dict[str, dict[int, float]]
) -> tuple[dict[str, pd.DataFrame], int]:
    """Append a fit's losses to scvi-tools' tables of them, and give the number that its first epoch gets."""
    start = max((int(frame.index[-1]) + 1 for frame in earlier.values()), default=0)
    tables = dict(earlier)
    for name, values in losses.items():
        frame = pd.DataFrame({name: values.values()}, index=pd.Index(list(values), name="epoch") + start)
        tables[name] = pd.concat([earlier[name], frame]) if name in earlier else frame
    return tables, start


def all_obs(data: Data, rna: AnnData) -> pd.DataFrame:
    """Give the RNA's annotations by row number. A MuData adds its own, and each modality's under its prefix."""
    obs: pd.DataFrame = rna.obs.copy()
    for name, modality in getattr(data, "mod", {}).items():
        obs = obs.assign(**modality.obs.add_prefix(f"{name}:").reindex(obs.index))
    obs = obs.assign(**{str(key): data.obs[key].values for key in data.obs.columns if key not in obs})
    return obs.reset_index(drop=True).rename(index=str)


def _nearest(engine: Engine) -> np.ndarray:
    return nearest_clusters(engine.module.head.leaf_centres(), engine.fitted.hierarchy.cut())
