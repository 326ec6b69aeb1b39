"""The processes that torchrun or SLURM's srun has started."""

import os
import re
import signal
from dataclasses import dataclass
from typing import Self

from lightning.pytorch.plugins.environments import ClusterEnvironment, SLURMEnvironment, TorchElasticEnvironment


@dataclass(frozen=True)
class Launch:
    """Processes that all run the same script."""

    #: On each node; 0 if the nodes have different numbers.
    per_node: int
    n_nodes: int
    local_rank: int
    environment: ClusterEnvironment

    @classmethod
    def detect(cls) -> Self | None:
        """Read the launcher's variables. A batch script has those of its job, but only srun sets those of a step."""
        found = os.environ
        if TorchElasticEnvironment.detect():
            per_node = int(found["LOCAL_WORLD_SIZE"])
            return cls(
                per_node, int(found["WORLD_SIZE"]) // per_node, int(found["LOCAL_RANK"]), TorchElasticEnvironment()
            )
        if int(found.get("SLURM_STEP_NUM_TASKS", 1)) == 1 or SLURMEnvironment.job_name() in ("bash", "interactive"):
            return None
        even = re.fullmatch(r"(\d+)(?:\(x(\d+)\))?", found["SLURM_STEP_TASKS_PER_NODE"])
        per_node, n_nodes = map(int, even.groups("1")) if even else (0, 1)
        return cls(per_node, n_nodes, int(found["SLURM_LOCALID"]), _JobStep())

    def n_devices(self, n_gpus: int | None) -> int:
        """Give one device to each process of a node, or raise a `ValueError` if that cannot be."""
        if not self.per_node:
            raise ValueError("The nodes have different numbers of tasks. Ask SLURM for `--ntasks-per-node`.")
        if n_gpus and n_gpus < self.per_node:
            raise ValueError(
                f"Each node runs {self.per_node} processes, but this one sees {n_gpus} GPUs. Start one process for "
                "each GPU, and let it see all of its node: under SLURM, `--gpus-per-node` and not `--gpus-per-task`."
            )
        return self.per_node

    def check(self, per_node: int, n_nodes: int) -> None:
        """Refuse a layout whose ranks would wait for ever."""
        if (per_node, n_nodes) != (self.n_devices(None), self.n_nodes):
            raise ValueError(
                f"The launcher started {self.per_node} processes on each of {self.n_nodes} nodes, not {per_node} on "
                f"each of {n_nodes}. Leave out `devices` and `num_nodes`."
            )


def lacks_launcher() -> bool:
    """Tell whether a SLURM job runs this script once, and sets up no meeting with other nodes by hand."""
    return "SLURM_JOB_ID" in os.environ and "NODE_RANK" not in os.environ


class _JobStep(SLURMEnvironment):
    """Lightning reads the job's variables, though a step may have fewer tasks and nodes, and refuses `--ntasks`."""

    def __init__(self) -> None:
        # With requeueing, Lightning would ignore SIGTERM and write a checkpoint of its own.
        self.auto_requeue, self.requeue_signal = False, signal.SIGUSR1

    @property
    def main_address(self) -> str:
        return os.environ.get("MASTER_ADDR") or self.resolve_root_node_address(os.environ["SLURM_STEP_NODELIST"])

    def world_size(self) -> int:
        return int(os.environ["SLURM_STEP_NUM_TASKS"])

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """Leave that to `Launch.check`."""
