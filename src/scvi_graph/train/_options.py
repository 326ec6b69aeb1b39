"""The arguments of `train` that are no settings: how long, where, and on which cells a fit runs."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback, Trainer
from scvi.train import SaveCheckpoint

from scvi_graph.settings import is_count
from scvi_graph.train._devices import Devices

_HELD_OUT = 0.1


@dataclass(frozen=True)
class TrainingOptions:
    """How a fit runs. `GraphModel.train` describes each option."""

    devices: Devices
    #: From `trainer_arguments`.
    trainer: dict[str, Any]
    #: From `split_shares`.
    shares: tuple[float, float] = (1.0, 0.0)
    max_epochs: int | None = None
    snapshot_every: int | None = None
    checkpoint_dir: str | Path | None = None
    checkpoint_interval: float = 60.0

    def __post_init__(self) -> None:
        for name, value in (("max_epochs", self.max_epochs), ("snapshot_every", self.snapshot_every)):
            if value is not None and not is_count(value):
                raise ValueError(f"`{name}` must be a whole number of at least 1, or None, not {value!r}.")

    def split(self, is_excluded: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Give the training, validation and unused rows."""
        rows = rng.permutation(np.flatnonzero(~is_excluded))
        n_validation = int(np.ceil(round(self.shares[1] * len(rows), 6)))
        n_training = min(round(self.shares[0] * len(rows)), len(rows) - n_validation)
        return [np.sort(part) for part in np.split(rows, [n_training, n_training + n_validation])]


def trainer_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """Check a user's arguments for `lightning.Trainer`, and give them with `callbacks` as a list of its own."""
    if unknown := given.keys() - inspect.signature(Trainer.__init__).parameters.keys():
        raise ValueError(f"Neither `train` nor `lightning.Trainer` takes {sorted(unknown)}. Settings go to the model.")
    callbacks = given.get("callbacks") or []
    callbacks = [callbacks] if isinstance(callbacks, Callback) else list(callbacks)
    if any(isinstance(callback, SaveCheckpoint) for callback in callbacks):
        raise ValueError(
            "`SaveCheckpoint` would save a model that has no clusters yet. Pass `checkpoint_dir=` instead."
        )
    return given | {"callbacks": callbacks}


def split_shares(train: float | None, validation: float | None, needs_validation: bool) -> tuple[float, float]:
    """Give the shares of the cells to train on and to hold out."""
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
