"""How long each phase lasts, and at what learning rate."""

import math
from dataclasses import dataclass
from typing import Self

from scvi_graph.settings import TrainingSettings

_MAX_EPOCH_STEPS = 50
_CELLS_AT_BASE_STEPS, _GROUPS_AT_BASE_STEPS = 150_000, 120
_WARM_UP = 0.15  # of a phase


@dataclass(frozen=True)
class Schedule:
    """An epoch is one pass over the cells, or 50 steps if that is shorter."""

    settings: TrainingSettings
    batch_size: int
    epoch_steps: int
    pretrain_epochs: int
    finetune_epochs: int

    @classmethod
    def plan(
        cls, settings: TrainingSettings, n_cells: int, n_groups: int, n_ranks: int, max_epochs: int | None
    ) -> Self:
        """Spend the settings' budget of steps, cutting both phases alike to stay within `max_epochs`."""
        batch_size = min(settings.batch_size, max(n_cells // n_ranks, 2))
        epoch_steps = min(math.ceil(n_cells / (batch_size * n_ranks)), _MAX_EPOCH_STEPS)
        # Ranks share the steps that a large set adds, down to those that any fit needs.
        need = max(n_cells / _CELLS_AT_BASE_STEPS, n_groups / _GROUPS_AT_BASE_STEPS)
        growth = max(1, min(math.sqrt(need), settings.max_step_growth) / n_ranks)
        pretrain, finetune = (
            math.ceil(steps * growth / epoch_steps) for steps in (settings.pretrain_steps, settings.finetune_steps)
        )
        if max_epochs is not None and max_epochs < pretrain + finetune:
            finetune = min(math.ceil(max_epochs * finetune / (pretrain + finetune)), max_epochs - 1)
            pretrain = max_epochs - finetune
        return cls(settings, batch_size, epoch_steps, pretrain, finetune)

    @property
    def n_epochs(self) -> int:
        """Epochs of both phases."""
        return self.pretrain_epochs + self.finetune_epochs

    @property
    def pretrain_steps(self) -> int:
        """The step at which self-training starts."""
        return self.pretrain_epochs * self.epoch_steps

    def learning_rate(self, step: int) -> float:
        """Give the rate at a step of the whole fit."""
        rate, length = self.settings.lr, self.pretrain_steps
        if step >= length:
            rate, step, length = self.settings.finetune_lr, step - length, self.finetune_epochs * self.epoch_steps
        if self.settings.lr_schedule == "constant":
            return rate
        done = min((step + 0.5) / max(length, 1), 1)
        return rate * min(done / _WARM_UP, (1 + math.cos(math.pi * max(done - _WARM_UP, 0) / (1 - _WARM_UP))) / 2)
