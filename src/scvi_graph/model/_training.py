"""`train`: from the registered cells to a fitted model."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch.callbacks import EarlyStopping

from scvi_graph.model._core import Embedded, ModelCore, report_empty
from scvi_graph.model._novelty import Typicality
from scvi_graph.model._state import Fitted
from scvi_graph.preprocessing import Observations, Preprocessor
from scvi_graph.settings import Settings, is_count
from scvi_graph.train import (
    POOL_ENTRIES,
    Devices,
    GraphDataModule,
    GraphTrainingPlan,
    Nodes,
    Pool,
    Progress,
    Resumable,
    Schedule,
    embed,
    quietly,
    run,
    settle_head,
    trainer_options,
)
from scvi_graph.utils.arrays import notice
from scvi_graph.utils.limits import check_memory
from scvi_graph.utils.parallel import showing_progress

_FEWEST_CELLS = 3
_QUERY_SETTINGS = {"pretrain_steps": 100, "finetune_steps": 0, "lr": 5e-3, "lr_schedule": "cycle"}
_HELD_OUT = 0.1
_PLAN_SETTINGS, _PLAN_OPTIONS = ("lr", "finetune_lr"), ("eps", "weight_decay")


class TrainingMixin(ModelCore):
    """`train`."""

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
        """Build the graph, pretrain, find the clusters and self-train.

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
            Cells in a minibatch on each device; the preset's by default.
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
            Any of `lr`, `finetune_lr`, `eps` and `weight_decay`.
        trainer_kwargs
            Passed to `lightning.Trainer`: `enable_progress_bar`, `logger`, `callbacks`, `precision` and so on.
        """
        for name, value in (("max_epochs", max_epochs), ("snapshot_every", snapshot_every)):
            if value is not None and not is_count(value):
                raise ValueError(f"`{name}` must be a whole number of at least 1, or None, not {value!r}.")
        settings, plan_options = self._training_settings(batch_size, dict(plan_kwargs or {}))
        options = trainer_options(trainer_kwargs)
        placement = Devices.resolve(
            accelerator, devices, options.pop("num_nodes", None), options.pop("strategy", "auto")
        )
        if early_stopping:
            stopper = EarlyStopping(early_stopping_monitor, early_stopping_min_delta, early_stopping_patience)
            options["callbacks"].append(stopper)
        shares = _shares(train_size, validation_size, early_stopping or bool(options.get("check_val_every_n_epoch")))
        frozen = self._blueprint.n_reference_categories
        if frozen == self._blueprint.design.n_categories:
            notice("The query has no new batch, so there is nothing to train. Its cells are already mapped.")
            return

        rng = np.random.default_rng(self._seed())
        with showing_progress(options.get("enable_progress_bar", True)), quietly(), self._undone_on_failure():
            cells = self._observe(self._source(None))
            preprocessor, nodes = self._prepare(cells, settings, rng, placement.preparing)
            split = _split(nodes.is_empty, shares, rng)
            self._check_enough(len(split[0]))
            schedule = Schedule.plan(settings, len(split[0]), placement.n_ranks, max_epochs)
            n_visited = schedule.pretrain_steps * schedule.batch_size * placement.n_ranks
            pool = Pool.draw(cells, nodes, preprocessor, (split[0], split[1]), n_visited, rng)
            if self._fitted is None:
                self._start_decoders(pool)
            data = GraphDataModule(nodes, pool, schedule, self._seed())
            plan = GraphTrainingPlan(
                self.module.cpu(), self._blueprint.n_clusters, snapshot_every, frozen, **plan_options
            )
            checkpoint = None
            if checkpoint_dir is not None:
                checkpoint = Resumable(Path(checkpoint_dir) / self._checkpoint_name(data), checkpoint_interval)
            with self._trainable(), self.module.decoder.without(cells.columns[preprocessor.genes] < 0):
                self.trainer = run(plan, data, placement, checkpoint, options)

            latent = embed(self.module.to(placement.preparing), nodes)
            if not np.isfinite(latent).all():
                raise FloatingPointError("The last step of training gave NaN. The model keeps its earlier weights.")
            own = Embedded(self.adata.obs_names, cells, nodes, latent)
            fitted = self._fitted if frozen else self._fit_clusters(preprocessor, own, pool, plan.progress, rng)
        self._fitted, self._own, self.is_trained_ = fitted, own, True
        self.train_indices_, self.validation_indices_, self.test_indices_ = split
        self._extend_history(plan.progress)
        if checkpoint is not None and self.trainer.is_global_zero:
            checkpoint.path.unlink(missing_ok=True)

    def _training_settings(self, batch_size: int | None, plan: dict[str, float]) -> tuple[Settings, dict[str, Any]]:
        if unknown := plan.keys() - {*_PLAN_SETTINGS, *_PLAN_OPTIONS}:
            raise ValueError(f"`plan_kwargs` takes {[*_PLAN_SETTINGS, *_PLAN_OPTIONS]}, not {sorted(unknown)}.")
        changes: dict[str, Any] = {} if self._blueprint.n_reference_categories is None else dict(_QUERY_SETTINGS)
        changes |= {name: plan.pop(name) for name in _PLAN_SETTINGS if name in plan}
        if batch_size is not None:
            if not is_count(batch_size, 2):
                raise ValueError(f"`batch_size` must be a whole number of at least 2, not {batch_size!r}.")
            changes["batch_size"] = batch_size
        return self.settings.updated(changes), plan

    def _prepare(
        self, cells: Observations, schedule: Settings, rng: np.random.Generator, device: torch.device
    ) -> tuple[Preprocessor, Nodes]:
        """Preprocess the cells and build their graph. Trained weights keep the preprocessing that they learned."""
        settings, fitted = self.settings, self._fitted
        self._check_enough(int(np.count_nonzero(cells.counts.totals)))
        check_memory(
            _training_bytes(cells, self.module.sizes.n_genes, schedule),
            "Training",
            "Use fewer cells or genes, or a smaller `batch_size`.",
        )
        if fitted is None:
            _report_clipping(len(cells), self.module.sizes.n_genes, settings)
            preprocessor = Preprocessor.fit(cells, settings, self._blueprint.genes, rng, device)
            preprocessor, projected = preprocessor.adapt(cells, rng, device)
        else:
            preprocessor, projected = fitted.preprocessor, fitted.preprocessor.transform(cells, device)
        self._check_enough(int(np.count_nonzero(~projected.is_empty)))
        report_empty(projected)
        landmarks = None if fitted is None else fitted.landmarks
        return preprocessor, Nodes.build(cells, preprocessor, projected, landmarks, rng, device)

    def _check_enough(self, n_cells: int) -> None:
        n_clusters = self._blueprint.n_clusters if self._blueprint.n_reference_categories is None else None
        if n_cells < (needed := max(_FEWEST_CELLS, n_clusters or 0)):
            raise ValueError(
                f"Training needs at least {needed} cells with counts, and one for each cluster, but has {n_cells}."
            )

    def _start_decoders(self, pool: Pool) -> None:
        for decoder, modality in ((self.module.decoder, pool.genes), (self.module.protein_decoder, pool.proteins)):
            if decoder is not None and modality is not None:
                decoder.start_at(torch.from_numpy(modality.means))

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        weights = deepcopy(self.module.state_dict())
        try:
            yield
        except BaseException:
            self.module.load_state_dict(weights)
            raise
        finally:
            self.module.zero_grad()
            self.module.eval()

    @contextmanager
    def _trainable(self) -> Iterator[None]:
        """For a query, free only the parameters that belong to single batches."""
        flags = {parameter: parameter.requires_grad for parameter in self.module.parameters()}
        if self._blueprint.n_reference_categories is not None:
            self.module.requires_grad_(False)
            for offsets in self.module.covariate_offsets():
                offsets.requires_grad_(True)
        try:
            yield
        finally:
            for parameter, flag in flags.items():
                parameter.requires_grad_(flag)

    def _checkpoint_name(self, data: GraphDataModule) -> str:
        """Name the checkpoint after the fit, so that no other fit resumes from it."""
        digest = hashlib.sha256(repr((data.schedule, data.seed, self._blueprint.n_clusters)).encode())
        weights = (value.numpy() for value in self.module.state_dict().values())
        for values in (data.nodes.points, data.nodes.covariates, data.pool.training, *weights):
            digest.update(np.ascontiguousarray(values))
        return f"{type(self).__name__}-{digest.hexdigest()[:16]}.ckpt"

    def _fit_clusters(
        self, preprocessor: Preprocessor, own: Embedded, pool: Pool, progress: Progress, rng: np.random.Generator
    ) -> Fitted:
        if progress.guidance is None:
            raise RuntimeError("The trainer ran no step. Check the options that were passed to it.")
        hierarchy = settle_head(self.module, own.latent, own.nodes.is_empty, progress.guidance.hierarchy, rng)
        typicality = Typicality.measure(own.cells, own.nodes, pool, preprocessor, rng)
        names = tuple(map(str, range(hierarchy.n_clusters)))
        return Fitted(preprocessor, own.nodes.landmarks, hierarchy, typicality, names)

    def _extend_history(self, progress: Progress) -> None:
        history = dict(self.history_ or {})
        start = max((frame.index[-1] + 1 for frame in history.values()), default=0)
        for name, values in progress.history.items():
            frame = pd.DataFrame({name: values.values()}, index=pd.Index(list(values), name="epoch") + start)
            history[name] = pd.concat([history[name], frame]) if name in history else frame
        self.history_ = history
        self.snapshots |= {int(start + epoch): latent for epoch, latent in progress.snapshots.items()}


def _shares(train: float | None, validation: float | None, needs_validation: bool) -> tuple[float, float]:
    if validation is None:
        validation = 1 - train if train is not None else _HELD_OUT * needs_validation
    if train is None:
        train = 1 - validation
    if not (0 < train <= 1 and 0 <= validation <= 1 + 1e-9 - train) or (needs_validation and not validation):
        raise ValueError(
            f"`train_size` ({train:g}) and `validation_size` ({validation:g}) must be shares that sum to at most 1, "
            "and validation or early stopping needs some cells held out."
        )
    return train, validation


def _split(is_empty: np.ndarray, shares: tuple[float, float], rng: np.random.Generator) -> list[np.ndarray]:
    """Give the training, validation and unused rows."""
    rows = rng.permutation(np.flatnonzero(~is_empty))
    n_validation = int(np.ceil(round(shares[1] * len(rows), 6)))
    n_training = min(round(shares[0] * len(rows)), len(rows) - n_validation)
    return [np.sort(part) for part in np.split(rows, [n_training, n_training + n_validation])]


def _training_bytes(cells: Observations, n_genes: int, settings: Settings) -> float:
    """Estimate the peak beyond the counts: graph and embedding, the counts that are kept, and one step."""
    n_cells = len(cells)
    per_cell = 8 * min(n_genes, cells.counts.n_entries / n_cells)
    n_visited = settings.pretrain_steps * settings.max_step_growth * settings.batch_size
    kept = 2 * min(per_cell * min(n_cells, n_visited), 8 * POOL_ENTRIES)
    kept += 2 * per_cell * n_cells * (settings.encoder_input == "genes")
    edges = 24 * n_cells * min(settings.max_degree, settings.n_neighbors**settings.n_steps)
    batch_size = min(settings.batch_size, n_cells)
    return 1300 * n_cells + edges + kept + batch_size * (100 * n_genes + 24 * batch_size)


def _report_clipping(n_cells: int, n_genes: int, settings: Settings) -> None:
    clipped = []
    if (rank := min(n_cells - 1, n_genes)) < settings.n_pcs:
        clipped.append(f"{rank} principal components instead of {settings.n_pcs}")
    if n_cells < settings.n_neighbors:
        clipped.append(f"{n_cells} neighbours instead of {settings.n_neighbors}")
    if clipped:
        notice(f"With {n_cells} cells and {n_genes} genes, the model uses {' and '.join(clipped)}.")
