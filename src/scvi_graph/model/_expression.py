"""What a model says about genes."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor

from scvi_graph import tl
from scvi_graph.model._clusters import ClustersMixin
from scvi_graph.model._core import Data, Embedded, Indices
from scvi_graph.model._ranking import cluster_attribution, weight_spread
from scvi_graph.settings import is_count
from scvi_graph.train import evaluating
from scvi_graph.utils.limits import check_memory
from scvi_graph.utils.parallel import progress, slices

_CHUNK_CELLS = 2048


class ExpressionMixin(ClustersMixin):
    """Denoised expression, differential expression and ranked genes."""

    def get_normalized_expression(
        self,
        adata: Data | None = None,
        indices: Indices | None = None,
        transform_batch: Any = None,
        gene_list: Sequence[str] | None = None,
        library_size: float | Literal["latent"] = 1,
        *,
        return_numpy: bool = False,
        batch_size: int | None = None,
    ) -> pd.DataFrame | np.ndarray:
        """Give the decoder's denoised expression, cells x modelled genes.

        Under scMGCA's paper preset the decoder models log-normalised values, and these are shares of those.

        Parameters
        ----------
        adata
            Any cells of known batches; the model's own by default.
        indices
            Rows to take from the result for all of `adata`.
        transform_batch
            Decode every cell as if it came from this batch, or average over several. Its own by default.
        gene_list
            Some of `model.genes`, in the order wanted.
        library_size
            What each cell's modelled genes sum to. `"latent"` takes their sum in its counts.
        return_numpy
            Give an array instead of a table.
        batch_size
            Accepted as in scvi-tools. It has no effect, as decoding always runs in chunks.
        """
        if library_size != "latent" and not (isinstance(library_size, Real) and 0 < float(library_size) < np.inf):
            raise ValueError(f'`library_size` must be a positive number or "latent", not {library_size!r}.')
        embedded = self._embedded(adata)
        depths: Any = library_size
        if library_size == "latent":
            if (counted := self._with_counts(embedded)) is None:
                raise ValueError('`library_size="latent"` needs the raw counts, which were changed after training.')
            depths = counted.cells.take(embedded.rows(indices), self._trained().preprocessor.genes).sum(axis=1)[:, None]
        table = self._decoded(embedded, indices, transform_batch, gene_list, self.module.decoder.shares)
        table *= depths
        return table.to_numpy() if return_numpy else table

    def differential_expression(
        self,
        adata: Data | None = None,
        groupby: str | None = None,
        group1: Any = None,
        group2: Any = None,
        idx1: Any = None,
        idx2: Any = None,
        *,
        batch_correction: bool = False,
        delta: float = 0.25,
        fdr_target: float = 0.05,
    ) -> pd.DataFrame:
        """Test every gene of the counts for a difference between populations, by Wilcoxon's rank sum.

        :func:`scvi_graph.tl.differential_expression` does the work, and describes the columns.

        Parameters
        ----------
        adata
            The cells; the model's own by default.
        groupby
            Column of `obs` with the groups. Without it and without `idx1`, the model's clusters are compared.
        group1, group2
            The groups to test, and the one to test against; each against all other cells by default.
        idx1, idx2
            The two populations instead, as masks, positions or queries on `obs`.
        batch_correction
            Compare cells only within their batch.
        delta
            The least absolute log2 fold change of a gene that is called different.
        fdr_target
            The false discovery rate at which genes are called.
        """
        self._trained()
        data, source = self._data(adata), self._source(adata)
        obs: pd.DataFrame = source.rna.obs.copy()
        for name, modality in getattr(data, "mod", {}).items():
            obs = obs.assign(**modality.obs.add_prefix(f"{name}:").reindex(obs.index))
        obs = obs.assign(**{str(key): data.obs[key].values for key in data.obs.columns if key not in obs})
        if groupby is None and idx1 is None:
            groupby, obs["cluster"] = "cluster", self.predict(adata).array
        if batch_correction:
            if source.covariates[0] is None:
                raise ValueError("`batch_correction=True` needs a model that was set up with a `batch_key`.")
            obs["_scvi_batch"] = source.covariates[0].array
        counts = source.rna.X if source.layer is None else source.rna.layers[source.layer]
        cells = AnnData(counts, obs=obs.reset_index(drop=True).rename(index=str), var=source.rna.var[[]])
        options = {"batch_key": "_scvi_batch" if batch_correction else None, "delta": delta, "fdr_target": fdr_target}
        return tl.differential_expression(cells, groupby, group1, group2, idx1, idx2, **options)  # type: ignore[arg-type]

    def rank_genes(
        self, n_genes: int = 200, method: Literal["clusters", "weights"] = "clusters", cluster: Any = None
    ) -> pd.DataFrame:
        """Rank the genes that the model rests on, best first. It needs no data.

        Parameters
        ----------
        n_genes
            How many to give.
        method
            `"clusters"` scores how far the decoder raises a gene in a cluster, and lets the clusters take turns.
            `"weights"` is the scMGCA paper's spread of the encoder's weights.
        cluster
            Give this cluster's genes alone.

        Returns
        -------
        A table indexed by gene, with its `score` and, by clusters, the `cluster` that it is attributed to.
        """
        if not is_count(n_genes):
            raise ValueError(f"`n_genes` must be a whole number of at least 1, not {n_genes!r}.")
        if method not in ("clusters", "weights") or (method == "weights" and cluster is not None):
            raise ValueError(f'`method` must be "clusters", or "weights" without a `cluster`, not {method!r}.')
        fitted, genes = self._trained(), self.genes
        if method == "weights":
            table = pd.DataFrame({"score": weight_spread(self.module, fitted.preprocessor)}, index=genes)
            return table.sort_values("score", ascending=False, kind="stable").head(n_genes)
        leaf_clusters, names = self._level(None)
        scores = cluster_attribution(self.module, fitted.hierarchy.sizes, leaf_clusters)
        if cluster is None:
            owners = scores.argmax(axis=0)
        elif str(cluster) in names:
            owners = np.full(len(genes), names.get_loc(str(cluster)))
        else:
            raise ValueError(f"There is no cluster {cluster!r}. The clusters are {list(names)}.")
        best = scores[owners, np.arange(len(genes))]
        table = pd.DataFrame({"score": best, "cluster": pd.Categorical.from_codes(owners, names)}, index=genes)
        turns = pd.Series(best).groupby(owners).rank(ascending=False, method="first")
        return table.iloc[np.lexsort([-best, turns])[:n_genes]]

    def _decoded(
        self,
        embedded: Embedded,
        indices: Indices | None,
        transform_batch: Any,
        gene_list: Sequence[str] | None,
        read: Callable[[Tensor], Tensor],
    ) -> pd.DataFrame:
        """Give cells x genes of what `read` takes from the decoder's last hidden layer."""
        rows, columns, module = embedded.rows(indices), self._gene_columns(gene_list), self.module
        job = f"A table of {len(rows):,} cells x {len(columns):,} genes"
        check_memory(4 * len(rows) * len(columns), job, "Pass `gene_list=` or `indices=`.")
        batches: Any = [None]
        if transform_batch is not None:
            wanted = pd.Series(np.atleast_1d(np.asarray(transform_batch, dtype=object)), name="transform_batch")
            if self.registry_["setup_args"]["batch_key"] is None or not len(wanted):
                raise ValueError("`transform_batch` must name batches of a model that was set up with a `batch_key`.")
            batches = self._blueprint.design.categories[0].codes(wanted).tolist()
        values = np.zeros((len(rows), len(columns)), dtype=np.float32)
        with evaluating(module):
            for piece in progress(slices(len(rows), _CHUNK_CELLS), "Decoding"):
                latent = torch.from_numpy(embedded.latent[rows[piece]]).to(module.device)
                covariates = torch.from_numpy(embedded.cells.covariates[rows[piece]]).to(module.device)
                for batch in batches:
                    if batch is not None:
                        covariates[:, 0] = batch
                    found = read(module.decoder(latent, covariates)).cpu().numpy()
                    values[piece] += (found if gene_list is None else found[:, columns]) / len(batches)
        return pd.DataFrame(values, index=embedded.names[rows], columns=self.genes[columns], copy=False)

    def _gene_columns(self, gene_list: Sequence[str] | None) -> np.ndarray:
        genes = self.genes
        if gene_list is None:
            return np.arange(len(genes))
        wanted = pd.Index([gene_list] if isinstance(gene_list, str) else gene_list)
        if len(unknown := wanted.difference(genes)):
            raise ValueError(
                f"{len(unknown)} of `gene_list` are not modelled, such as {list(unknown[:5])}. `model.genes` lists "
                "those that are, and `genes=` or `n_genes=` gives a new model others."
            )
        return genes.get_indexer_for(wanted)
