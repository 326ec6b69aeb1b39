"""Which cells each rank trains on at each step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from lightning import LightningDataModule, Trainer

from scvi_graph.graph import GraphData
from scvi_graph.module import Minibatch
from scvi_graph.train._sampler import GraphSampler
from scvi_graph.train._schedule import Schedule
from scvi_graph.train._training_set import TrainingSet
from scvi_graph.utils.arrays import group_rows
from scvi_graph.utils.parallel import slices

# The contrastive loss needs rivals from a cell's own batch, however many batches there are.
_RUN_OF_ONE_BATCH = 32
_DEVICE_MEMORY_SHARE = 0.6


@dataclass(frozen=True)
class Loader:
    """An epoch's minibatches, of a length that Lightning can ask for."""

    minibatches: Callable[[], Iterator[Minibatch]]
    length: int

    def __iter__(self) -> Iterator[Minibatch]:
        return self.minibatches()

    def __len__(self) -> int:
        return self.length


class GraphDataModule(LightningDataModule):
    """Deals cells from an endless shuffle that all ranks share. Each step's draws follow from its number alone."""

    trainer: Trainer

    def __init__(self, graph: GraphData, training_set: TrainingSet, schedule: Schedule, seed: int):
        super().__init__()
        self.graph, self.training_set, self.schedule, self.seed = graph, training_set, schedule, seed
        self._shuffles: dict[tuple[bool, int], np.ndarray] = {}

    def setup(self, stage: str) -> None:
        """Put the data on this rank's device if it fits there."""
        device = self.trainer.strategy.root_device
        if device.type != "cuda" or self._n_bytes() > _DEVICE_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]:
            device = torch.device("cpu")
        n_layers = len(self.trainer.lightning_module.module.encoder.layers)  # type: ignore[union-attr, arg-type]
        self._sampler = GraphSampler(self.graph, self.training_set, self.schedule.settings, n_layers, device)

    def teardown(self, stage: str) -> None:
        """Free the device."""
        del self._sampler

    def train_dataloader(self) -> Loader:
        """Give the loader of both phases."""
        return Loader(self._training_minibatches, self.schedule.epoch_steps)

    def val_dataloader(self) -> Loader:
        """Give the held-out cells, alike on every rank and at every epoch."""
        pieces = slices(len(self.training_set.validation), self.schedule.batch_size)

        def minibatches() -> Iterator[Minibatch]:
            self._sampler.seed(self.seed)
            return (self._sampler.minibatch(self.training_set.validation[piece], is_noisy=False) for piece in pieces)

        return Loader(minibatches, len(pieces))

    def positions(self, step: int, rank: int, n_ranks: int) -> np.ndarray:
        """Give the positions in the training set that a rank takes at a step."""
        is_finetuning = step >= self.schedule.pretrain_steps
        candidates = self.training_set.clustered if is_finetuning else self.training_set.training
        size = self.schedule.batch_size
        if size >= len(candidates):
            return candidates
        passes, places = np.divmod((step * n_ranks + rank) * size + np.arange(size), len(candidates))
        dealt = [self._shuffle(candidates, is_finetuning, number)[places[rows]] for number, rows in group_rows(passes)]
        return np.concatenate(dealt)

    def _training_minibatches(self) -> Iterator[Minibatch]:
        trainer, length = self.trainer, self.schedule.epoch_steps
        for step in range(trainer.current_epoch * length, (trainer.current_epoch + 1) * length):
            self._sampler.seed(hash((self.seed, step, trainer.global_rank)) % 2**32)
            yield self._sampler.minibatch(self.positions(step, trainer.global_rank, trainer.world_size))

    def _shuffle(self, candidates: np.ndarray, is_finetuning: bool, number: int) -> np.ndarray:
        if (is_finetuning, number) not in self._shuffles:
            rng = np.random.default_rng([self.seed, is_finetuning, number])
            order = rng.permutation(candidates)
            order = order[np.lexsort(self.graph.covariates[self.training_set.cells[order]].T)]
            runs = np.arange(len(order)) // _RUN_OF_ONE_BATCH
            order = order[np.argsort(rng.permutation(runs[-1] + 1)[runs], kind="stable")]
            self._shuffles = {(is_finetuning, number): order}
        return self._shuffles[is_finetuning, number]

    def _n_bytes(self) -> int:
        n_features = self.graph.features.size if isinstance(self.graph.features, np.ndarray) else 0
        return 8 * (self.graph.weights.nnz + self.training_set.counts.nnz) + 4 * n_features
