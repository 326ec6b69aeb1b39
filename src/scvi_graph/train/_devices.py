"""Which devices train, and how their processes start."""

import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import torch
from lightning.pytorch.strategies import DDPStrategy

from scvi_graph.settings import is_count
from scvi_graph.train._launchers import Launch, lacks_launcher
from scvi_graph.utils.arrays import notice


@dataclass(frozen=True)
class Devices:
    """Lightning's device arguments, resolved without starting CUDA, after which no process can fork."""

    accelerator: str
    devices: int | list[int]
    num_nodes: int
    strategy: Any
    #: What torchrun or srun has started, if this fit runs on those processes.
    launch: Launch | None = None

    @classmethod
    def resolve(cls, accelerator: str, devices: Any, num_nodes: int | None, strategy: Any) -> Self:
        """Check the user's choice. "auto" is one GPU if there is any, or what a launcher such as torchrun gives."""
        if accelerator not in ("auto", "cpu", "gpu", "cuda"):
            raise ValueError(f'`accelerator` must be "auto", "cpu", "gpu" or "cuda", not {accelerator!r}.')
        n_gpus = None if accelerator == "cpu" else torch.cuda.device_count() or None
        if accelerator in ("gpu", "cuda") and not n_gpus:
            raise ValueError('No CUDA device was found. Pass `accelerator="cpu"`.')
        launch = Launch.detect()
        if isinstance(devices, str) and devices == "auto":
            devices = launch.n_devices(n_gpus) if launch else 1
        devices = _checked(devices, n_gpus)
        per_node = devices if isinstance(devices, int) else len(devices)
        if num_nodes is None:
            num_nodes = launch.n_nodes if launch and launch.per_node == per_node else 1
        if per_node * num_nodes == 1:
            launch = None
        elif launch:
            launch.check(per_node, num_nodes)
        elif num_nodes > 1 and lacks_launcher():
            raise ValueError("Nothing would start the processes on the other nodes. Run the script with `srun`.")
        chosen = cls("cuda" if n_gpus else "cpu", devices, num_nodes, strategy, launch)
        if not n_gpus or (fault := chosen._gpu_fault()) is None:
            return chosen
        problem = f"This build of torch cannot use the GPU ({fault})."
        if accelerator != "auto":
            raise ValueError(f'{problem} Install one that suits it and its driver, or pass `accelerator="cpu"`.')
        notice(f"{problem} The CPU is used instead.")
        return replace(chosen, accelerator="cpu", devices=per_node)

    @classmethod
    def single(cls, accelerator: str, device: int | str | None) -> torch.device:
        """Give the device that `load` names: "auto", or a GPU's number."""
        return cls.resolve(accelerator, 1 if device in (None, "auto") else f"{device},", 1, "auto").preparing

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
        if self.launch or self.num_nodes > 1 or not re.search("auto|fork|notebook|spawn", self.strategy):
            return "popen"
        # Forked ranks share the counts, and the user's script or notebook runs only once. Only Linux forks safely.
        can_fork = sys.platform == "linux" and not torch.cuda.is_initialized()
        return "fork" if can_fork and "spawn" not in self.strategy else "spawn"

    def _gpu_fault(self) -> str | None:
        """Try a GPU: torch also counts those for which its kernels or the driver are too old or too new."""
        numbers = range(self.devices) if isinstance(self.devices, int) else self.devices
        number = numbers[self.launch.local_rank if self.launch else 0]
        if self.start_method != "fork":
            return _try_gpu(number)
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            return child.submit(_try_gpu, number).result()


def _try_gpu(number: int) -> str | None:
    try:
        torch.ones(1, device=f"cuda:{number}").add(1).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0]
    return None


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
