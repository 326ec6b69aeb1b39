import sys

import pytest
import torch

from scvi_graph.train import Devices, _devices

SBATCH = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "fit", "SLURM_NTASKS": "4", "SLURM_NNODES": "2", "SLURM_LOCALID": "1"}
SRUN = SBATCH | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_TASKS_PER_NODE": "2(x2)"}


def works(number):
    return None


@pytest.fixture
def within(monkeypatch):
    return lambda variables: [monkeypatch.setenv(name, value) for name, value in variables.items()]


@pytest.fixture
def _two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(_devices, "_try_gpu", works)


@pytest.mark.usefixtures("_two_gpus")
@pytest.mark.parametrize(
    ("accelerator", "devices", "n_ranks", "preparing"),
    [
        ("auto", "auto", 1, "cuda:0"),
        ("gpu", [1], 1, "cuda:1"),
        ("gpu", "0,1", 2, "cpu"),
        ("cuda", -1, 2, "cpu"),
        ("cpu", "3", 3, "cpu"),
        ("cpu", [0], 1, "cpu"),
    ],
)
def test_devices_are_read_as_lightning_reads_them(accelerator, devices, n_ranks, preparing):
    resolved = Devices.resolve(accelerator, devices, None, "auto")
    assert (resolved.n_ranks, resolved.preparing) == (n_ranks, torch.device(preparing))


@pytest.mark.usefixtures("_two_gpus")
@pytest.mark.parametrize("devices", [0, 3, [2], [], "cuda:0", 1.5, None])
def test_bad_devices_are_refused(devices):
    with pytest.raises(ValueError, match="2 GPUs"):
        Devices.resolve("gpu", devices, None, "auto")


@pytest.mark.usefixtures("_two_gpus")
def test_a_loaded_model_goes_to_the_numbered_gpu():
    assert [Devices.single("auto", device).index for device in (1, "1", "auto", None)] == [1, 1, 0, 0]


def test_a_missing_accelerator_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    for accelerator in ("gpu", "tpu"):
        with pytest.raises(ValueError, match='"cpu"'):
            Devices.resolve(accelerator, "auto", None, "auto")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.usefixtures("_two_gpus")
def test_ranks_fork_until_cuda_has_started(monkeypatch):
    def start_method(strategy):
        return Devices.resolve("gpu", 2, None, strategy).start_method

    assert list(map(start_method, ("auto", "ddp_notebook", "ddp_spawn", "ddp"))) == ["fork", "fork", "spawn", "popen"]
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert start_method("auto") == "spawn"


@pytest.mark.parametrize("platform", ["darwin", "win32"])
@pytest.mark.parametrize("strategy", ["auto", "ddp_notebook"])
def test_ranks_never_fork_on_other_systems(monkeypatch, platform, strategy):
    monkeypatch.setattr(sys, "platform", platform)
    assert Devices.resolve("cpu", 2, None, strategy).start_method == "spawn"


@pytest.mark.parametrize("devices", [1, 2])
def test_a_gpu_that_is_counted_but_does_not_work_gives_way_to_the_cpu(monkeypatch, devices):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nA page of advice.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.warns(UserWarning, match=r"no kernel image is available\)\. The CPU is used"):
        resolved = Devices.resolve("auto", devices, None, "auto")
    assert (resolved.accelerator, resolved.n_ranks) == ("cpu", devices)
    with pytest.raises(ValueError, match="cannot use the GPU"):
        Devices.resolve("gpu", devices, None, "auto")


@pytest.mark.usefixtures("_two_gpus")
def test_auto_takes_the_tasks_that_srun_started(within):
    within(SRUN)
    resolved = Devices.resolve("auto", "auto", None, "auto")
    assert (resolved.devices, resolved.num_nodes, resolved.start_method) == (2, 2, "popen")
    assert Devices.resolve("auto", 1, None, "auto").n_ranks == 1
    with pytest.raises(ValueError, match="2 processes on each of 2 nodes"):
        Devices.resolve("cpu", 3, None, "auto")


@pytest.mark.usefixtures("_two_gpus")
@pytest.mark.parametrize(("per_node", "message"), [("3,1", "ntasks-per-node"), ("4(x2)", "gpus-per-node")])
def test_tasks_that_fit_no_layout_of_devices_are_refused(within, per_node, message):
    within(SRUN | {"SLURM_STEP_TASKS_PER_NODE": per_node})
    with pytest.raises(ValueError, match=message):
        Devices.resolve("auto", "auto", None, "auto")
    assert Devices.single("cpu", "auto") == torch.device("cpu")


def test_a_plain_batch_job_waits_for_no_task(within):
    within(SBATCH)
    assert Devices.resolve("cpu", "auto", None, "auto").n_ranks == 1
    assert Devices.resolve("cpu", 2, None, "auto").start_method in ("fork", "spawn")
    with pytest.raises(ValueError, match="srun"):
        Devices.resolve("cpu", 2, 2, "auto")
