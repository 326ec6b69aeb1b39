"""The method, from counts to clusters."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
import torch
from scipy import sparse

from scvi_graph import train
from scvi_graph.clustering import ClusteringData, Groups, Hierarchy, grow_tree, most_leaves, partition
from scvi_graph.engine._checks import (
    check_enough_cells,
    check_graph_memory,
    check_training_memory,
    report_clipping,
    report_empty,
)
from scvi_graph.graph import GraphData, Landmarks
from scvi_graph.mapping import Classifier, Comparison, LabelScores, Reference, training_rows
from scvi_graph.module import MODULES, GraphModule, Sizes
from scvi_graph.preprocessing import N_PROTEIN_PCS, Cells, Preprocessor, Projected, Sample, log_normalise
from scvi_graph.quality import Marks, mark_cells
from scvi_graph.settings import (
    ClusteringSettings,
    GraphSettings,
    ModuleSettings,
    PreprocessingSettings,
    Settings,
    TrainingSettings,
)
from scvi_graph.utils.arrays import consecutive, notice, scale_rows
from scvi_graph.utils.kmeans import nearest
from scvi_graph.utils.limits import MAX_MODELLED_GENES, check_limit

_QUERY_SETTINGS = {"pretrain_steps": 100, "finetune_steps": 0, "lr": 5e-3, "lr_schedule": "cycle", "weight_decay": 0}
_NARROWEST, _WIDEST, _GROUPS_PER_DIMENSION = 16, 48, 4
_PROTEIN_DEPTH = 2.0  # times the genes'


@dataclass(frozen=True)
class Fitted:
    """What a fit finds besides the weights. It holds averages, and nothing of any one cell."""

    preprocessor: Preprocessor
    landmarks: Landmarks
    hierarchy: Hierarchy
    reference: Reference
    classifier: Classifier | None = None
    label_scores: LabelScores | None = None


@dataclass(frozen=True)
class _Prepared:
    """What the networks rest on, and a checkpoint therefore keeps."""

    is_excluded: np.ndarray
    groups: Groups
    preprocessor: Preprocessor


@dataclass(frozen=True)
class Embedding:
    """Some cells' graph, their place in the latent space, and what is wrong with them."""

    graph: GraphData
    latent: np.ndarray
    marks: Marks


@dataclass(frozen=True)
class Judgement:
    """Some cells beside the reference: what is wrong with each, its novelty, and its group in the comparison."""

    marks: Marks
    comparison: Comparison
    novelty: np.ndarray
    groups: np.ndarray


@dataclass(frozen=True)
class FitResult:
    """A fitted engine, with what its fit leaves behind about the training cells."""

    engine: Engine
    embedding: Embedding
    #: The training, validation and unused rows.
    split: list[np.ndarray]
    state: train.TrainingState
    trainer: Any


