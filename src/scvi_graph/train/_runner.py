"""Run a plan under Lightning, quietly and without leaving files."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint as ModelSaver
from lightning.pytorch.callbacks import LambdaCallback, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException
from threadpoolctl import threadpool_limits
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from scvi_graph.train._checkpoints import Checkpoint
from scvi_graph.train._datamodule import GraphDataModule
from scvi_graph.train._launchers import lacks_launcher
from scvi_graph.train._options import TrainingOptions
from scvi_graph.train._plan import GraphTrainingPlan
from scvi_graph.train._progress import EpochProgressBar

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
_TERMINATED = 128 + signal.SIGTERM
_RENDEZVOUS = "MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "OMP_NUM_THREADS"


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
            _ignore_unactionable()
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _ignore_unactionable(*_: Any, **__: Any) -> None:
    for message in _UNACTIONABLE:
        warnings.filterwarnings("ignore", message)


def run(
    plan: GraphTrainingPlan, data: GraphDataModule, options: TrainingOptions, checkpoint: Checkpoint | None
) -> Trainer:
    """Fit the plan, from its checkpoint if there is one."""
    devices, given = options.devices, options.trainer
    callbacks: list[Callback] = [*given["callbacks"], LambdaCallback(on_exception=_fail_on_sigterm)]
    plan.snapshot_every = options.snapshot_every
    plan.is_watched = bool(given["callbacks"] or given.get("logger") or given.get("enable_checkpointing"))
    defaults: dict[str, Any] = {
        "logger": False,
        "enable_checkpointing": any(isinstance(callback, ModelSaver) for callback in callbacks),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "limit_val_batches": 1.0 if len(data.training_set.validation) else 0,
        "gradient_clip_val": data.schedule.settings.gradient_clip or None,
    }
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if given.get("enable_progress_bar", True) and not has_bar:
        callbacks.append(EpochProgressBar())
    if checkpoint is not None:
        callbacks.append(checkpoint)
    if devices.start_method == "spawn":  # New interpreters do not inherit the filters.
        callbacks.append(LambdaCallback(setup=_ignore_unactionable))
    fixed: dict[str, Any] = {"callbacks": callbacks, "enable_progress_bar": has_bar, "use_distributed_sampler": False}
    is_self_contained = devices.n_ranks == 1 or devices.start_method in ("fork", "spawn")
    if devices.launch:
        defaults["plugins"] = [devices.launch.environment]
    elif is_self_contained or lacks_launcher():
        # Otherwise a job scheduler's variables make Lightning wait for ranks that nobody starts.
        defaults["plugins"] = [LightningEnvironment()]
    resumed = checkpoint.path if checkpoint is not None and checkpoint.resumes else None
    trainer = Trainer(max_epochs=data.schedule.n_epochs, **devices.trainer_arguments(), **(defaults | given | fixed))
    environment = _same_environment() if is_self_contained else nullcontext()
    with _plain_errors(trainer), environment, _one_thread(devices.start_method == "fork"):
        trainer.fit(plan, datamodule=data, ckpt_path=resumed, weights_only=True)
    if trainer.received_sigterm:  # It came after Lightning's last look.
        raise SystemExit(_TERMINATED)
    if checkpoint is not None and trainer.is_global_zero:
        checkpoint.path.unlink(missing_ok=True)
    plan.module.eval().zero_grad()
    return trainer


def _fail_on_sigterm(trainer: Trainer, plan: GraphTrainingPlan, exception: BaseException) -> None:
    """Lightning answers SIGTERM by exiting with status 0, which a scheduler or a script takes for success."""
    if isinstance(exception, SIGTERMException):
        exception.code = _TERMINATED


@contextmanager
def _same_environment() -> Iterator[None]:
    """Undo the changes to the variables by which ranks meet, which would mislead the next fit."""
    before = {name: os.environ.get(name) for name in _RENDEZVOUS}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _one_thread(is_forked: bool) -> Iterator[None]:
    """Give forked ranks one thread each: OpenMP's threads do not survive a fork, and waiting for them hangs."""
    if not is_forked:
        yield
        return
    n_threads = torch.get_num_threads()
    try:
        os.environ["OMP_NUM_THREADS"] = "1"  # Without it, Lightning raises the number again.
        with threadpool_limits(1):
            torch.set_num_threads(1)
            yield
    finally:
        torch.set_num_threads(n_threads)


@contextmanager
def _plain_errors(trainer: Trainer) -> Iterator[None]:
    """Raise what happened, not Lightning's exit after Ctrl-C or another process's wrapper."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as exit_:
        if not isinstance(exit_.__context__, KeyboardInterrupt):
            raise
        # A signal to this process alone would leave the ranks that it started running.
        for process in getattr(trainer.strategy.launcher, "procs", ()):
            process.kill()
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
        raise KeyboardInterrupt from None
    except ProcessExitedException as error:
        if error.exit_code in (_TERMINATED, -signal.SIGTERM):
            raise SystemExit(_TERMINATED) from None
        raise
    except ProcessRaisedException as error:
        kind, _, message = str(error).strip().splitlines()[-1].partition(": ")
        if kind in ("FloatingPointError", "ValueError"):
            raise (FloatingPointError if kind == "FloatingPointError" else ValueError)(message) from error
        raise
