"""Pretraining and self-training, in one run of a Lightning trainer."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from scvi.train import TrainingPlan
from torch import Tensor

from scvi_graph.clustering import Partition
from scvi_graph.module import GraphModule, Minibatch
from scvi_graph.settings import ClusteringSettings
from scvi_graph.train._datamodule import GraphDataModule
from scvi_graph.train._inference import embed
from scvi_graph.train._self_training import ClusterTargets, place_head
from scvi_graph.utils.serialization import from_plain, to_plain


@dataclass
class TrainingState:
    """What a fit has made besides weights. It travels in checkpoints, and back from other processes."""

    history: dict[str, dict[int, float]] = field(default_factory=dict)
    snapshots: dict[int, np.ndarray] = field(default_factory=dict)
    clusters: ClusterTargets | None = None


class GraphTrainingPlan(TrainingPlan):
    """Pretrains, has the clustered cells partitioned given their embedding, and self-trains."""

    module: GraphModule

    def __init__(self, module: GraphModule, settings: ClusteringSettings, partition: Callable[[np.ndarray], Partition]):
        super().__init__(module)
        self.settings, self.partition = settings, partition
        self.state = TrainingState()
        self.snapshot_every: int | None = None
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
        return to_plain(self.state)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Take the progress from a state dict."""
        self.state = from_plain(state, TrainingState)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Give one Adam for both phases. Its rate is set at every step."""
        parameters = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        # Lightning cannot clip the scaled gradients of a fused optimizer.
        is_fused = "mixed" not in self.trainer.precision
        settings = self.data.schedule.settings
        return torch.optim.Adam(parameters, eps=settings.eps, weight_decay=settings.weight_decay, fused=is_fused)

    def on_train_epoch_start(self) -> None:
        """Leave the evaluation mode in which a module rests."""
        self.module.train()

    def on_train_batch_start(self, batch: Minibatch, batch_idx: int) -> None:
        """Set the learning rate, and refresh the target when it is due."""
        schedule, settings = self.data.schedule, self.settings
        step = self.current_epoch * schedule.epoch_steps + batch_idx
        self.trainer.optimizers[0].param_groups[0]["lr"] = schedule.learning_rate(step)
        clusters, finetuned = self.state.clusters, step - schedule.pretrain_steps
        if clusters is not None and settings.target == "sharpened" and finetuned % settings.target_interval == 0:
            tolerance = settings.label_tolerance if finetuned else 0
            self._agree(lambda latent: clusters.refreshed(self.module, latent, tolerance))

    def training_step(self, batch: Minibatch, batch_idx: int) -> Tensor:
        """Give the loss."""
        if self.state.clusters is not None:
            batch["targets"] = self._targets_of(batch["positions"], self.state.clusters)
        return self._step(batch, "train")

    def validation_step(self, batch: Minibatch, batch_idx: int) -> Tensor:
        """Give pretraining's loss on held-out cells, which can be compared across both phases."""
        return self._step(batch, "validation")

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
            self.state.snapshots[self.current_epoch] = embed(self.module, self.data.graph)

    def on_train_end(self) -> None:
        """Give clusters to a fit that was stopped early too, and leave all ranks with the same statistics."""
        if self.state.clusters is None:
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
                self.state.history.setdefault(name, {})[self.current_epoch] = mean
            if self.is_watched:
                self.log_dict(dict(zip(names, means, strict=True)), sync_dist=self.trainer.world_size > 1)

    def _divergence(self) -> FloatingPointError:
        phase = "pretraining" if self.state.clusters is None else "self-training"
        return FloatingPointError(
            f"The loss turned NaN or infinite in {phase}, at epoch {self.current_epoch}. The model keeps its "
            'earlier weights. Try a lower learning rate, such as plan_kwargs={"lr": 1e-3}.'
        )

    def _start_clusters(self) -> None:
        self.module.pretrained_encoder.load_state_dict(self.module.encoder.state_dict())
        clusters = self._agree(lambda latent: ClusterTargets.start(latent, self.partition(latent)))
        place_head(self.module, clusters.centres, clusters.leaf_clusters)

    def _agree(self, decide: Callable[[np.ndarray], ClusterTargets]) -> ClusterTargets:
        """Let rank 0 decide from the clustered cells' embedding, and tell the others."""
        clusters, training_set = None, self.data.training_set
        if self.trainer.is_global_zero:
            latent = embed(self.module, self.data.graph, cells=training_set.cells[training_set.clustered])
            clusters = decide(latent) if np.isfinite(latent).all() else None
        clusters = self.trainer.strategy.broadcast(clusters)
        if clusters is None:
            raise self._divergence()
        self.state.clusters, self._targets = clusters, None
        self.trainer.should_stop |= clusters.is_settled
        return clusters

    def _targets_of(self, positions: Tensor, clusters: ClusterTargets) -> Tensor:
        if self._targets is None:
            parts = self.data.training_set.clustered, clusters.labels if clusters.targets is None else clusters.targets
            self._targets = torch.from_numpy(parts[0]).to(self.device), torch.from_numpy(parts[1]).to(self.device)
        found = self._targets[1][torch.searchsorted(self._targets[0], positions)]
        return (
            found
            if found.ndim > 1
            else (found[:, None] == torch.arange(self.module.head.n_clusters, device=self.device)).float()
        )


class QueryTrainingPlan(GraphTrainingPlan):
    """Trains only the offsets of a query's categories: those after each covariate's first `n_frozen`."""

    def __init__(self, module: GraphModule, n_frozen: tuple[int, ...]):
        super().__init__(module.requires_grad_(False), ClusteringSettings(), None)  # type: ignore[arg-type]
        self.n_frozen = n_frozen
        for offsets in module.covariate_offsets():
            offsets.requires_grad_(True)

    def on_train_epoch_start(self) -> None:
        """Keep the reference's running statistics."""
        self.module.eval()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Hold the reference's offsets still. Weight decay is applied here, as Adam's own would move them too."""
        optimizer.param_groups[0]["weight_decay"] = 0.0
        for offsets in self.module.covariate_offsets():
            for table, n_frozen in zip(offsets.tables, self.n_frozen, strict=True):
                if (gradient := table.weight.grad) is not None:
                    gradient.add_(table.weight.detach(), alpha=self.data.schedule.settings.weight_decay)[:n_frozen] = 0

    def _start_clusters(self) -> None:
        """Keep the reference's clusters."""
