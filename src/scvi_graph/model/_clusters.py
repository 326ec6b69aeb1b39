"""Labels, their hierarchy, and how far they can be trusted."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from scvi_graph.model._core import Data, Indices, ModelCore
from scvi_graph.model._diagnostics import batch_makeup, follows_depth, measure_stability, nearest_clusters
from scvi_graph.settings import is_count
from scvi_graph.train import assign
from scvi_graph.utils.arrays import notice
from scvi_graph.utils.kmeans import nearest


class ClustersMixin(ModelCore):
    """`predict`, and the summaries of cells and clusters."""

    def predict(
        self,
        adata: Data | None = None,
        indices: Indices | None = None,
        soft: bool = False,
        n_clusters: int | None = None,
    ) -> pd.Series | pd.DataFrame:
        """Give each cell's cluster: "0", "1", … by falling size, or the names that the clusters were given.

        Parameters
        ----------
        adata
            Any cells of known batches; the model's own by default. Genes are matched by name.
        indices
            Rows to take from the result for all of `adata`.
        soft
            Give the cluster head's assignment Q, cells x clusters, instead of its argmax.
        n_clusters
            Cut the hierarchy at a coarser or finer level, without retraining. Its clusters are numbered anew.
        """
        leaf_clusters, names = self._level(n_clusters)
        embedded = self._embedded(adata)
        rows = embedded.rows(indices)
        latent, cells = embedded.latent[rows], embedded.names[rows]
        if soft:
            chunks = [torch.empty(0, len(names)), *assign(self.module, latent, leaf_clusters)]
            return pd.DataFrame(torch.cat(chunks).exp_().numpy(), index=cells, columns=names)
        codes = leaf_clusters[nearest(latent, self._centres())]
        return pd.Series(pd.Categorical.from_codes(codes, names), index=cells, name="cluster")

    def cell_summary(self, adata: Data | None = None, indices: Indices | None = None) -> pd.DataFrame:
        """Give each cell's `cluster`, with how far to trust it.

        - `confidence`, 0 to 1: how much nearer the cell is to its cluster than to the next.
        - `novelty`: how unlike the training cells it is; about 1 for a typical cell.
        - `is_novel`: it stands out from the training cells and from its batch. The cell still gets the nearest label.
        - `is_empty`: it has no counts in the model's genes, and its label means nothing.

        Parameters
        ----------
        adata
            Any cells of known batches; the model's own by default.
        indices
            Rows to take from the result for all of `adata`.
        """
        fitted, embedded = self._trained(), self._embedded(adata)
        leaf_clusters, names = self._level(None)
        codes = leaf_clusters[nearest(embedded.latent, self._centres())]
        margins = torch.cat([_margins(chunk) for chunk in assign(self.module, embedded.latent, leaf_clusters)])
        novelty = np.full(len(codes), np.nan, dtype=np.float32)
        if (readable := self._with_counts(embedded)) is None:
            notice("The counts were changed after training, so `novelty` is NaN. Keep raw counts in a layer.")
        else:
            n_known = self._blueprint.n_reference_categories or readable.cells.n_categories
            is_new = (readable.cells.covariates >= n_known).any(axis=1)
            novelty = fitted.typicality.novelty(readable.cells, readable.nodes, fitted.preprocessor, is_new)
        is_empty = embedded.nodes.is_empty
        columns = {
            "cluster": pd.Categorical.from_codes(codes, names),
            "confidence": margins.numpy() * ~is_empty,
            "novelty": novelty,
            "is_novel": fitted.typicality.flags(novelty, embedded.cells.covariates[:, 0]) & ~is_empty,
            "is_empty": is_empty,
        }
        return pd.DataFrame(columns, index=embedded.names).iloc[embedded.rows(indices)]

    def cluster_summary(self) -> pd.DataFrame:
        """Describe each cluster, from the model's own cells.

        - `n_cells`, `fraction`: its size.
        - `stability`, 0 to 1: its mean Jaccard overlap with its best match in new partitions of sampled cells.
        - `nearest_cluster`, `separation`: its closest neighbour, and the height at which it joins `cluster_tree()`.
        - `follows_batch`: nearly all of it comes from batches that the other clusters draw little from.
        - `follows_depth`: sequencing depth alone tells it from its nearest cluster.
        - `batch:<name>`: its share from each batch.

        A model without data gives the training sizes, the nearest cluster and the separation.
        """
        hierarchy = self._trained().hierarchy
        leaf_clusters, names = hierarchy.cut(), self._distinct_names()
        neighbors = nearest_clusters(self._centres(), leaf_clusters)
        linkage = hierarchy.linkage()
        joins = {int(node): height for *nodes, height, _ in linkage for node in nodes}
        table = pd.DataFrame({"n_cells": np.bincount(leaf_clusters, hierarchy.sizes).astype(int)}, index=names)
        if self.adata is not None:
            embedded = self._embedded(None)
            labels = leaf_clusters[nearest(embedded.latent, self._centres())]
            table["n_cells"] = np.bincount(labels, minlength=len(names))
        table["fraction"] = table["n_cells"] / table["n_cells"].sum()
        table["nearest_cluster"] = names[neighbors] if len(names) > 1 else None
        table["separation"] = [joins.get(cluster, np.nan) for cluster in range(len(names))]
        if self.adata is None:
            return table
        preprocessor = self._trained().preprocessor
        table.insert(2, "stability", np.nan)
        if (counted := self._with_counts(embedded)) is not None:
            pretrained = self._pretrained(embedded)
            is_chosen = self._blueprint.n_clusters is None
            table["stability"] = measure_stability(counted, pretrained, preprocessor, labels, len(names), is_chosen)
        else:
            notice("Stability needs the raw counts, which were changed after training. Keep them in a layer.")
        shares, table["follows_batch"] = batch_makeup(labels, len(names), self._source(None).covariates[0])
        table["follows_depth"] = follows_depth(labels, neighbors, embedded.nodes.totals)
        return pd.concat([table, shares.set_axis(names).add_prefix("batch:")], axis=1)

    def cluster_tree(self) -> np.ndarray:
        """Give the tree over the clusters, in the order of `cluster_summary()`, as a SciPy linkage matrix."""
        return self._trained().hierarchy.linkage()

    def cluster_levels(self) -> pd.DataFrame:
        """Give the evidence for each number of clusters that `predict(n_clusters=...)` can cut.

        `separation` is that of the level's two least distinct clusters. Without `n_clusters`, the model takes the
        finest level at which it is still at least 1, and `chosen` marks that level.
        """
        hierarchy = self._trained().hierarchy
        index = pd.RangeIndex(1, len(hierarchy.sizes) + 1, name="n_clusters")
        columns = {"separation": np.append(np.nan, hierarchy.levels()), "chosen": index == hierarchy.n_clusters}
        return pd.DataFrame(columns, index=index)

    def rename_clusters(self, names: Mapping[Any, str] | pd.Series) -> None:
        """Name clusters. The names are saved with the model, and come back for new cells.

        Parameters
        ----------
        names
            New names by cluster number or present name. Clusters may share a name, and others keep theirs.
        """
        fitted = self._trained()
        wanted = {str(key): name for key, name in names.items()}
        numbers = [str(number) for number in range(len(fitted.names))]
        if unknown := wanted.keys() - {*numbers, *fitted.names}:
            raise ValueError(f"There are no clusters {sorted(unknown)}. The clusters are {list(fitted.names)}.")
        if any(pd.isna(name) or not str(name).strip() for name in wanted.values()):
            raise ValueError("A cluster's name cannot be missing or blank. Leave it out to keep its present name.")
        # A key that is some cluster's present name means that cluster, not the one with that number.
        by_number = {key: name for key, name in wanted.items() if key not in fitted.names}
        renamed = (
            wanted.get(old, by_number.get(number, old)) for number, old in zip(numbers, fitted.names, strict=True)
        )
        self._fitted = replace(fitted, names=tuple(map(str, renamed)))

    def _centres(self) -> np.ndarray:
        return self.module.head.leaf_centres()

    def _level(self, n_clusters: int | None) -> tuple[np.ndarray, pd.Index]:
        """Give each leaf's label at a level, and the labels' names."""
        fitted = self._trained()
        hierarchy = fitted.hierarchy
        if n_clusters is None:
            codes, names = pd.factorize(pd.Index(fitted.names))
            return codes[hierarchy.cut()], names
        if not is_count(n_clusters) or n_clusters > len(hierarchy.sizes):
            raise ValueError(
                f"This fit has levels of 1 to {len(hierarchy.sizes)} clusters, not {n_clusters!r}. "
                "For more, pass `n_clusters=` to a new model."
            )
        return hierarchy.cut(n_clusters), pd.RangeIndex(n_clusters).astype(str)

    def _distinct_names(self) -> pd.Index:
        names = self._trained().names
        distinct = [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names)]
        return pd.Index(distinct, name="cluster")


def _margins(log_assignments: torch.Tensor) -> torch.Tensor:
    """Give 1 - q₂/q₁, of the two most likely clusters."""
    if log_assignments.shape[1] == 1:
        return torch.ones(len(log_assignments))
    first, second = log_assignments.topk(2, dim=1).values.unbind(dim=1)
    return 1 - (second - first).exp()
