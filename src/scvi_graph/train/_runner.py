"""Run a plan under Lightning, quietly and without leaving files."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from threadpoolctl import threadpool_limits
from torch.multiprocessing import ProcessRaisedException

from scvi_graph.train._callbacks import EpochProgressBar, Resumable
from scvi_graph.train._datamodule import GraphDataModule
from scvi_graph.train._devices import Devices
from scvi_graph.train._plan import GraphTrainingPlan

_UNACTIONABLE = (
    ".*LeafSpec",
    ".*Sparse CSR tensor support is in beta",
    ".*Sparse invariant checks",
    ".*GPU available but not used",
    ".*no `validation_step`|.*have no `val_dataloader`",
    ".*module\\(s\\) in eval mode",
    ".*smaller than the logging interval",
    ".*`srun` command is available",
    ".*find_unused_parameters=True",
)


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the libraries' banners, and those of their warnings that a user cannot act on."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    loggers += [logging.getLogger(f"{logger.name}.utilities.rank_zero") for logger in loggers]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            for message in _UNACTIONABLE:
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def run(
    plan: GraphTrainingPlan,
    data: GraphDataModule,
    devices: Devices,
    checkpoint: Resumable | None,
    options: dict[str, Any],
) -> Trainer:
    """Fit the plan, from the checkpoint if it exists. `options` go to `lightning.Trainer`."""
    given = options.get("callbacks") or []
    callbacks: list[Callback] = [given] if isinstance(given, Callback) else list(given)
    plan.is_watched = bool(callbacks or options.get("logger") or options.get("enable_checkpointing"))
    defaults = {
        "logger": False,
        "enable_checkpointing": any(hasattr(callback, "best_model_path") for callback in callbacks),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "limit_val_batches": 1.0 if len(data.pool.validation) else 0,
        "gradient_clip_val": data.schedule.settings.gradient_clip or None,
    }
    if options.get("enable_progress_bar", True):
        callbacks.append(EpochProgressBar())
    if checkpoint is not None:
        callbacks.append(checkpoint)
    fixed = {"callbacks": callbacks, "enable_progress_bar": False, "use_distributed_sampler": False}
    arguments = devices.trainer_arguments()
    is_forked = getattr(arguments["strategy"], "_start_method", None) == "fork"
    if is_forked or devices.n_ranks == 1:
        # Otherwise a job scheduler's variables make Lightning wait for ranks that nobody starts.
        defaults["plugins"] = [LightningEnvironment()]
    trainer = Trainer(max_epochs=data.schedule.n_epochs, **arguments, **(defaults | options | fixed))
    resumed: Path | None = checkpoint.path if checkpoint is not None and checkpoint.path.exists() else None
    with _plain_errors(), _one_thread(is_forked):
        trainer.fit(plan, datamodule=data, ckpt_path=resumed, weights_only=True)
    return trainer


@contextmanager
def _one_thread(is_forked: bool) -> Iterator[None]:
    """Give forked ranks one thread each: OpenMP's threads do not survive a fork, and waiting for them hangs."""
    if not is_forked:
        yield
        return
    n_threads = torch.get_num_threads()
    try:
        # The variable keeps Lightning from raising the number again, and its rendezvous variables are undone too.
        with threadpool_limits(1), patch.dict(os.environ, OMP_NUM_THREADS="1"):
            torch.set_num_threads(1)
            yield
    finally:
        torch.set_num_threads(n_threads)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Raise what happened, not Lightning's exit after Ctrl-C or another process's wrapper."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as exit_:
        if not isinstance(exit_.__context__, KeyboardInterrupt):
            raise
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
        raise KeyboardInterrupt from None
    except ProcessRaisedException as error:
        kind, _, message = str(error).strip().splitlines()[-1].partition(": ")
        if kind in ("FloatingPointError", "ValueError"):
            raise (FloatingPointError if kind == "FloatingPointError" else ValueError)(message) from error
        raise
