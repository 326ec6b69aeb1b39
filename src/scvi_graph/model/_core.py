"""A model's construction, and the path from any cells to their embedding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scvi
import torch
from anndata import AnnData
from mudata import MuData

from scvi_graph.data._design import Design
from scvi_graph.data._source import Source
from scvi_graph.model._setup import SetupMixin
from scvi_graph.model._state import Blueprint, Fitted
from scvi_graph.module import GraphModule
from scvi_graph.preprocessing import Observations, Projected
from scvi_graph.settings import Settings, is_count
from scvi_graph.train import Nodes, embed, quietly
from scvi_graph.utils.arrays import notice
from scvi_graph.utils.limits import MAX_CLUSTERS, MAX_MODELLED_GENES, check_limit, check_memory

Data = AnnData | MuData
type Indices = Sequence[int] | Sequence[bool] | np.ndarray | pd.Series

_BYTES_PER_CELL = 1800
_CELLS_RECOUNTED = 50


@dataclass(frozen=True)
class Embedded:
    """A set of cells, in their given order, with their graph and embedding."""

    names: pd.Index
    cells: Observations
    nodes: Nodes
    latent: np.ndarray

    def rows(self, indices: Indices | None) -> np.ndarray:
        """Turn positions or a mask into positions."""
        rows = np.arange(len(self.names))
        if indices is None:
            return rows
        wanted = np.atleast_1d(np.asarray(indices))
        if wanted.ndim > 1:
            raise ValueError(f"`indices` must have one dimension, not the shape {wanted.shape}.")
        try:
            return rows[wanted if wanted.size else []]
        except IndexError as error:
            raise ValueError(f"`indices` must be positions or a mask of the {len(rows):,} cells: {error}.") from None


class ModelCore(SetupMixin):
    """The state that all of a model's methods share."""

    _module_class: ClassVar[type[GraphModule]]
    _presets: ClassVar[Mapping[str, Settings]]
    _changes_with_batches: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    module: GraphModule
    registry_: dict[str, Any]
    _adata: Data | None
    train_indices_: np.ndarray | None
    validation_indices_: np.ndarray | None
    test_indices_: np.ndarray | None
    history_: dict[str, pd.DataFrame] | None

    def __init__(
        self,
        adata: Data,
        n_clusters: int | None = None,
        preset: str = "default",
        genes: Sequence[str] | None = None,
        **settings: Any,
    ):
        if not isinstance(adata, Data):
            raise ValueError(f"Expected an AnnData or a MuData, not a {type(adata).__name__}.")
        super().__init__(adata)
        if preset not in self._presets:
            raise ValueError(f"`preset` must be one of {list(self._presets)}, not {preset!r}.")
        source = self._source(adata)
        for_batches = {} if source.covariates[0] is None else self._changes_with_batches.get(preset, {})
        blueprint = Blueprint(
            preset=preset,
            settings=self._presets[preset].updated({**for_batches, **settings}),
            n_clusters=_checked_n_clusters(n_clusters, source.rna.n_obs),
            genes=None if genes is None else _gene_positions(genes, source.rna.var_names),
            design=Design.of(source),
        )
        check_limit(blueprint.sizes.n_genes, MAX_MODELLED_GENES, "modelled genes", "A few thousand are enough.")
        check_limit(blueprint.settings.n_leaves, 2 * MAX_CLUSTERS, "leaves", "Ask for fewer.")
        self._assemble(blueprint)
        self.init_params_ = self._get_init_params(locals())

    def _assemble(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self._fitted: Fitted | None = None
        self._own: Embedded | None = None
        #: The embedding at the epochs that `train(snapshot_every=...)` asked for. It is not saved.
        self.snapshots: dict[int, np.ndarray] = {}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._seed())
            self.module = self._module_class(blueprint.sizes, blueprint.settings).eval()

    @property
    def settings(self) -> Settings:
        """The preset's settings, with the user's changes."""
        return self._blueprint.settings

    @property
    def n_clusters(self) -> int | None:
        """The number of clusters: the one found, or before training the one asked for."""
        return self._blueprint.n_clusters if self._fitted is None else self._fitted.hierarchy.n_clusters

    @property
    def genes(self) -> pd.Index:
        """Names of the genes that are modelled."""
        return pd.Index(self._blueprint.design.gene_names, name="gene")[self._trained().preprocessor.genes]

    @property
    def summary_string(self) -> str:
        """What `repr` shows."""
        blueprint, settings = self._blueprint, self.settings
        sizes = blueprint.sizes
        data = [f"{sizes.n_genes:,} of {len(blueprint.design.gene_names):,} genes"]
        data += [f"{sizes.n_proteins} proteins"] * bool(sizes.n_proteins)
        data += [f"{sizes.n_categories[0] - 1} batches"] * (sizes.n_categories[0] > 1)
        cells = "no data" if self.adata is None else f"{self.adata.n_obs:,} cells"
        clusters = f"{self.n_clusters} clusters" if self.n_clusters else "clusters to be chosen"
        return (
            f"{type(self).__name__}, preset {blueprint.preset!r}: {cells}, {', '.join(data)}\n"
            f"{settings.graph} graph, {settings.likelihood} likelihood, {settings.n_latent} latent dimensions, "
            f"{clusters}\nTraining status: {'Trained' if self.is_trained_ else 'Not Trained'}"
        )

    def __repr__(self) -> str:
        return self.summary_string

    def get_latent_representation(
        self,
        adata: Data | None = None,
        indices: Indices | None = None,
        *,
        pretrained: bool = False,
        batch_size: int | None = None,
    ) -> np.ndarray:
        """Give the embedding, cells x `n_latent`.

        Parameters
        ----------
        adata
            Any cells of known batches; the model's own by default. Genes are matched by name.
        indices
            Rows to take from the result for all of `adata`.
        pretrained
            Give the embedding from before self-training, which opens gaps between clusters. Use it for trajectories.
        batch_size
            Accepted as in scvi-tools. It has no effect, as inference always runs in chunks.
        """
        embedded = self._embedded(adata)
        return (self._pretrained(embedded) if pretrained else embedded.latent)[embedded.rows(indices)]

    def _pretrained(self, embedded: Embedded) -> np.ndarray:
        with quietly():
            return embed(self.module, embedded.nodes, pretrained=True)

    @staticmethod
    def _seed() -> int:
        return (scvi.settings.seed or 0) % 2**32

    def _trained(self) -> Fitted:
        if self._fitted is None or not self.is_trained_:
            raise RuntimeError("The model is not trained. Call `model.train()` first.")
        return self._fitted

    def _data(self, adata: Data | None) -> Data:
        if adata is None and self.adata is None:
            raise ValueError("The model was loaded without data. Pass `adata=` to `load`, or set `model.adata`.")
        return self.adata if adata is None else adata

    def _source(self, adata: Data | None) -> Source:
        return Source.find(self._data(adata), self.registry_["setup_args"])

    def _observe(self, source: Source) -> Observations:
        n_cells = source.rna.n_obs
        check_memory(n_cells * _BYTES_PER_CELL, f"The graph of {n_cells:,} cells", "Work on a sample of the cells.")
        return self._blueprint.design.observe(source, None if self._fitted is None else self._fitted.preprocessor.genes)

    def _embedded(self, adata: Data | None) -> Embedded:
        """Embed cells. The model's own are kept, so its results outlast a later normalisation of their counts."""
        fitted, own, data = self._trained(), self._own, self._data(adata)
        is_own = own is not None and data is self.adata and own.names.equals(data.obs_names)
        # With repeated names, equal names do not show that the cells kept their order.
        if own is not None and is_own and adata is None and own.names.is_unique:
            return own
        cells = self._observe(self._source(data))
        if own is not None and is_own and _are_same(cells, own.cells):
            return own
        embedded = self._embed(data, cells, fitted.preprocessor.transform(cells, self.module.device))
        if data is self.adata:
            self._own = embedded
        return embedded

    def _with_counts(self, embedded: Embedded) -> Embedded | None:
        """Give the cells with counts that can be read, or `None` if the user has since normalised those in place."""
        if embedded is not self._own:
            return embedded
        if (source := self._source(None)).rna.isbacked:  # anndata closes and reopens the file as it sees fit.
            return replace(embedded, cells=self._observe(source))
        counts = embedded.cells.counts
        rows = np.flatnonzero(counts.totals)[:_CELLS_RECOUNTED]
        return embedded if np.allclose(counts.take(rows).sum(axis=1), counts.totals[rows], rtol=1e-3) else None

    def _embed(self, data: Data, cells: Observations, projected: Projected) -> Embedded:
        fitted = self._trained()
        report_empty(projected)
        rng = np.random.default_rng(0)
        nodes = Nodes.build(cells, fitted.preprocessor, projected, fitted.landmarks, rng, self.module.device)
        with quietly():
            return Embedded(data.obs_names, cells, nodes, embed(self.module, nodes))


