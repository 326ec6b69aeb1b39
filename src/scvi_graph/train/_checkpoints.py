"""Checkpoints from which a fit resumes, also on another machine."""

import hashlib
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback, LightningModule, Trainer

from scvi_graph.preprocessing import Cells
from scvi_graph.utils.serialization import from_plain, read_plain, to_plain

_CELLS_HASHED = 1000


class Checkpoint(Callback):
    """Writes the whole state of a fit to one file at the start of an epoch, at most every `interval` seconds.

    The file is named after the cells and the `choices`, so that no other fit resumes from it. Nothing computed enters
    the name, as another machine would compute other last bits. What the weights rest on is kept in the file instead.
    """

    def __init__(self, folder: str | Path, interval: float, cells: Cells, choices: Any):
        head = cells.counts.take(np.arange(min(len(cells), _CELLS_HASHED)))
        arrays = [head.data, head.indices.astype(np.int64), cells.counts.totals, cells.columns, cells.covariates]
        arrays += [cells.continuous] + ([] if cells.proteins is None else [cells.proteins.data])
        digest = hashlib.sha256()
        for part in (*choices, *arrays):
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
        self.path, self.interval = Path(folder) / f"{digest.hexdigest()[:16]}.ckpt", interval
        self.resumes = self.path.exists()
        #: What was fitted before the networks, as plain values.
        self._prepared = read_plain(self.path)["prepared"] if self.resumes else None
        self._written = time.monotonic()

    def recall[Prepared](self, kind: type[Prepared]) -> Prepared | None:
        """Give what the interrupted fit had prepared, if there was one."""
        return from_plain(self._prepared, kind)

    def remember(self, prepared: Any) -> None:
        """Write this into the file from now on."""
        self._prepared = to_plain(prepared)

    def on_save_checkpoint(self, trainer: Trainer, plan: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Add what was prepared."""
        checkpoint["prepared"] = self._prepared

    def on_train_epoch_start(self, trainer: Trainer, plan: LightningModule) -> None:
        """Write, if rank 0 finds it due."""
        if trainer.current_epoch and trainer.strategy.broadcast(time.monotonic() - self._written >= self.interval):
            # Lightning does this only after the hook, and would resume as if this epoch's steps were done.
            trainer.fit_loop.epoch_loop.batch_progress.reset_on_run()
            partial = self.path.with_suffix(".partial")
            try:
                trainer.save_checkpoint(partial, weights_only=False)
                if trainer.is_global_zero:
                    os.replace(partial, self.path)
            finally:
                if trainer.is_global_zero:
                    partial.unlink(missing_ok=True)
            self._written = time.monotonic()
