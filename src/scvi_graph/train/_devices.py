"""Which devices train, and how their processes start."""

import multiprocessing
import os
from dataclasses import dataclass
from typing import Any, Self

import torch
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy


@dataclass(frozen=True)
class Devices:
    """Lightning's device arguments, resolved without starting CUDA, after which no process can fork."""

    accelerator: str
    devices: int | list[int]
    num_nodes: int
    strategy: Any

    @classmethod
    def resolve(cls, accelerator: str, devices: Any, num_nodes: int | None, strategy: Any) -> Self:
        """Check the user's choice. "auto" is one GPU if there is any, or what a launcher such as torchrun gives."""
        n_gpus = torch.cuda.device_count()
        accelerator = {"auto": "cuda" if n_gpus else "cpu", "gpu": "cuda"}.get(accelerator, accelerator)
        if accelerator not in ("cpu", "cuda"):
            raise ValueError(f'`accelerator` must be "auto", "cpu", "gpu" or "cuda", not {accelerator!r}.')
        if accelerator == "cuda" and not n_gpus:
            raise ValueError('No CUDA device was found. Pass `accelerator="cpu"`.')
        if isinstance(devices, str) and devices != "auto":
            devices = [int(part) for part in devices.split(",") if part] if "," in devices else int(devices)
        if devices == "auto":
            devices = int(os.environ["LOCAL_WORLD_SIZE"]) if TorchElasticEnvironment.detect() else 1
        elif devices == -1:
            devices = n_gpus if accelerator == "cuda" else 1
        elif not isinstance(devices, int):
            devices = list(devices)
        if (devices if isinstance(devices, int) else len(devices)) < 1:
            raise ValueError(f"`devices` must name at least one device, not {devices!r}.")
        if num_nodes is None:
            is_launched = TorchElasticEnvironment.detect()
            num_nodes = int(os.environ["WORLD_SIZE"]) // int(os.environ["LOCAL_WORLD_SIZE"]) if is_launched else 1
        return cls(accelerator, devices, num_nodes, strategy)

    @property
    def n_ranks(self) -> int:
        """Processes over all nodes."""
        return self.num_nodes * (self.devices if isinstance(self.devices, int) else len(self.devices))

    @property
    def preparing(self) -> torch.device:
        """Where components and neighbours are found. Ranks share the CPU's, so that they hold the same graph."""
        if self.accelerator == "cpu" or self.n_ranks > 1:
            return torch.device("cpu")
        return torch.device("cuda", 0 if isinstance(self.devices, int) else self.devices[0])

    def trainer_arguments(self) -> dict[str, Any]:
        """Give them as `lightning.Trainer` takes them."""
        strategy = self.strategy
        if self.n_ranks > 1 and (strategy == "auto" or (isinstance(strategy, str) and strategy.startswith("ddp"))):
            # The cluster head gets no gradient in pretraining.
            strategy = DDPStrategy(start_method=self._start_method(), find_unused_parameters=True)
        return {
            "accelerator": self.accelerator,
            "devices": self.devices,
            "num_nodes": self.num_nodes,
            "strategy": strategy,
        }

    def _start_method(self) -> Any:
        if self.strategy != "auto":
            named = {"spawn": "spawn", "fork": "fork", "notebook": "fork"}
            return next((method for word, method in named.items() if word in self.strategy), "popen")
        if self.num_nodes > 1 or TorchElasticEnvironment.detect() or (SLURMEnvironment.detect() and _has_slurm_tasks()):
            return "popen"
        # Forked ranks share the counts, and the user's script or notebook runs only once.
        can_fork = "fork" in multiprocessing.get_all_start_methods() and not torch.cuda.is_initialized()
        return "fork" if can_fork else "spawn"


def _has_slurm_tasks() -> bool:
    return int(os.environ["SLURM_NTASKS"]) > 1
