import re

import pytest
import torch


def test_without_a_gpu_the_check_fails_instead_of_skipping(harness, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert harness("gpu").main() == 1
    assert "Nothing was checked: No CUDA device" in capsys.readouterr().err


@pytest.mark.slow
def test_the_benchmark_needs_no_data_and_does_not_hide_a_failed_test(harness, monkeypatch, capsys):
    gpu = harness("gpu")
    monkeypatch.setattr(gpu, "_describe_gpu", lambda: "No GPU")
    monkeypatch.setattr(gpu, "_test", lambda: 1)
    assert gpu.main(["--accelerator", "cpu", "--cells", "1000", "--methods", "SCMGCA", "--max-epochs", "2"]) == 1
    printed = capsys.readouterr().out
    assert re.search(r"^\| 1,000 \| SCMGCA \| ", printed, re.MULTILINE)
    assert printed.endswith("tests FAILED, benchmark passed\n")
