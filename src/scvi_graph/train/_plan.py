"""Pretraining and self-training, in one run of a Lightning trainer."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from scvi.train import TrainingPlan
from torch import Tensor

from scvi_graph.module import GraphModule, Minibatch
from scvi_graph.train._datamodule import GraphDataModule
from scvi_graph.train._inference import embed
from scvi_graph.train._self_training import Guidance, gather_evidence, place_head
from scvi_graph.utils.serialization import from_plain, to_plain


@dataclass
class Progress:
    """What a fit has made besides weights. It travels in checkpoints, and back from other processes."""

    history: dict[str, dict[int, float]] = field(default_factory=dict)
    snapshots: dict[int, np.ndarray] = field(default_factory=dict)
    guidance: Guidance | None = None


class GraphTrainingPlan(TrainingPlan):
    """Pretrains, partitions the cells, and self-trains.

    Parameters
    ----------
    module
        The networks.
    n_clusters
        The number of clusters, or `None` to choose it.
    snapshot_every
        Keep the embedding after every so many epochs.
    n_frozen_categories
        For a query: each covariate's categories that belong to the reference. Only the others' offsets are then
        trained, and the clusters stay as they are.
    eps, weight_decay
        Of Adam.
    """

    module: GraphModule

    def __init__(
        self,
        module: GraphModule,
        n_clusters: int | None,
        snapshot_every: int | None = None,
        n_frozen_categories: tuple[int, ...] | None = None,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ):
        super().__init__(module, eps=eps, weight_decay=weight_decay if n_frozen_categories is None else 0.0)
        self.n_clusters, self.snapshot_every, self.n_frozen_categories = n_clusters, snapshot_every, n_frozen_categories
        self.progress = Progress()
        #: Whether a logger or callback reads the losses. Lightning's logging costs as much as a step.
        self.is_watched = True
        self._losses: defaultdict[str, list[Tensor]] = defaultdict(list)
        self._targets: tuple[Tensor, Tensor] | None = None

    @property
    def data(self) -> GraphDataModule:
        """The cells and the schedule."""
        return self.trainer.datamodule

    def get_extra_state(self) -> dict[str, Any]:
        """Put the progress in the state dict."""
        return to_plain(self.progress)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Take the progress from a state dict."""
        self.progress = from_plain(state, Progress)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Give one Adam for both phases. Its rate is set at every step."""
        parameters = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        # Lightning cannot clip the scaled gradients of a fused optimizer.
        is_fused = "mixed" not in self.trainer.precision
        return torch.optim.Adam(parameters, eps=self.eps, weight_decay=self.weight_decay, fused=is_fused)

    def on_train_epoch_start(self) -> None:
        """Keep the reference's running statistics while a query trains."""
        self.module.train(self.n_frozen_categories is None)

    def on_train_batch_start(self, batch: Minibatch, batch_idx: int) -> None:
        """Set the learning rate, and refresh the target when it is due."""
        schedule, settings = self.data.schedule, self.module.settings
        step = self.current_epoch * schedule.epoch_steps + batch_idx
        self.trainer.optimizers[0].param_groups[0]["lr"] = schedule.learning_rate(step)
        guidance, finetuned = self.progress.guidance, step - schedule.pretrain_steps
        if guidance is not None and settings.target == "sharpened" and finetuned % settings.target_interval == 0:
            self._agree(lambda latent: guidance.refreshed(self.module, latent, may_settle=finetuned > 0))

    def training_step(self, batch: Minibatch, batch_idx: int) -> Tensor:
        """Give the loss."""
        if self.progress.guidance is not None:
            batch["targets"] = self._targets_of(batch["positions"], self.progress.guidance)
        return self._step(batch, "train")

    def validation_step(self, batch: Minibatch, batch_idx: int) -> Tensor:
        """Give pretraining's loss on held-out cells, which can be compared across both phases."""
        return self._step(batch, "validation")

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Hold the reference's offsets still."""
        if self.n_frozen_categories is not None:
            for offsets in self.module.covariate_offsets():
                for table, n_frozen in zip(offsets.tables, self.n_frozen_categories, strict=True):
                    if (gradient := table.get_parameter("weight").grad) is not None:
                        gradient[:n_frozen] = 0

    def on_validation_epoch_end(self) -> None:
        """Log the validation losses."""
        self._record("validation")

    def on_train_epoch_end(self) -> None:
        """Log the losses, and partition the cells when pretraining ends."""
        self._record("train")
        n_done = self.current_epoch + 1
        if n_done == self.data.schedule.pretrain_epochs:
            self._start_clusters()
        if self.snapshot_every and self.trainer.is_global_zero and self.current_epoch % self.snapshot_every == 0:
            self.progress.snapshots[self.current_epoch] = embed(self.module, self.data.nodes)

    def on_train_end(self) -> None:
        """Give clusters to a fit that was stopped early too, and leave all ranks with the same statistics."""
        if self.progress.guidance is None:
            self._start_clusters()
        if self.trainer.world_size > 1:
            for buffer in self.module.buffers():
                torch.distributed.broadcast(buffer, src=0)

    def _step(self, batch: Minibatch, mode: str) -> Tensor:
        output = self.module(batch)[-1]
        self._losses[f"{mode}_loss"].append(output.loss.detach())
        for name, value in output.extra_metrics.items():
            self._losses[f"{name}_{mode}"].append(value)
        return output.loss

    def _record(self, mode: str) -> None:
        """Average an epoch's losses. Reading them only here spares every step a wait for the device."""
        names = [name for name in self._losses if mode in name]
        if not names:
            return
        means = torch.stack([torch.stack(self._losses.pop(name)).mean().float() for name in names])
        means = self.trainer.strategy.reduce(means, reduce_op="mean").tolist()
        if not np.isfinite(means).all():
            raise self._divergence()
        if not self.trainer.sanity_checking:
            for name, mean in zip(names, means, strict=True):
                self.progress.history.setdefault(name, {})[self.current_epoch] = mean
            if self.is_watched:
                self.log_dict(dict(zip(names, means, strict=True)), sync_dist=self.trainer.world_size > 1)

    def _divergence(self) -> FloatingPointError:
        phase = "pretraining" if self.progress.guidance is None else "self-training"
        return FloatingPointError(
            f"The loss turned NaN or infinite in {phase}, at epoch {self.current_epoch}. The model keeps its "
            'earlier weights. Try a lower learning rate, such as plan_kwargs={"lr": 1e-3}.'
        )

    def _start_clusters(self) -> None:
        if self.n_frozen_categories is not None:
            return
        data, module = self.data, self.module
        module.pretrained_encoder.load_state_dict(module.encoder.state_dict())

        def start(latent: np.ndarray) -> Guidance:
            evidence = gather_evidence(data.nodes, data.pool, data.pool.clustered)
            return Guidance.start(module, latent, evidence, self.n_clusters, np.random.default_rng(data.seed))

        guidance = self._agree(start)
        place_head(module, guidance.centres, guidance.hierarchy)

    def _agree(self, decide: Callable[[np.ndarray], Guidance]) -> Guidance:
        """Let rank 0 decide from the clustered cells' embedding, and tell the others."""
        guidance, pool = None, self.data.pool
        if self.trainer.is_global_zero:
            latent = embed(self.module, self.data.nodes)[pool.cells[pool.clustered]]
            guidance = decide(latent) if np.isfinite(latent).all() else None
        guidance = self.trainer.strategy.broadcast(guidance)
        if guidance is None:
            raise self._divergence()
        self.progress.guidance, self._targets = guidance, None
        self.trainer.should_stop |= guidance.is_settled
        return guidance

    def _targets_of(self, positions: Tensor, guidance: Guidance) -> Tensor:
        if self._targets is None:
            clustered, targets = map(torch.from_numpy, (self.data.pool.clustered, guidance.targets))
            self._targets = clustered.to(self.device), targets.to(self.device)
        return self._targets[1][torch.searchsorted(self._targets[0], positions)]