def report_empty(projected: Projected) -> None:
    """Say how many cells have no counts."""
    if n_empty := int(projected.is_empty.sum()):
        notice(
            f"{n_empty:,} cells have no counts in the model's genes, the first at row {projected.is_empty.argmax()}. "
            "Their labels mean nothing; `cell_summary()` marks them as `is_empty`."
        )


def _are_same(first: Observations, second: Observations) -> bool:
    same_proteins = first.proteins is None or not (first.proteins != second.proteins).nnz
    pairs = (first.counts.totals, second.counts.totals), (first.covariates, second.covariates)
    return same_proteins and all(np.array_equal(*pair) for pair in (*pairs, (first.columns, second.columns)))


def _checked_n_clusters(n_clusters: Any, n_cells: int) -> int | None:
    if n_clusters is None:
        return None
    if not is_count(n_clusters):
        raise ValueError(f"`n_clusters` must be a whole number of at least 1, or None, not {n_clusters!r}.")
    if n_clusters > n_cells:
        raise ValueError(f"`n_clusters={n_clusters}` is more than the {n_cells} cells. Ask for fewer, or pass None.")
    check_limit(n_clusters, MAX_CLUSTERS, "clusters", "Cluster a coarse cluster's cells again for finer ones.")
    return int(n_clusters)


def _gene_positions(genes: Any, names: pd.Index) -> np.ndarray:
    wanted = np.atleast_1d(np.asarray(genes))
    if wanted.dtype == bool and len(wanted) == len(names):
        chosen = wanted
    elif len(unknown := pd.Index(wanted).difference(names)):
        raise ValueError(f"{len(unknown)} of `genes` are not in var_names, such as {list(unknown[:5])}.")
    else:
        chosen = names.isin(wanted)
    if not chosen.any():
        raise ValueError("`genes` is empty. Pass names or a mask, or None to let the model choose.")
    return np.flatnonzero(chosen)
