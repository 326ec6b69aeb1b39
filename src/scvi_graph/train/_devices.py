"""Which devices train, and how their processes start."""

import multiprocessing
import os
import re
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy

from scvi_graph.settings import is_count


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
        if isinstance(devices, str) and devices == "auto":
            devices = int(os.environ["LOCAL_WORLD_SIZE"]) if TorchElasticEnvironment.detect() else 1
        else:
            devices = _checked(devices, n_gpus if accelerator == "cuda" else None)
        if num_nodes is None:
            is_launched = TorchElasticEnvironment.detect()
            num_nodes = int(os.environ["WORLD_SIZE"]) // int(os.environ["LOCAL_WORLD_SIZE"]) if is_launched else 1
        return cls(accelerator, devices, num_nodes, strategy)

    @classmethod
    def single(cls, accelerator: str, device: int | str | None) -> torch.device:
        """Give the device that `load` names: "auto", or a GPU's number."""
        return cls.resolve(accelerator, "auto" if device in (None, "auto") else f"{device},", 1, "auto").preparing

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
        strategy: Any = self.strategy
        if (start_method := self.start_method) is not None:
            # The cluster head gets no gradient in pretraining.
            strategy = DDPStrategy(start_method=start_method, find_unused_parameters=True)
        return {
            "accelerator": self.accelerator,
            "devices": self.devices,
            "num_nodes": self.num_nodes,
            "strategy": strategy,
        }

    @property
    def start_method(self) -> Literal["popen", "spawn", "fork"] | None:
        """How the ranks start; `None` for one process, or for a strategy of the user's own."""
        if self.n_ranks == 1 or not (isinstance(self.strategy, str) and self.strategy.startswith(("auto", "ddp"))):
            return None
        if self.strategy != "auto":
            is_forked = "fork" in self.strategy or "notebook" in self.strategy
            return "fork" if is_forked else "spawn" if "spawn" in self.strategy else "popen"
        if self.num_nodes > 1 or TorchElasticEnvironment.detect() or (SLURMEnvironment.detect() and _has_slurm_tasks()):
            return "popen"
        # Forked ranks share the counts, and the user's script or notebook runs only once.
        can_fork = "fork" in multiprocessing.get_all_start_methods() and not torch.cuda.is_initialized()
        return "fork" if can_fork else "spawn"


def _checked(given: Any, n_gpus: int | None) -> int | list[int]:
    """Read a number of devices, -1 for all, or their numbers. `n_gpus` is `None` for processes on the CPU."""
    devices = given
    if isinstance(given, str) and re.fullmatch(r"-?\d+|[\d, ]+", given):
        devices = [int(part) for part in given.replace(",", " ").split()] if "," in given else int(given)
    if is_count(devices, -1) and devices:
        count = (n_gpus or 1) if devices == -1 else int(devices)
        if n_gpus is None or count <= n_gpus:
            return count
    elif isinstance(devices, list | tuple) and devices and all(is_count(number, 0) for number in devices):
        if n_gpus is None:
            return len(devices)
        if max(devices) < n_gpus:
            return list(map(int, devices))
    available = "" if n_gpus is None else f" There are {n_gpus} GPUs."
    raise ValueError(
        f'`devices` must be "auto", how many to use, or a list of their numbers, not {given!r}.{available}'
    )


def _has_slurm_tasks() -> bool:
    return int(os.environ["SLURM_NTASKS"]) > 1
