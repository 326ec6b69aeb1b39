"""The progress bar, and checkpoints from which a fit resumes."""

import hashlib
import os
import time
from pathlib import Path

import numpy as np
from lightning import Callback, Trainer
from tqdm.auto import tqdm

from scvi_graph.train._datamodule import GraphDataModule
from scvi_graph.train._plan import GraphTrainingPlan


class EpochProgressBar(Callback):
    """One bar over both phases."""

    def on_train_start(self, trainer: Trainer, plan: GraphTrainingPlan) -> None:  # type: ignore[override]
        """Open the bar."""
        hidden = not trainer.is_global_zero
        self._bar = tqdm(desc="Pretraining", initial=trainer.current_epoch, total=trainer.max_epochs, disable=hidden)

    def on_train_epoch_end(self, trainer: Trainer, plan: GraphTrainingPlan) -> None:  # type: ignore[override]
        """Advance, and show the latest loss."""
        if plan.state.clusters is not None:
            self._bar.set_description("Self-training", refresh=False)
        if losses := plan.state.history.get("train_loss"):
            self._bar.set_postfix(loss=losses[max(losses)], refresh=False)
        self._bar.update()

    def on_train_end(self, trainer: Trainer, plan: GraphTrainingPlan) -> None:  # type: ignore[override]
        """Close the bar, full even if the fit needed fewer epochs."""
        self._bar.total = self._bar.n
        self._bar.close()
        del self._bar

    def on_exception(self, trainer: Trainer, plan: GraphTrainingPlan, exception: BaseException) -> None:  # type: ignore[override]
        """Close the bar where it stands."""
        if hasattr(self, "_bar"):
            self._bar.close()


class Resumable(Callback):
    """Writes the whole state of a fit to one file at the start of an epoch, at most every `interval` seconds."""

    def __init__(self, folder: str | Path, plan: GraphTrainingPlan, data: GraphDataModule, interval: float):
        # The file is named after the fit, so that no other fit resumes from it.
        graph, module = data.graph, plan.module
        choices = data.schedule, data.seed, plan.settings, plan.n_clusters, module.settings
        digest = hashlib.sha256(repr(choices).encode())
        weights = (value.numpy() for value in module.state_dict().values())
        for values in (graph.points, graph.weights.data, graph.covariates, data.training_set.training, *weights):
            digest.update(np.ascontiguousarray(values))
        self.path, self.interval = Path(folder) / f"{digest.hexdigest()[:16]}.ckpt", interval
        self._written = time.monotonic()

    def on_train_epoch_start(self, trainer: Trainer, plan: GraphTrainingPlan) -> None:  # type: ignore[override]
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
