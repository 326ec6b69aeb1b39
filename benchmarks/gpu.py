"""`python -m benchmarks.gpu`: test the CUDA path, and time it on simulated cells. Options go to the benchmark."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import cli
from benchmarks.study import MODELS
from scvi_graph.train import Devices

_TESTS = Path(__file__).parents[1] / "tests" / "train" / "test_cuda.py"


def main(options: Sequence[str] = ()) -> int:
    try:
        print(_describe_gpu(), flush=True)
    except ValueError as error:  # The tests would skip, which looks like success.
        print(f"Nothing was checked: {error}", file=sys.stderr)
        return 1
    statuses = {"tests": _test(), "benchmark": _benchmark(options)}
    print(", ".join(f"{name} {'FAILED' if status else 'passed'}" for name, status in statuses.items()))
    return int(any(statuses.values()))


def _describe_gpu() -> str:
    name = torch.cuda.get_device_name(Devices.single("gpu", "auto"))
    return f"{name}, torch {torch.__version__}, CUDA {torch.version.cuda}"


def _test() -> int:
    return subprocess.call([sys.executable, "-m", "pytest", "-n", "0", "-m", "slow or not slow", _TESTS])


def _benchmark(options: Sequence[str]) -> int:
    with TemporaryDirectory() as folder:
        selection = ["scale", "--parts", "simulated", "--methods", *MODELS, "--accelerator", "gpu"]
        return cli.main([*selection, "--data", folder, "--out", folder, *options])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
