import os
import signal
from pathlib import Path

# A worker on each core, and so one thread for each. Workers inherit this before they load any library.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import matplotlib
import pytest
import torch
from hypothesis import HealthCheck, settings

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job would ignore Ctrl-C.
matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
N_THREADS = torch.get_num_threads()


def pytest_runtest_setup():
    """Undo numba's change to OpenMP's threads, which scanpy sets off. Fits repeat exactly only on the same number."""
    torch.set_num_threads(N_THREADS)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data, which is other people's work and not part of the repository."""
    folder = Path(os.environ.get("SCVI_GRAPH_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("no real data: set SCVI_GRAPH_SHARED")
    return folder
