"""Real processes on gloo, over the loopback interface."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch

import scvi_graph

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")]

SCRIPT = str(Path(__file__).with_name("data_parallel_fit.py"))
MODELS = "SCMGCA", "ZIGACL"
# Threads that spin while they wait would starve the ranks of a small machine.
VARIABLES = {
    "OMP_WAIT_POLICY": "PASSIVE",
    "GLOO_SOCKET_IFNAME": "lo",
    "MASTER_ADDR": "127.0.0.1",
    "CUDA_VISIBLE_DEVICES": "",
}
BATCH_JOB = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "fit", "SLURM_NTASKS": "2", "SLURM_NNODES": "1"}
BATCH_JOB |= dict.fromkeys(["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"], "0")


def run(*commands, variables=({}, {})):
    """Run Python commands side by side, each with its own variables, and give what they printed."""
    with open("log.txt", "w") as log:
        options = {"stdout": log, "stderr": log, "start_new_session": True}
        processes = [
            subprocess.Popen([sys.executable, *command], env=os.environ | VARIABLES | own, **options)
            for command, own in zip(commands, variables, strict=False)
        ]
        try:
            statuses = [process.wait(timeout=300) for process in processes]
        finally:
            for process in processes:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    printed = Path("log.txt").read_text()
    assert not any(statuses), printed
    return printed


@pytest.fixture
def check_fit(have_equal_weights):
    def check_fit(name):
        first, second, outcome = (torch.load(f"{name}{part}.pt") for part in ("-rank0", "-rank1", ""))
        assert all(not set(ours) & set(theirs) for ours, theirs in zip(first["cells"], second["cells"], strict=True))
        assert have_equal_weights(first["weights"], second["weights"])
        assert first["labels"] == second["labels"]
        assert outcome["agreement"] > max(outcome["alone"] - 0.05, 0.8)
        assert {"train_loss", "cluster_loss_train"} <= set(outcome["history"])
        assert outcome["snapshots"][:2] == [0, 5]
        loaded = getattr(scvi_graph, name).load(name, accelerator="cpu")
        assert have_equal_weights(loaded.module.encoder.state_dict(), _encoder(first["weights"]))
        assert loaded.predict().tolist() == outcome["labels"]

    return check_fit


def _encoder(weights):
    return {name.removeprefix("encoder."): value for name, value in weights.items() if name.startswith("encoder.")}


@pytest.mark.parametrize("scenario", ["script", "threads"])
def test_two_devices_need_no_strategy(check_fit, scenario, tmp_path):
    printed = run([SCRIPT, scenario, *MODELS])
    for name in MODELS:
        check_fit(name)
    assert "UserWarning" not in printed
    assert all(path.name.startswith((*MODELS, "log.txt")) for path in tmp_path.iterdir())


def test_spawned_ranks_hand_the_fit_back(check_fit):
    printed = run([SCRIPT, "spawn", "ZIGACL"])
    check_fit("ZIGACL")
    assert "UserWarning" not in printed


@pytest.fixture
def port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_a_plain_batch_job_with_several_tasks_starts_its_own_ranks(check_fit):
    run([SCRIPT, "script", "SCMGCA"], variables=[BATCH_JOB])
    check_fit("SCMGCA")


def test_two_tasks_under_srun(check_fit, port):
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_TASKS_PER_NODE": "2", "MASTER_PORT": str(port)}
    tasks = [BATCH_JOB | step | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in "01"]
    run(*[[SCRIPT, "launched", "SCMGCA"]] * 2, variables=tasks)
    check_fit("SCMGCA")


def test_two_nodes_under_torchrun(check_fit, port):
    launcher = (
        f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {port} --local-addr 127.0.0.1"
    )
    run(*([*launcher.split(), "--node-rank", node, SCRIPT, "launched", *MODELS] for node in "01"))
    for name in MODELS:
        check_fit(name)


def test_a_failure_on_one_rank_stops_all_and_the_fit_resumes(have_equal_weights):
    run([SCRIPT, "mishaps", "SCMGCA"])
    nan, after_nan, interrupt, after_interrupt = Path("caught.txt").read_text().splitlines()
    assert nan.startswith("FloatingPointError: The loss turned NaN or infinite in pretraining")
    assert interrupt.startswith("KeyboardInterrupt")
    assert after_nan == after_interrupt == "trained: False, running: 0"
    resumed, straight = torch.load("resumed-rank1.pt"), torch.load("straight-rank1.pt")
    assert resumed["cells"] == straight["cells"][4 * 6 :]
    assert have_equal_weights(resumed["weights"], straight["weights"])