@dataclass(frozen=True)
class Engine:
    """Preprocessing, graph, networks and clusters. `fit` and `adapt` give a new engine, so a failure harms none."""

    #: "SCMGCA" or "ZIGACL".
    method: str
    settings: Settings
    module: GraphModule
    #: The number of clusters and the positions of the genes that the user asked for, if any.
    n_clusters: int | None = None
    genes: np.ndarray | None = None
    state: Fitted | None = None

    @classmethod
    def create(
        cls,
        method: str,
        settings: Settings,
        shape: tuple[int, int, tuple[int, ...]],
        n_clusters: int | None,
        genes: np.ndarray | None,
        seed: int,
    ) -> Self:
        """Make an untrained engine for data whose `shape` is their numbers of genes, proteins and categories."""
        n_genes = min(settings.n_genes, shape[0]) if genes is None else len(genes)
        check_limit(n_genes, MAX_MODELLED_GENES, "modelled genes", "A few thousand are enough.")
        # The widths that follow the tree are not known yet, and `fit` builds the networks anew.
        sizes = Sizes(1, settings.n_latent or _NARROWEST, n_genes, *shape[1:], most_leaves(1, n_clusters))
        return cls(method, settings, build_module(method, sizes, settings, seed), n_clusters, genes)

    @property
    def fitted(self) -> Fitted:
        """What the fit found, or a `RuntimeError` before it."""
        self.check_fitted()
        return cast(Fitted, self.state)

    @property
    def modelled_genes(self) -> np.ndarray | None:
        """The positions of the genes that are modelled, once they are chosen."""
        return None if self.state is None else self.state.preprocessor.genes

    @property
    def n_reference_categories(self) -> tuple[int, ...]:
        """For each covariate, how many of its categories the networks were trained on."""
        return self.module.sizes.n_categories

    def check_fitted(self) -> None:
        """Raise a `RuntimeError` before the first fit."""
        if self.state is None:
            raise RuntimeError("The model is not trained. Call `model.train()` first.")

    def fit(self, cells: Cells, options: train.TrainingOptions, seed: int) -> FitResult | None:
        """Train on the cells and find their clusters. A fitted engine keeps its preprocessing, and trains on."""
        settings, rng, device = self.settings, np.random.default_rng(seed), options.devices.preparing
        cells, marks = self.mark(cells)
        check_enough_cells(len(cells.usable), self.n_clusters)
        check_training_memory(cells, self.module.sizes.n_genes, settings)
        checkpoint = self._checkpoint(cells, options, seed)
        resumed = checkpoint.recall(_Prepared) if checkpoint else None
        cells = replace(cells, is_excluded=resumed.is_excluded) if resumed else cells

        # Grow the tree on a sample of the cells.
        sample = Sample.draw(cells, self.genes, rng)
        check_enough_cells(len(cells) if len(sample) else 0, self.n_clusters)
        groups = resumed.groups if resumed else grow_tree(sample, settings.batch_correction != "none", rng)

        # Pick genes and components that hold its groups, correct batches, and link all cells into a graph.
        if (known := resumed or self.state) is None:
            report_clipping(len(cells.usable), self.module.sizes.n_genes, settings)
            stage, has_genes = settings.group(PreprocessingSettings), self.genes is not None
            preprocessor, projected = Preprocessor.fit(
                cells, sample, groups.labels, groups.is_clear, stage, has_genes, rng, device
            )
        else:
            preprocessor, projected = known.preprocessor, known.preprocessor.transform(cells, device)
        if checkpoint:
            checkpoint.remember(_Prepared(np.asarray(cells.is_excluded), groups, preprocessor))
        rng = np.random.default_rng([seed, 1])  # A resumed fit has skipped some draws.
        check_enough_cells(np.count_nonzero(~projected.is_empty), self.n_clusters)
        sized = replace(settings, n_pcs=preprocessor.components.shape[1])
        check_graph_memory(marks.is_empty, sized)
        graph = self._link(cells, preprocessor, projected, rng, device)

        # Choose the training cells, and size the networks.
        split = options.split(graph.is_excluded, rng)
        clustered, n_groups = np.flatnonzero(np.isin(sample.rows, split[0])), int(groups.labels.max()) + 1
        check_enough_cells(len(split[0]) if len(clustered) else 0, self.n_clusters)
        data = self._data_module(
            cells, preprocessor, graph, split, sample.rows[clustered], n_groups, options, rng, seed
        )
        module = self._starting_module(preprocessor, data, n_groups)

        # Pretrain, arrange the groups in a hierarchy, and self-train on its subtypes.
        described = _clustering_data(sample, groups, clustered, data)
        reference = Reference.fit(sample, groups.labels, projected.components[sample.rows], len(cells.columns), rng)
        del sample, projected
        find = partial(partition, data=described, method=settings.partition, n_clusters=self.n_clusters, seed=seed)
        plan = train.GraphTrainingPlan(module, settings.group(ClusteringSettings), find)
        trainer, embedding = _train(plan, data, options, marks, cells.columns[preprocessor.genes] < 0, checkpoint)
        if plan.state.clusters is None:
            raise RuntimeError("The trainer ran no step. Check the options that were passed to it.")

        # Give every cell to a cluster.
        hierarchy = plan.state.clusters.hierarchy
        hierarchy = train.settle_head(module, embedding.latent[~graph.is_excluded], hierarchy, self.n_clusters)
        settings = replace(sized, n_latent=module.sizes.n_latent)
        engine = replace(
            self, settings=settings, module=module, state=Fitted(preprocessor, graph.landmarks, hierarchy, reference)
        )
        return FitResult(engine, embedding, split, plan.state, trainer)

    def mark(self, cells: Cells, marks: Marks | None = None) -> tuple[Cells, Marks]:
        """Find empty droplets, damaged cells and doublets, and give the cells with those excluded that are to be."""
        if self.settings.quality_control == "none":
            return cells, Marks.of_none(len(cells))
        marks = marks or mark_cells(cells)
        if self.settings.quality_control == "exclude":
            cells = replace(cells, is_excluded=marks.is_marked, is_droplet=marks.is_empty)
        return cells, marks

    def embed(self, cells: Cells, marks: Marks | None = None) -> Embedding:
        """Link cells of known batches to each other and to the landmarks, and encode them. Marks can be reused."""
        (cells, marks), preprocessor, device = self.mark(cells, marks), self.fitted.preprocessor, self.module.device
        check_graph_memory(marks.is_empty, self.settings)
        graph = self._link(cells, preprocessor, preprocessor.transform(cells, device), np.random.default_rng(0), device)
        return Embedding(graph, self.encode(graph), marks.with_empty(graph.is_empty))

    def encode(self, graph: GraphData, pretrained: bool = False) -> np.ndarray:
        """Give the latent space of a graph's cells, as it is or as it was before self-training."""
        with train.quietly():
            return train.embed(self.module, graph, pretrained)

    def assign(self, latent: np.ndarray, leaf_clusters: np.ndarray) -> np.ndarray:
        """Give each cell's cluster under a grouping of the leaves: the argmax of the cluster head."""
        return leaf_clusters[nearest(latent, self.module.head.leaf_centres())]

    def judge(self, cells: Cells, marks: Marks | None = None) -> Judgement:
        """Compare cells of any batches with the reference's profiles. Marks can be reused."""
        cells, marks = self.mark(cells, marks)
        comparison = Comparison.of(cells, self.fitted.reference, self.fitted.preprocessor)
        return Judgement(marks.with_empty(comparison.totals == 0), comparison, *comparison.judge(cells))

    def adapt(self, cells: Cells, judgement: Judgement, seed: int) -> QueryEngine:
        """Give an engine that also knows the batches of a query, from its cells of known kinds. Nothing else moves."""
        check_graph_memory(judgement.marks.is_empty, self.settings)
        fitted, (rows, profiles) = self.fitted, judgement.comparison.matched_cells()
        expected = fitted.reference.profiles(fitted.preprocessor.genes).means, fitted.reference.centres
        if not len(rows):  # One cell is too few to learn from, so the new batches are left as they are.
            rows = profiles = np.zeros(1, dtype=np.int64)
        preprocessor = fitted.preprocessor.adapt(cells.subset(rows), *(part[profiles] for part in expected))
        module = self._grown(replace(self.module.sizes, n_categories=cells.n_categories), seed).to(self.module.device)
        settings, state = self.settings.updated(_QUERY_SETTINGS), replace(fitted, preprocessor=preprocessor)
        frozen = self.module.sizes.n_categories
        return QueryEngine(self.method, settings, module, self.n_clusters, state=state, n_frozen=frozen)

    def probabilities(self, latent: np.ndarray, leaf_clusters: np.ndarray) -> np.ndarray:
        """Give the cluster head's assignment Q, cells x clusters."""
        chunks = train.log_assignments(self.module, latent, leaf_clusters)
        return torch.cat([torch.empty(0, leaf_clusters.max() + 1), *chunks]).exp_().numpy()

    def confidence(self, latent: np.ndarray, leaf_clusters: np.ndarray) -> np.ndarray:
        """Give 1 - q₂/q₁, of each cell's two most likely clusters."""
        if not leaf_clusters.any():
            return np.ones(len(latent), dtype=np.float32)
        best = torch.cat([chunk.topk(2).values for chunk in train.log_assignments(self.module, latent, leaf_clusters)])
        return (1 - (best[:, 1] - best[:, 0]).exp()).numpy()

    def label_probabilities(self, cells: Cells, judgement: Judgement) -> np.ndarray:
        """Give cells x the reference's labels."""
        classifier, codes = cast(Classifier, self.fitted.classifier), cells.covariates[:, 0]
        is_new = (codes == 0) | (codes >= self.n_reference_categories[0])
        return classifier.probabilities(cells, judgement.comparison, judgement.groups, is_new)

    def with_labels(self, cells: Cells, labels: np.ndarray, names: tuple[str, ...], seed: int) -> Self:
        """Give an engine that has also learnt the cells' labels, which are -1 for a cell without one."""
        preprocessor, rng = self.fitted.preprocessor, np.random.default_rng(seed)
        chosen = cells.subset(rows := training_rows(labels, rng))
        counts = chosen.take(None, np.arange(len(cells.columns)))
        logged = log_normalise(counts, preprocessor.totals(chosen), preprocessor.scaler.depth)
        sizes = np.bincount(labels[labels >= 0], minlength=len(names))
        scores = LabelScores.cross_validate(logged, labels[rows], sizes, rng)
        classifier = Classifier.fit(logged, labels[rows], names)
        return replace(self, state=replace(self.fitted, classifier=classifier, label_scores=scores))

    def with_hierarchy(self, hierarchy: Hierarchy) -> Self:
        """Give an engine whose levels lie elsewhere in the same tree."""
        return replace(self, state=replace(self.fitted, hierarchy=hierarchy))

    def _link(
        self,
        cells: Cells,
        preprocessor: Preprocessor,
        projected: Projected,
        rng: np.random.Generator,
        device: torch.device,
    ) -> GraphData:
        report_empty(projected.is_empty | cells.is_droplet)
        landmarks = None if self.state is None else self.state.landmarks
        settings, keep_adjacency = self.settings.group(GraphSettings), self.module.graph_decoder is not None
        return GraphData.build(cells, preprocessor, projected, landmarks, settings, keep_adjacency, rng, device)

    def _checkpoint(self, cells: Cells, options: train.TrainingOptions, seed: int) -> train.Checkpoint | None:
        if options.checkpoint_dir is None:
            return None
        choices = [self.method, self.settings, self.n_clusters, self.genes, seed]
        choices += [options.shares, options.max_epochs, options.devices.n_ranks]
        if self.state is not None:
            choices += [weight.cpu().numpy() for weight in self.module.encoder.state_dict().values()]
        return train.Checkpoint(options.checkpoint_dir, options.checkpoint_interval, cells, choices)

    def _data_module(
        self,
        cells: Cells,
        preprocessor: Preprocessor,
        graph: GraphData,
        split: list[np.ndarray],
        clustered: np.ndarray,
        n_groups: int,
        options: train.TrainingOptions,
        rng: np.random.Generator,
        seed: int,
    ) -> train.GraphDataModule:
        settings, n_cells, n_ranks = self.settings, len(split[0]), options.devices.n_ranks
        schedule = train.Schedule.plan(settings.group(TrainingSettings), n_cells, n_groups, n_ranks, options.max_epochs)
        n_visited = schedule.pretrain_steps * schedule.batch_size * n_ranks
        training_set = train.TrainingSet.draw(
            cells, graph, preprocessor, settings.likelihood, split, clustered, n_visited, rng
        )
        return train.GraphDataModule(graph, training_set, schedule, seed)

    def _starting_module(self, preprocessor: Preprocessor, data: train.GraphDataModule, n_groups: int) -> GraphModule:
        """Give networks that are wide enough for the tree: new ones at the first fit, and else the trained ones."""
        settings, cells = self.settings, data.training_set
        sizes = replace(
            self.module.sizes, max_leaves=max(most_leaves(n_groups, self.n_clusters), self.module.sizes.max_leaves)
        )
        if self.state is not None:
            return self._grown(sizes, data.seed)
        n_components = preprocessor.components.shape[1] + N_PROTEIN_PCS * bool(sizes.n_proteins)
        n_latent = settings.n_latent or int(np.clip(n_groups // _GROUPS_PER_DIMENSION, _NARROWEST, _WIDEST))
        sizes = replace(
            sizes, n_input=sizes.n_genes if settings.encoder_input == "genes" else n_components, n_latent=n_latent
        )
        module = build_module(self.method, sizes, settings, data.seed)
        for decoder, modality in ((module.decoder, cells.genes), (module.protein_decoder, cells.proteins)):
            if decoder is not None and modality is not None:
                decoder.start_at(torch.from_numpy(modality.means))
        return module

    def _grown(self, sizes: Sizes, seed: int) -> GraphModule:
        """Copy the networks, with more room at the ends of their tables of batches or of leaves."""
        module = build_module(self.method, sizes, self.settings, seed)
        weights = module.state_dict()
        for name, value in self.module.state_dict().items():
            weights[name][tuple(map(slice, value.shape))] = value
        module.load_state_dict(weights)
        return module


@dataclass(frozen=True, kw_only=True)
class QueryEngine(Engine):
    """What `adapt` gives: an engine whose fit moves only the offsets of its query's batches."""

    #: For each covariate, how many of its categories are the reference's.
    n_frozen: tuple[int, ...]

    @property
    def n_reference_categories(self) -> tuple[int, ...]:
        """For each covariate, how many of its categories the networks were trained on."""
        return self.n_frozen

    def fit(self, cells: Cells, options: train.TrainingOptions, seed: int) -> FitResult | None:
        """Refine the offsets of the query's batches, or give `None` if there are none. The clusters stay."""
        if self.n_frozen == self.module.sizes.n_categories:
            notice("The query has no new batch, so there is nothing to train. Its cells are already mapped.")
            return None
        preprocessor, rng, device = self.fitted.preprocessor, np.random.default_rng(seed), options.devices.preparing
        cells, marks = self.mark(cells)
        check_training_memory(cells, self.module.sizes.n_genes, self.settings)
        graph = self._link(cells, preprocessor, preprocessor.transform(cells, device), rng, device)
        split = options.split(graph.is_excluded, rng)
        check_enough_cells(len(split[0]), None)
        data = self._data_module(cells, preprocessor, graph, split, split[0][:0], 1, options, rng, seed)
        plan = train.QueryTrainingPlan(deepcopy(self.module).cpu(), self.n_frozen)
        checkpoint = self._checkpoint(cells, options, seed)
        trainer, embedding = _train(plan, data, options, marks, cells.columns[preprocessor.genes] < 0, checkpoint)
        return FitResult(replace(self, module=plan.module), embedding, split, plan.state, trainer)


def build_module(method: str, sizes: Sizes, settings: Settings, seed: int = 0) -> GraphModule:
    """Make untrained networks, and leave torch's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return MODULES[method](sizes, settings.group(ModuleSettings)).eval()


def _clustering_data(
    sample: Sample, groups: Groups, positions: np.ndarray, data: train.GraphDataModule
) -> ClusteringData:
    """Collect what is known of the cells at some positions of the sample. Proteins count like a deep set of genes."""
    cells, totals = data.training_set, sample.totals[positions]
    counts = genes = cells.counts if len(positions) == len(cells.cells) else cells.counts[cells.clustered]
    if sample.proteins is not None:
        proteins = sample.proteins[positions]
        proteins = scale_rows(proteins, _PROTEIN_DEPTH * totals / np.maximum(proteins.sum(axis=1), 1))
        counts = sparse.hstack([genes, proteins], format="csr")
    batches, found, kinds = (consecutive(part[positions]) for part in (sample.batches, groups.labels, groups.kinds))
    points, continuous = data.graph.points[sample.rows[positions]], sample.continuous[positions]
    is_clear = groups.is_clear[groups.labels[positions]]
    return ClusteringData(
        counts, genes.shape[1], totals, sample.depth, points, batches, found, kinds, is_clear, continuous
    )


def _train(
    plan: train.GraphTrainingPlan,
    data: train.GraphDataModule,
    options: train.TrainingOptions,
    marks: Marks,
    is_missing: np.ndarray,
    checkpoint: train.Checkpoint | None,
) -> tuple[Any, Embedding]:
    """Run a plan on cells that lack some genes, and give the trainer and the cells' embedding."""
    with train.quietly():
        with plan.module.decoder.without(is_missing):
            trainer = train.run(plan, data, options, checkpoint)
        latent = train.embed(plan.module.to(options.devices.preparing), data.graph)
    if not np.isfinite(latent).all():
        raise FloatingPointError("The last step of training gave NaN. The model keeps its earlier weights.")
    return trainer, Embedding(data.graph, latent, marks.with_empty(data.graph.is_empty))
