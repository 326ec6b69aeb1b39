"""scvi-tools' interface over the engine. A method gets arrays out of the AnnData, calls it, and labels the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NoReturn, Self, cast

import numpy as np
import pandas as pd
import scvi
from anndata import AnnData
from lightning.pytorch.callbacks import EarlyStopping
from mudata import MuData
from scvi.data import AnnDataManager
from scvi.model.base import BaseModelClass

from scvi_graph import tl
from scvi_graph.data import (
    CellManager,
    Data,
    Fingerprint,
    check_and_register,
    gene_columns,
    gene_positions,
    known_genes,
    known_names,
    reindex_genes,
)
from scvi_graph.engine import Embedding, Engine, Judgement, QueryEngine, Readout, decode, from_saved, to_saved
from scvi_graph.model import _arguments, _card, _files, _tables
from scvi_graph.model._arguments import Indices
from scvi_graph.model._names import ClusterNames, Clusters, Level
from scvi_graph.module import GraphModule
from scvi_graph.preprocessing import Cells
from scvi_graph.settings import Settings, change_settings, choose_settings
from scvi_graph.train import Devices, TrainingOptions, split_shares, trainer_arguments
from scvi_graph.utils.extras import require
from scvi_graph.utils.parallel import limiting_threads, showing_progress
from scvi_graph.utils.serialization import to_plain

if TYPE_CHECKING:
    from scvi_graph.model._hub import GraphHubModel


# A larger query is embedded when that is first needed, since its labels alone take a fraction of the time.
_EMBEDDED_AT_ONCE = 200_000


def _refusal(reason: str) -> Any:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(reason)

    return staticmethod(refuse)


class GraphModel(BaseModelClass):
    """Every method that both models have."""

    _method: ClassVar[str]
    _adata: Data | None
    registry_: dict[str, Any]
    history_: dict[str, pd.DataFrame] | None
    #: The embedding at the epochs that `train(snapshot_every=...)` asked for. It is not saved.
    snapshots: dict[int, np.ndarray]
    # Of the model's own cells, once they are first needed.
    _fingerprint: Fingerprint | None = None
    _embedding: Embedding | None = None
    _judgement: Judgement | None = None

    def __init_subclass__(cls) -> None:
        _files.MODEL_CLASSES.setdefault(cls.__name__, cls)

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
        manager = CellManager(adata, self.registry_)  # The cells may have been filtered since their setup.
        n_proteins = len(known_names(manager.registry, "proteins"))
        no_proteins = ("protein_weight",), not n_proteins, "without proteins"
        own_genes = ("n_genes", "gene_selection"), genes is not None, "together with `genes`"
        chosen = choose_settings(self._method, preset, settings, manager.batches is not None, no_proteins, own_genes)
        positions = None if genes is None else gene_positions(genes, known_genes(manager.registry))
        shape = manager.rna.n_vars, n_proteins, manager.n_categories
        self._engine = Engine.create(
            self._method, chosen, shape, _arguments.n_clusters(n_clusters, adata.n_obs), positions, _seed()
        )
        self._preset = preset
        self._names = ClusterNames()
        self._own(manager)
        manager.report_small_categories()
        self.init_params_ = self._get_init_params(locals())

    @classmethod
    def setup_anndata(
        cls,
        adata: AnnData,
        layer: str | None = None,
        batch_key: str | None = None,
        categorical_covariate_keys: Sequence[str] | None = None,
        continuous_covariate_keys: Sequence[str] | None = None,
        labels_key: str | None = None,
        unlabeled_category: Any = None,
        **kwargs: Any,
    ) -> None:
        """Check the cells and register them with the model.

        This adds scvi-tools' marks, named `_scvi_*`, to `uns`. Nothing else is changed.

        Parameters
        ----------
        adata
            Raw counts of all genes: dense, sparse, backed or a Dask array.
        layer
            The layer with the counts; `X` by default.
        batch_key
            Column of `obs` with the batches to correct for.
        categorical_covariate_keys
            Further columns to correct for.
        continuous_covariate_keys
            Columns of numbers to correct for, such as cell-cycle scores or the mitochondrial share.
        labels_key
            Column of `obs` with cell types for `predict_labels` to learn. The clusters never depend on it.
        unlabeled_category
            The value in that column that marks cells without a label. A missing value does too.
        kwargs
            Passed to scvi-tools' `register_fields`.
        """
        categorical_covariate_keys = _arguments.keys(categorical_covariate_keys)
        continuous_covariate_keys = _arguments.keys(continuous_covariate_keys)
        cls.register_manager(check_and_register(adata, cls._get_setup_method_args(**locals()), **kwargs))

    @classmethod
    def setup_mudata(
        cls,
        mdata: MuData,
        rna_layer: str | None = None,
        protein_layer: str | None = None,
        batch_key: str | None = None,
        categorical_covariate_keys: Sequence[str] | None = None,
        modalities: dict[str, str] | None = None,
        continuous_covariate_keys: Sequence[str] | None = None,
        labels_key: str | None = None,
        unlabeled_category: Any = None,
        **kwargs: Any,
    ) -> None:
        """Check a MuData's RNA, and optionally its proteins, and register them with the model.

        Parameters
        ----------
        mdata
            Modalities of the same cells.
        rna_layer, protein_layer
            The layers with the counts; `X` by default.
        batch_key
            Column of `obs` with the batches to correct for.
        categorical_covariate_keys
            Further columns to correct for.
        modalities
            The modality of each argument, as in `{"rna_layer": "rna", "protein_layer": "adt", "batch_key": "rna"}`.
            Proteins are used only if named here. Columns are otherwise read from `mdata.obs`.
        continuous_covariate_keys
            Columns of numbers to correct for, such as cell-cycle scores or the mitochondrial share.
        labels_key
            Column of `obs` with cell types for `predict_labels` to learn. The clusters never depend on it.
        unlabeled_category
            The value in that column that marks cells without a label. A missing value does too.
        kwargs
            Passed to scvi-tools' `register_fields`.
        """
        if not modalities or modalities.get("rna_layer") is None:
            raise ValueError('Name the modality with the RNA, as in `modalities={"rna_layer": "rna"}`.')
        if protein_layer is not None and modalities.get("protein_layer") is None:
            raise ValueError('Name the modality of `protein_layer`, as in `modalities={"protein_layer": "adt", ...}`.')
        modalities, categorical_covariate_keys = dict(modalities), _arguments.keys(categorical_covariate_keys)
        continuous_covariate_keys = _arguments.keys(continuous_covariate_keys)
        setup = cls._get_setup_method_args(**locals())
        cls._create_modalities_attr_dict(modalities, setup)  # It refuses keys that are no argument.
        cls.register_manager(check_and_register(mdata, setup, **kwargs))

    @property
    def adata(self) -> Any:
        """The model's own cells, or `None`. Set it to any cells of known batches."""
        return self._adata

    @adata.setter
    def adata(self, adata: Data) -> None:
        if adata is None:
            raise ValueError("`model.adata` cannot be None. Save the model and load it to have one without data.")
        manager = self._manager(adata)
        self._own(manager, Fingerprint(manager, manager.read(self._engine.modelled_genes)))

    @property
    def module(self) -> GraphModule:
        """The networks."""
        return self._engine.module

    @property
    def settings(self) -> Settings:
        """The preset's settings, with the user's changes."""
        return self._engine.settings

    @property
    def n_clusters(self) -> int | None:
        """The number of clusters at the level of types: the one found, or before training the one asked for."""
        return self._engine.state.hierarchy.n_clusters() if self._engine.state else self._engine.n_clusters

    @property
    def genes(self) -> pd.Index:
        """Names of the genes that are modelled: their symbols, if `var_names` are ids and `var` has symbols."""
        return known_genes(self.registry_).shown.rename("gene")[self._engine.fitted.preprocessor.genes]

    @property
    def summary_string(self) -> str:
        """What `repr` shows."""
        sizes, settings = self.module.sizes, self.settings
        data = ["no data" if self.adata is None else f"{self.adata.n_obs:,} cells"]
        data += [f"{sizes.n_genes:,} of {len(known_names(self.registry_)):,} genes"]
        data += [f"{sizes.n_proteins} proteins"] * bool(sizes.n_proteins)
        data += [f"{sizes.n_categories[0] - 1} batches"] * (sizes.n_categories[0] > 1)
        clusters = f"{self.n_clusters} clusters" if self.n_clusters else "clusters to be chosen"
        return (
            f"{type(self).__name__}, preset {self._preset!r}: {', '.join(data)}\n"
            f"{settings.graph} graph, {settings.likelihood} likelihood, {sizes.n_latent} latent dimensions, "
            f"{clusters}\nTraining status: {'Trained' if self.is_trained_ else 'Not Trained'}"
        )

    def __repr__(self) -> str:
        return self.summary_string

    def train(
        self,
        max_epochs: int | None = None,
        accelerator: str = "auto",
        devices: int | list[int] | str = "auto",
        *,
        batch_size: int | None = None,
        train_size: float | None = None,
        validation_size: float | None = None,
        early_stopping: bool = False,
        early_stopping_monitor: str = "validation_loss",
        early_stopping_patience: int = 5,
        early_stopping_min_delta: float = 0.0,
        snapshot_every: int | None = None,
        checkpoint_dir: str | Path | None = None,
        checkpoint_interval: float = 60.0,
        plan_kwargs: Mapping[str, float] | None = None,
        **trainer_kwargs: Any,
    ) -> None:
        """Grow the tree of clusters, build the graph, pretrain and self-train.

        A trained model continues from its weights and finds its clusters anew, so their names are dropped. A query
        model trains only the offsets of its new batches. If training fails or is interrupted, the model stays as it
        was. `scvi.settings.seed` governs every random step, and counts as 0 if it is not set.

        Parameters
        ----------
        max_epochs
            Caps both phases together. An epoch is one pass over the cells, or 50 steps if that is shorter.
        accelerator
            `"auto"`, `"cpu"` or `"gpu"`.
        devices
            How many devices, or which. Several train data-parallel, and need no `strategy`. Under `torchrun` every
            process ends with the same model, so save it from one.
        batch_size
            Cells in a minibatch on each device. It becomes the model's setting.
        train_size, validation_size
            Shares of the cells to train on and to hold out. All cells train by default, and all are labelled.
        early_stopping
            End the fit once the loss on held-out cells stops falling. The model still gets its clusters.
        early_stopping_monitor, early_stopping_patience, early_stopping_min_delta
            The entry of `history` to watch, for how many epochs, and the least fall that counts.
        snapshot_every
            Keep the embedding of every so many epochs in `snapshots`.
        checkpoint_dir
            Folder for a checkpoint. The same call on the same data resumes from it, and removes it when done. With
            several nodes, all must see it.
        checkpoint_interval
            Seconds between checkpoints.
        plan_kwargs
            Any of `lr`, `finetune_lr`, `eps` and `weight_decay`. They become the model's settings.
        trainer_kwargs
            Passed to `lightning.Trainer`: `enable_progress_bar`, `logger`, `callbacks`, `precision` and so on.
        """
        settings = change_settings(self.settings, _arguments.training_settings(batch_size, plan_kwargs or {}))
        trainer = trainer_arguments(trainer_kwargs)
        placement = Devices.resolve(
            accelerator, devices, trainer.pop("num_nodes", None), trainer.pop("strategy", "auto")
        )
        if early_stopping:
            stopper = EarlyStopping(early_stopping_monitor, early_stopping_min_delta, early_stopping_patience)
            trainer["callbacks"].append(stopper)
        shares = split_shares(
            train_size, validation_size, early_stopping or bool(trainer.get("check_val_every_n_epoch"))
        )
        options = TrainingOptions(
            placement, trainer, shares, max_epochs, snapshot_every, checkpoint_dir, checkpoint_interval
        )
        with showing_progress(trainer.get("enable_progress_bar", True)), limiting_threads():
            cells = self._raw_cells(None, "Training")
            labels = None if isinstance(self._engine, QueryEngine) else self._manager(None).labels()
            result = replace(self._engine, settings=settings).fit(cells, options, _seed())
            if result is not None and labels is not None:
                codes = np.where(result.embedding.graph.is_excluded, -1, labels.codes)
                engine = result.engine.with_labels(cells, codes, tuple(labels.categories), _seed())
                result = replace(result, engine=engine)
        if result is None:
            return
        if result.state.clusters is not None:
            self._names = ClusterNames()
        self._engine, self._embedding, self.trainer = result.engine, result.embedding, result.trainer
        self._judgement = None
        self.train_indices_, self.validation_indices_, self.test_indices_ = result.split
        self.history_, first_epoch = _tables.history(self.history_ or {}, result.state.history)
        self.snapshots |= {first_epoch + epoch: latent for epoch, latent in result.state.snapshots.items()}
        self.is_trained_ = True
        if result.state.clusters is not None and self.registry_["setup_args"]["batch_key"] is not None:
            _tables.report_unlinked(self.batch_summary())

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
        embedding = self._embed(adata)
        latent = self._engine.encode(embedding.graph, pretrained=True) if pretrained else embedding.latent
        return latent[_arguments.rows(indices, len(latent))]

    def predict(
        self,
        adata: Data | None = None,
        indices: Indices | None = None,
        soft: bool = False,
        n_clusters: int | None = None,
        level: Level = "type",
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
            Cut the tree into this many clusters instead, without retraining. They are numbered anew.
        level
            `"class"`, `"type"` or `"subtype"`, from coarse to fine.
            The levels are nested.
        """
        if n_clusters is not None and level != "type":
            raise ValueError("Pass `level` or `n_clusters`, not both.")
        hierarchy = self._engine.fitted.hierarchy
        clusters = self._clusters(level) if n_clusters is None else Clusters.numbered(hierarchy, n_clusters)
        latent, cells = self.get_latent_representation(adata, indices), self._cell_names(adata, indices)
        if soft:
            return pd.DataFrame(self._engine.probabilities(latent, clusters.of_leaves), cells, clusters.names)
        codes = self._engine.assign(latent, clusters.of_leaves)
        return pd.Series(pd.Categorical.from_codes(codes, clusters.names), index=cells, name="cluster")

    def predict_labels(
        self, adata: Data | None = None, soft: bool = False, indices: Indices | None = None
    ) -> pd.Series | pd.DataFrame:
        """Give each cell's label, or `"unassigned"` if the reference has no cells of its type.

        The labels are those of `labels_key`. A model without any answers with its clusters' names.

        Parameters
        ----------
        adata
            Any cells; the model's own by default. They need no column of batches or labels.
        soft
            Give probabilities instead, cells x labels. The last column is `"unassigned"`, and each row sums to 1.
        indices
            Rows to take from the result for all of `adata`.
        """
        classifier = self._engine.fitted.classifier
        if not self._is_own(adata):
            mapped = self._reference(self, self.device.type, self.device.index or "auto")
            mapped._adapt(self._data(adata), None)
            return mapped.predict_labels(soft=soft, indices=indices)
        cells = self._raw_cells(None, "Labelling")
        judgement = self._judge(None, cells)
        if classifier is None:
            clusters = self._clusters("type")
            found = self._engine.probabilities(self._embed(None).latent, clusters.of_leaves), clusters.names
        else:
            found = self._engine.label_probabilities(cells, judgement), classifier.names
        table = _tables.with_unassigned(*found, judgement).set_axis(self.adata.obs_names)
        table = table.iloc[_arguments.rows(indices, len(table))]
        codes = table.to_numpy().argmax(axis=1)
        return table if soft else pd.Series(pd.Categorical.from_codes(codes, table.columns), table.index, name="label")

    def label_summary(self) -> pd.DataFrame:
        """Describe the labels that were learnt from `labels_key`. A model without any gives no rows. It needs no data.

        - `n_cells`: the training cells with that label.
        - `accuracy`: the share of them for which it is the most probable label when they are held out, a third at a
          time. They come from the training samples, so expect less for another donor or protocol.
        """
        return _tables.label_summary(self._engine)

    def cell_summary(
        self, adata: Data | None = None, indices: Indices | None = None, level: Level = "type"
    ) -> pd.DataFrame:
        """Give each cell's `cluster`, with how far to trust it.

        - `confidence`, 0 to 1: how much nearer the cell is to its cluster than to the next.
        - `novelty`: how far its genes lie from the best match among the training cells, beyond what its batch explains.
        - `is_novel`: its novelty exceeds 1. The cell still gets the nearest cluster.
        - `is_empty`: it holds only ambient RNA, or no counts in the model's genes, and its label means nothing.
        - `is_low_quality`: it has far fewer counts than cells of its kind in its batch, or far more mitochondrial ones.
        - `is_doublet`: it looks like two cells of different kinds. `doublet_score`, 0 to 1, ranks all cells.

        A cell has at most one of the last three marks. It is left out of the fit, sizes, markers and comparisons.

        Parameters
        ----------
        adata
            Any cells of known batches; the model's own by default.
        indices
            Rows to take from the result for all of `adata`.
        level
            `"class"`, `"type"` or `"subtype"`, from coarse to fine.
        """
        embedding, cells = self._embed(adata), self._cells(adata)
        judgement = None if cells is None else self._judge(adata, cells, embedding)
        table = _tables.cell_summary(self._engine, self._clusters(level), embedding, judgement)
        return table.set_axis(self._data(adata).obs_names).iloc[_arguments.rows(indices, len(table))]

    def cluster_summary(self, level: Level = "type") -> pd.DataFrame:
        """Describe each cluster of a level, from the model's own cells. Clusters that share a name have one row.

        - `n_cells`, `fraction`: its size, without marked cells.
        - `stability`, 0 to 1: its mean Jaccard overlap with its best match in new trees of sampled cells.
        - `nearest_cluster`, `separation`: its closest neighbour, and the height at which it joins `cluster_tree()`.
        - `follows_batch`: nearly all of it comes from batches that the other clusters draw little from.
        - `follows_depth`: sequencing depth alone tells it from its nearest cluster.
        - `batch:<name>`: its share from each batch.

        A model without data gives the training sizes, the nearest cluster and the separation.
        """
        if self.adata is None:
            return _tables.cluster_outline(self._engine, self._clusters(level))
        return _tables.cluster_summary(
            self._engine, self._clusters(level), self._embed(None), self._manager(None).batches
        )

    def batch_summary(self, level: Level = "type") -> pd.DataFrame:
        """Say what the correction had to go by in each batch of the model's own cells.

        - `n_cells`: its size, without marked cells.
        - `linking_clusters`: the clusters of a level in which it meets cells of other batches.
        - `is_linked`: whether there are any. A batch without a link was left as it was.
        """
        if (batches := self._manager(None).batches) is None:
            raise ValueError("The model has no batches. Pass a `batch_key` to `setup_anndata`.")
        return _tables.batch_summary(self._engine, self._clusters(level), self._embed(None), batches)

    def cluster_tree(self, level: Level = "type", as_table: bool = False) -> np.ndarray | pd.DataFrame:
        """Give the tree over the clusters, in the order of `cluster_summary()`, as a SciPy linkage matrix.

        Parameters
        ----------
        level
            `"class"`, `"type"` or `"subtype"`, from coarse to fine.
        as_table
            Give the same rows as a table with each split's evidence: the clusters on its `left` and `right`, its
            `separation`, the `accuracy` with which held-out cells are told apart, and the genes that mark each side
            (`left_genes`, `right_genes`).
        """
        if as_table:
            return _tables.cluster_tree(self._engine, self._clusters(level), self.genes)
        return self._engine.fitted.hierarchy.linkage(self._clusters(level).of_leaves)[0]

    def cluster_levels(self) -> pd.DataFrame:
        """Give the evidence for each number of clusters that `predict(n_clusters=...)` can cut.

        `separation` is that of the two least distinct clusters. Without `n_clusters`, the types are the most clusters
        at which it is still at least 1, and `chosen` marks their number.
        """
        hierarchy = self._engine.fitted.hierarchy
        index = pd.RangeIndex(1, len(hierarchy.sizes) + 1, name="n_clusters")
        separations = np.append(np.nan, hierarchy.separations[hierarchy.ranked()])
        return pd.DataFrame({"separation": separations, "chosen": index == hierarchy.n_clusters()}, index=index)

    def rename_clusters(self, names: Mapping[Any, str] | pd.Series, level: Level = "type") -> None:
        """Name clusters. The names are saved with the model, and come back for new cells.

        Parameters
        ----------
        names
            New names by cluster number or present name. Clusters may share a name, and others keep theirs.
        level
            `"class"`, `"type"` or `"subtype"`, from coarse to fine.
        """
        self._names = self._names.renamed(self._engine.fitted.hierarchy, level, names)

    def split_cluster(self, cluster: Any) -> None:
        """Replace one cluster at the level of types with its subtypes, or if it has none, with its two halves.

        The parts of "3" become "3.0", "3.1" and so on, by falling size, and can be split in turn. No other cell changes
        its label. The model keeps the result, also when it is saved and for new cells.

        Parameters
        ----------
        cluster
            Its present name.
        """
        self._names, hierarchy = self._names.split(self._engine.fitted.hierarchy, cluster)
        self._engine = self._engine.with_hierarchy(hierarchy)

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
            Some of `model.genes`, by symbol or id, in the order wanted.
        library_size
            What each cell's modelled genes sum to. `"latent"` takes their sum in its counts.
        return_numpy
            Give an array instead of a table.
        batch_size
            Accepted as in scvi-tools. It has no effect, as decoding always runs in chunks.
        """
        _arguments.check_library_size(library_size)
        table = self._decode(self.module.decoder.shares, adata, indices, gene_list, transform_batch)
        if library_size == "latent":
            cells = self._raw_cells(adata, '`library_size="latent"`')
            counts = cells.take(_arguments.rows(indices, len(cells)), self._engine.fitted.preprocessor.genes)
            table *= counts.sum(axis=1)[:, None]
        else:
            table *= library_size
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
        sample_key: str | None = None,
        delta: float = 0.25,
        fdr_target: float = 0.05,
    ) -> pd.DataFrame:
        """Test every gene of the counts for a difference between populations, by cell or by sample.

        :func:`scvi_graph.tl.differential_expression` does the work, and describes the columns. The cells that
        `cell_summary` marks are left out; a column of `obs` with a mark's name takes that mark's place.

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
            Compare cells only within their batch. With `sample_key`, the batch is a covariate.
        sample_key
            Column of `obs` with the biological samples, which are then the replicates. Pass it to compare conditions.
        delta
            The least absolute log2 fold change of a gene that is called different.
        fdr_target
            The false discovery rate at which genes are called.
        """
        self._engine.check_fitted()
        manager = CellManager(self._data(adata), self.registry_)
        obs = _tables.all_obs(manager.adata, manager.rna)
        if self._is_own(adata) or (groupby is None and idx1 is None):
            embedding = self._embed(adata)
            marks = embedding.marks
        else:  # The cells may be of any batches.
            marks = self._engine.mark(manager.read(None))[1]
        obs = obs.assign(**{name: values for name, values in marks.flags.items() if name not in obs})
        if groupby is None and idx1 is None:
            clusters = self._clusters("type")
            codes = self._engine.assign(embedding.latent, clusters.of_leaves)
            groupby, obs["cluster"] = "cluster", pd.Categorical.from_codes(codes, clusters.names)
        if batch_correction:
            if manager.batches is None:
                raise ValueError("`batch_correction=True` needs a model that was set up with a `batch_key`.")
            obs["_scvi_batch"] = manager.batches
        counts = self._raw_cells(None, "The test").counts if self._is_own(adata) else manager.gene_counts()
        cells = AnnData(counts.matrix, obs=obs, var=manager.rna.var)
        options: dict = {
            "batch_key": "_scvi_batch" if batch_correction else None,
            "sample_key": sample_key,
            "delta": delta,
            "fdr_target": fdr_target,
        }
        return tl.differential_expression(cells, groupby, group1, group2, idx1, idx2, **options)

    def rank_genes(
        self,
        n_genes: int = 200,
        method: Literal["clusters", "weights"] = "clusters",
        cluster: Any = None,
        level: Level = "type",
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
        level
            `"class"`, `"type"` or `"subtype"`, from coarse to fine.

        Returns
        -------
        A table indexed by gene, with its `score` and, by clusters, the `cluster` that it is attributed to.
        """
        _arguments.check_ranking(n_genes, method, cluster)
        if method == "weights":
            return _tables.genes_by_weights(self._engine, self.genes).head(n_genes)
        return _tables.genes_by_clusters(self._engine, self.genes, self._clusters(level), cluster).head(n_genes)

    def save(
        self,
        dir_path: str | Path,
        prefix: str | None = None,
        overwrite: bool = False,
        save_anndata: bool = False,
        **anndata_write_kwargs: Any,
    ) -> None:
        """Write the model to a folder. If writing fails, what was there survives.

        Parameters
        ----------
        dir_path
            The folder, which gets `model.pt`. That file holds weights and averages, and nothing of any one cell.
        prefix
            Put before each file's name.
        overwrite
            Replace a model in an existing folder. Other files there are kept, but an earlier model's cells are no
            longer loaded.
        save_anndata
            Also write the cells, as `adata.h5ad` or `mdata.h5mu`. If they were normalised in place, the file also
            gets their counts, in the layer `_scvi_graph_counts`.
        anndata_write_kwargs
            Passed to the data's `write`.
        """
        self._save(Path(dir_path), prefix or "", overwrite, save_anndata, anndata_write_kwargs, {})

    @classmethod
    def load(
        cls,
        dir_path: str | Path,
        adata: Data | None = None,
        accelerator: str = "auto",
        device: int | str | None = "auto",
        prefix: str | None = None,
    ) -> Self:
        """Open a saved model. A file that could run code is refused.

        Parameters
        ----------
        dir_path
            The folder that `save` wrote.
        adata
            The model's cells, or others of the same batches; by default those saved with it. With none, pass cells
            to each method.
        accelerator, device
            Where the model runs.
        prefix
            As in `save`.
        """
        saved = _files.read_model(dir_path, prefix)
        model = cls._restore(saved, accelerator, device)
        if adata is not None or (adata := _files.read_data(dir_path, saved, prefix)) is not None:
            model.adata = adata
        return model

    @classmethod
    def load_query_data(
        cls,
        adata: Data,
        reference_model: str | Path | GraphModel,
        accelerator: str = "auto",
        device: int | str = "auto",
        batch_key: str | None = None,
    ) -> Self:
        """Give a copy of a model that also knows the batches of new cells, and holds those cells.

        The copy labels them at once, and `train()` can refine the new batches' offsets. The reference's embedding,
        cluster numbers and names do not move.

        Parameters
        ----------
        adata
            Raw counts, with the reference's layer and covariates. Genes are matched by name.
        reference_model
            A trained model, or the folder that it was saved in.
        accelerator, device
            Where the model runs.
        batch_key
            Column of `obs` with the query's batches; by default that of the reference. Without one, the query is one
            new batch. A batch with the name of a reference batch is taken to be that batch.
        """
        model = cls._reference(reference_model, accelerator, device)
        model._adapt(adata, batch_key)
        if adata.n_obs <= _EMBEDDED_AT_ONCE:
            model._embed(None)
        return model

    @classmethod
    def prepare_query_anndata(
        cls,
        adata: AnnData,
        reference_model: str | Path | GraphModel,
        return_reference_var_names: bool = False,
        inplace: bool = True,
    ) -> AnnData | pd.Index | None:
        """Give a query the reference's genes in the reference's order, as scvi-tools does.

        Other genes are dropped. Missing ones are added as zeros and marked in `var`, so that the model does not take
        them for silent. `load_query_data` matches genes itself, and gives the same result without this step.

        Parameters
        ----------
        adata
            The query.
        reference_model
            A trained model, or the folder that it was saved in.
        return_reference_var_names
            Give the reference's gene names, and change nothing.
        inplace
            Change `adata`, instead of giving a new object.
        """
        model = cls._reference(reference_model, "cpu", "auto")
        known = known_genes(model.registry_)
        names = known.names.rename(getattr(adata, "var_names", pd.Index([])).name)
        if return_reference_var_names:
            return names
        if not isinstance(adata, AnnData):
            raise ValueError("Pass an AnnData, such as a MuData's RNA. `load_query_data` needs no preparation.")
        prepared = reindex_genes(adata, gene_columns(known, adata, model._engine.fitted.preprocessor.genes), names)
        if not inplace:
            return prepared
        adata._init_as_actual(prepared)
        return None

    def to_hub_model(
        self,
        dir_path: str | Path,
        *,
        license: str = "unknown",
        description: str | None = None,
        save_anndata: bool = False,
        overwrite: bool = False,
    ) -> GraphHubModel:
        """Save a trained model with scvi-tools' metadata and a model card. Nothing is uploaded yet.

        Parameters
        ----------
        dir_path
            The folder, which gets `model.pt`, `README.md` and `_scvi_required_metadata.json`.
        license
            The hub's identifier of the model's licence, such as `"cc-by-4.0"`.
        description
            Plain text for the top of the card: the tissue, the protocol, whom to cite.
        save_anndata
            Also save the cells, with all their annotations, to be uploaded with the model.
        overwrite
            Replace those files in an existing folder. Other files there are kept, and never uploaded.

        Examples
        --------
        >>> hub_model = model.to_hub_model("atlas", license="cc-by-4.0", description="Blood of eight donors.")
        >>> hub_model.push_to_huggingface_hub("owner/atlas", repo_create=True)
        """
        hub_class = hub_model_class()
        sizes = np.bincount(self._clusters("type").of_leaves, self._engine.fitted.hierarchy.sizes).astype(int)
        texts = _card.hub_files(self, self._preset, sizes, license, description, save_anndata)
        self._save(Path(dir_path), "", overwrite, save_anndata, {}, texts)
        return hub_class(dir_path)

    @classmethod
    def pull_from_hub(
        cls,
        repo_name: str,
        adata: Data | None = None,
        *,
        revision: str | None = None,
        pull_anndata: bool = True,
        accelerator: str = "auto",
        device: int | str = "auto",
        **download_kwargs: Any,
    ) -> Self:
        """Download a model and open it. Nothing in the repository can run code.

        Parameters
        ----------
        repo_name
            `"owner/repository"` on the Hugging Face Hub.
        adata
            Cells of the model's batches; by default those shared with it, if any.
        revision
            A branch, tag or commit; the latest by default.
        pull_anndata
            Download the cells that were shared with the model, unless `adata` is given.
        accelerator, device
            Where the model runs.
        download_kwargs
            Passed to `huggingface_hub.snapshot_download`: `token`, `cache_dir` and so on.
        """
        pulled = hub_model_class().pull_from_huggingface_hub(
            repo_name, revision=revision, pull_anndata=pull_anndata and adata is None, **download_kwargs
        )
        return cls.load(pulled.local_dir, adata, accelerator, device)

    @staticmethod
    def load_registry(dir_path: str | Path, prefix: str | None = None) -> dict[str, Any]:
        """Give a saved model's scvi-tools registry, with the arguments of its setup."""
        return _files.read_model(dir_path, prefix)["attr_dict"]["registry_"]

    @staticmethod
    def view_setup_args(dir_path: str | Path, prefix: str | None = None) -> None:
        """Print the arguments of a saved model's setup."""
        AnnDataManager.view_setup_method_args(GraphModel.load_registry(dir_path, prefix))

    def get_var_names(self, legacy_mudata_format: bool = False) -> np.ndarray | dict[str, np.ndarray]:
        """Give the names of all genes at setup; for a MuData, those of genes and proteins by modality."""
        names = {"rna_layer": known_names(self.registry_), "protein_layer": known_names(self.registry_, "proteins")}
        if legacy_mudata_format or not (modalities := self.registry_["setup_args"].get("modalities")):
            return np.array(sum(names.values(), ()), dtype=object)
        return {modalities[key]: np.array(values, dtype=object) for key, values in names.items() if values}

    def get_anndata_manager(self, adata: Data | None, required: bool = False) -> AnnDataManager | None:
        """Give the manager of the model's own cells. For any others give `None`, or an error if it is `required`."""
        is_own = adata is not None and adata is self.adata
        if required and not is_own:
            raise ValueError("Only the model's own cells are registered. Make these its own with `model.adata = ...`.")
        return self.adata_manager if is_own else None

    def get_from_registry(self, adata: Data, registry_key: str) -> Any:
        """Give a registered field of the model's own cells."""
        self.get_anndata_manager(adata, required=True)
        return self.adata_manager.get_from_registry(registry_key)

    def data_registry(self, registry_key: str) -> Any:
        """Give a registered field of the model's own cells."""
        return self.get_from_registry(self._data(None), registry_key)

    def deregister_manager(self, adata: Data | None = None) -> None:
        """Release the setup of `adata`, or of all cells but the model's own, as scvi-tools does."""
        own = self._data(None)
        for key, manager in list(self._setup_adata_manager_store.items()):
            if manager.adata is adata or (adata is None and manager.adata is not own):
                del self._setup_adata_manager_store[key]

    def view_anndata_setup(self, adata: Data | None = None, hide_state_registries: bool = False) -> None:
        """Print the setup of the model's own cells."""
        if adata is not None:
            self.get_anndata_manager(adata, required=True)
        self.view_registry(hide_state_registries)

    def view_registry(self, hide_state_registries: bool = False) -> None:
        """Print the setup; for a model without data, its arguments and sizes."""
        if self.adata is not None:
            self.adata_manager.view_registry(hide_state_registries=hide_state_registries)
            return
        self.view_setup_method_args()
        print(*(f"{name}: {size}" for name, size in self.summary_stats.items()), sep="\n")

    # scvi-tools' methods that would fail or mislead on these models.
    transfer_fields = _refusal("Other cells need no setup. Pass them as `adata=`, or map them with `load_query_data`.")
    update_setup_method_args = _refusal("A model's setup is fixed. Run `setup_anndata` again, and make a new model.")
    differential_abundance = _refusal("This model has no posterior. `cluster_summary()` gives each cluster's batches.")
    setup_annbatch = _refusal('A stream of cells has no graph. Set up `anndata.read_h5ad(path, backed="r")` instead.')
    convert_legacy_save = _refusal("These models have no legacy format. Open a saved model with `load`.")

    def _data(self, adata: Data | None) -> Data:
        if adata is None and self.adata is None:
            raise ValueError("The model was loaded without data. Pass `adata=` to `load`, or set `model.adata`.")
        return self.adata if adata is None else adata

    def _is_own(self, adata: Data | None) -> bool:
        return adata is None or adata is self.adata

    def _cell_names(self, adata: Data | None, indices: Indices | None) -> pd.Index:
        names = self._data(adata).obs_names
        return names[_arguments.rows(indices, len(names))]

    def _manager(self, adata: Data | None) -> CellManager:
        return CellManager(self._data(adata), self.registry_, self.registry_)

    def _own(self, manager: CellManager, fingerprint: Fingerprint | None = None) -> None:
        """Make some cells the model's own, and forget what described the earlier ones row by row."""
        self._per_instance_manager_store.pop(self.id, None)
        self._adata, self._adata_manager, self._fingerprint = manager.adata, manager, fingerprint
        self.registry_, self.summary_stats = manager.registry, manager.summary_stats
        self.train_indices_ = self.validation_indices_ = self.test_indices_ = None  # type: ignore[assignment]
        self._embedding, self._judgement, self.snapshots = None, None, {}

    def _adapt(self, query: Data, batch_key: str | None) -> None:
        """Learn the batches of a query, and make its cells the model's own."""
        manager = CellManager.of_query(query, self.registry_, batch_key)
        with limiting_threads():
            cells = manager.read(self._engine.fitted.preprocessor.genes)
            manager.report_small_categories()
            judgement = self._engine.judge(cells)
            self._engine = self._engine.adapt(cells, judgement, _seed())
        self._own(manager, Fingerprint(manager, cells))
        self._judgement, self.history_ = judgement, None

    def _recognise_own(self) -> Fingerprint:
        """Give the fingerprint of the model's own cells, after reading them anew if they are no longer the same."""
        if self._fingerprint is None or not self._fingerprint.matches(self._manager(None)):
            self.adata = self._data(None)
        return cast(Fingerprint, self._fingerprint)

    def _cells(self, adata: Data | None) -> Cells | None:
        """Give raw counts and covariates, or `None` for own cells whose counts were changed beyond recovery."""
        manager = self._manager(adata)
        if self._is_own(adata):
            return self._recognise_own().raw(manager)
        cells = manager.read(self._engine.modelled_genes)
        if manager.batches is None and cells.covariates[:, 0].any():
            # No column tells a query from its reference, whose cells must not move.
            is_query = self.adata is not None and self._recognise_own().includes(manager.adata.obs_names, cells)
            cells.covariates[:, 0] *= is_query
        return cells

    def _raw_cells(self, adata: Data | None, job: str) -> Cells:
        if (cells := self._cells(adata)) is None:
            raise ValueError(f"{job} needs the raw counts, which were overwritten. Keep a copy of them in a layer.")
        return cells

    def _embed(self, adata: Data | None) -> Embedding:
        """Embed cells. The model keeps the embedding of its own."""
        self._engine.check_fitted()
        if not self._is_own(adata):
            return self._engine.embed(self._raw_cells(adata, "The embedding"))
        self._recognise_own()
        if self._embedding is None:
            marks = self._judgement.marks if self._judgement else None
            self._embedding = self._engine.embed(self._raw_cells(None, "The embedding"), marks)
        return self._embedding

    def _judge(self, adata: Data | None, cells: Cells, embedding: Embedding | None = None) -> Judgement:
        """Compare cells with the reference. The model keeps the result for its own."""
        if not self._is_own(adata):
            return self._engine.judge(cells, embedding.marks if embedding else None)
        marks = self._embedding.marks if self._embedding else None
        self._judgement = self._judgement or self._engine.judge(cells, marks)
        return self._judgement

    def _clusters(self, level: str) -> Clusters:
        return self._names.clusters(self._engine.fitted.hierarchy, level)

    def _decode(
        self,
        read: Readout,
        adata: Data | None,
        indices: Indices | None,
        gene_list: Sequence[str] | None,
        transform_batch: Any = None,
    ) -> pd.DataFrame:
        embedding, genes = self._embed(adata), self.genes
        rows = _arguments.rows(indices, len(embedding.latent))
        columns = _arguments.gene_columns(
            gene_list, known_genes(self.registry_), self._engine.fitted.preprocessor.genes
        )
        batches = [] if transform_batch is None else self._manager(adata).batch_codes(transform_batch)
        values = decode(self.module, read, embedding.latent[rows], embedding.graph.covariates[rows], columns, batches)
        return pd.DataFrame(values, index=self._cell_names(adata, indices), columns=genes[columns], copy=False)

    def _save(
        self, folder: Path, prefix: str, overwrite: bool, with_data: bool, options: dict, texts: dict[str, str]
    ) -> None:
        if folder.exists() and not (overwrite and folder.is_dir()):
            raise ValueError(f"{folder} already exists. Choose another folder, or pass `overwrite=True`.")
        if not with_data:
            return _files.write_model(folder, prefix, self._saved(), texts)
        cells = self._raw_cells(None, "`save_anndata=True`")
        with self._recognise_own().with_saved_counts(self._manager(None), cells):
            return _files.write_model(folder, prefix, self._saved(), texts, self.adata, **options)

    def _saved(self) -> dict[str, Any]:
        """Give the contents of `model.pt`, in scvi-tools' layout."""
        engine, weights = to_saved(self._engine)
        attributes = {
            "registry_": self.registry_,
            "init_params_": {"non_kwargs": {"n_clusters": self._engine.n_clusters}, "kwargs": {}},
            "is_trained_": self.is_trained_,
            "history_": {name: frame[name].to_dict() for name, frame in (self.history_ or {}).items()},
            "preset_": self._preset,
            "cluster_names_": self._names.changed,
            "engine_": engine,
        }
        genes = list(known_names(self.registry_))
        return {"model_state_dict": weights, "var_names": genes, "attr_dict": to_plain(attributes)}

    @classmethod
    def _restore(cls, saved: dict[str, Any], accelerator: str, device: int | str | None) -> Self:
        """Rebuild a model, without data, from the contents of `model.pt`."""
        attributes, placement, model = saved["attr_dict"], Devices.single(accelerator, device), cls.__new__(cls)
        with _files.refusing_incomplete():
            if (name := attributes["registry_"]["model_name"]) != cls.__name__:
                raise ValueError(f"The saved model is a {name}, not a {cls.__name__}. Open it with `{name}.load`.")
            BaseModelClass.__init__(model, None, attributes["registry_"])
            model._engine = from_saved(attributes["engine_"], saved["model_state_dict"])
            model._preset, model._names = attributes["preset_"], ClusterNames(attributes["cluster_names_"])
            model.is_trained_, model.init_params_ = attributes["is_trained_"], attributes["init_params_"]
            model.history_, model.snapshots = _tables.history({}, attributes["history_"])[0] or None, {}
        model.module.to(placement)
        return model

    @classmethod
    def _reference(cls, reference: str | Path | GraphModel, accelerator: str, device: int | str) -> Self:
        saved = reference._saved() if isinstance(reference, GraphModel) else _files.read_model(reference)
        return cls._restore(saved, accelerator, device)


def hub_model_class() -> type[GraphHubModel]:
    """Import `GraphHubModel`, whose base class needs the `hub` extra."""
    require("huggingface_hub", "hub")
    from scvi_graph.model._hub import GraphHubModel

    return GraphHubModel


def _seed() -> int:
    return (scvi.settings.seed or 0) % 2**32
