"""The progress bar."""

from lightning import Callback, Trainer
from tqdm.auto import tqdm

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
