import pytest
import torch

from scvi_graph.train import Devices


@pytest.fixture
def _two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)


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


@pytest.mark.usefixtures("_two_gpus")
def test_ranks_fork_until_cuda_has_started(monkeypatch):
    def start_method(strategy):
        return Devices.resolve("gpu", 2, None, strategy).start_method

    assert list(map(start_method, ("auto", "ddp_notebook", "ddp_spawn", "ddp"))) == ["fork", "fork", "spawn", "popen"]
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert start_method("auto") == "spawn"
