"""An engine's answers as tables."""

from dataclasses import astuple
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scvi_graph.clustering import SUBTYPE, batch_makeup, follows_depth, nearest_clusters, stability
from scvi_graph.data import UNASSIGNED, Data, list_some
from scvi_graph.engine import Embedding, Engine, Judgement, cluster_attribution, weight_spread
from scvi_graph.model._names import Clusters
from scvi_graph.preprocessing import linking_groups
from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, cross_table, notice


def cell_summary(engine: Engine, clusters: Clusters, embedding: Embedding, judgement: Judgement | None) -> pd.DataFrame:
    """Give each cell's cluster, with how far to trust it."""
    latent, marks = embedding.latent, embedding.marks
    if judgement is None:
        notice("The counts were overwritten after training, so `novelty` is NaN. Keep a copy of them in a layer.")
    novelty = np.full(len(latent), np.nan, dtype=np.float32) if judgement is None else judgement.novelty
    columns = {
        "cluster": pd.Categorical.from_codes(engine.assign(latent, clusters.of_leaves), clusters.names),
        "confidence": engine.confidence(latent, clusters.of_leaves) * ~marks.is_empty,
        "novelty": novelty,
        "is_novel": (novelty > 1) & ~marks.is_empty,
        **marks.flags,
        "doublet_score": marks.doublet_score,
    }
    return pd.DataFrame(columns)


def with_unassigned(probabilities: np.ndarray, names: Any, judgement: Judgement) -> pd.DataFrame:
    """Add the probability of being of no known type. It is over a half for a novel cell, and 0 for any other."""
    novelty = np.where(judgement.marks.is_empty, np.inf, judgement.novelty)
    known = np.where(novelty > 1, 1 / (1 + np.square(novelty)), 1).astype(np.float32)
    table = pd.DataFrame(probabilities * known[:, None], columns=list(names), copy=False)
    table[UNASSIGNED] = 1 - known + table.pop(UNASSIGNED) if UNASSIGNED in table else 1 - known  # A cluster's name.
    return table


def label_summary(engine: Engine) -> pd.DataFrame:
    """Give each label's size and its accuracy on held-out cells."""
    classifier, scores = engine.fitted.classifier, engine.fitted.label_scores
    names, columns = ((), ([], [])) if classifier is None or scores is None else (classifier.names, astuple(scores))
    return pd.DataFrame(dict(zip(("n_cells", "accuracy"), columns, strict=True)), pd.Index(names, name="label"))


def cluster_outline(engine: Engine, clusters: Clusters, sizes: np.ndarray | None = None) -> pd.DataFrame:
    """Give what is known of the clusters without any cells. Their sizes are those in training by default."""
    hierarchy, names = engine.fitted.hierarchy, clusters.names.rename("cluster")
    sizes = np.bincount(clusters.of_leaves, hierarchy.sizes).astype(int) if sizes is None else sizes
    table = pd.DataFrame({"n_cells": sizes, "fraction": sizes / sizes.sum()}, index=names)
    table["nearest_cluster"] = names[_nearest(engine, clusters)] if len(names) > 1 else None
    joins = {int(node): height for *nodes, height, _ in hierarchy.linkage(clusters.of_leaves)[0] for node in nodes}
    return table.assign(separation=[joins.get(cluster, np.nan) for cluster in range(len(names))])


def cluster_summary(
    engine: Engine, clusters: Clusters, embedding: Embedding, batches: pd.Categorical | None
) -> pd.DataFrame:
    """Add the checks of each cluster to its outline."""
    graph, rows, n_clusters = embedding.graph, ~embedding.marks.is_marked, len(clusters.names)
    labels = engine.assign(embedding.latent[rows], clusters.of_leaves)
    table = cluster_outline(engine, clusters, np.bincount(labels, minlength=n_clusters))
    table.insert(2, "stability", stability(graph.points[rows], labels, n_clusters, np.random.default_rng(0)))
    shares, table["follows_batch"] = batch_makeup(
        labels, n_clusters, None if batches is None else pd.Series(batches[rows])
    )
    table["follows_depth"] = follows_depth(labels, _nearest(engine, clusters), graph.totals[rows])
    return pd.concat([table, shares.set_axis(table.index).add_prefix("batch:")], axis=1)


def cluster_tree(engine: Engine, clusters: Clusters, genes: pd.Index) -> pd.DataFrame:
    """Give each row of the linkage matrix with its evidence."""
    hierarchy = engine.fitted.hierarchy
    members: list[tuple[str, ...]] = [(name,) for name in clusters.names]
    rows = []
    for (left, right, separation, _), split in zip(*hierarchy.linkage(clusters.of_leaves), strict=True):
        sides = members[int(left)], members[int(right)]
        members.append(sides[0] + sides[1])
        markers = (tuple(genes[side[side >= 0]]) for side in hierarchy.genes[split])
        rows.append((*sides, separation, hierarchy.accuracies[split], *markers))
    return pd.DataFrame(rows, columns=["left", "right", "separation", "accuracy", "left_genes", "right_genes"])


def batch_summary(engine: Engine, clusters: Clusters, embedding: Embedding, batches: pd.Categorical) -> pd.DataFrame:
    """Give the clusters in whose subtypes each batch meets cells of other batches."""
    subtypes, rows = engine.fitted.hierarchy.cut(SUBTYPE), ~embedding.marks.is_marked
    table = cross_table(batches.codes[rows], engine.assign(embedding.latent[rows], subtypes), len(batches.categories))
    is_corrected = np.bincount(batches.codes, embedding.graph.covariates[: len(batches), 0]) > 0
    owners = pd.Series(clusters.of_leaves).groupby(subtypes).first().to_numpy()[: table.shape[1]]
    links = [tuple(clusters.names[np.unique(owners[row])]) for row in linking_groups(table) & is_corrected[:, None]]
    columns = {"n_cells": table.sum(axis=1), "is_linked": list(map(bool, links)), "linking_clusters": links}
    return pd.DataFrame(columns, index=batches.categories.rename("batch"))


def report_unlinked(summary: pd.DataFrame) -> None:
    """Name the batches that had enough cells to be corrected, but nothing to be compared in."""
    unlinked = summary.index[~summary["is_linked"] & (summary["n_cells"] >= FEWEST_CELLS_AVERAGED)]
    if len(summary) > 1 and len(unlinked):
        notice(
            f"{len(unlinked)} batches share no kind of cell with any other, and were left as they are: "
            f"{list_some(list(unlinked))}. Their clusters may differ by type or by batch."
        )


def genes_by_weights(engine: Engine, genes: pd.Index) -> pd.DataFrame:
    """Rank genes by the spread of the encoder's weights."""
    table = pd.DataFrame({"score": weight_spread(engine.module, engine.fitted.preprocessor)}, index=genes)
    return table.sort_values("score", ascending=False, kind="stable")


def genes_by_clusters(engine: Engine, genes: pd.Index, clusters: Clusters, cluster: Any) -> pd.DataFrame:
    """Rank the genes of one cluster, or of all clusters in turns."""
    leaf_clusters, names = clusters.of_leaves, clusters.names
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


def _nearest(engine: Engine, clusters: Clusters) -> np.ndarray:
    return nearest_clusters(engine.module.head.leaf_centres(), clusters.of_leaves)
