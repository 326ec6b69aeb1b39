import sys
from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture
def harness(monkeypatch):
    """Import a module of the benchmarks, which are not installed."""
    if sys.platform != "linux":
        pytest.skip("the benchmarks measure memory as Linux does")
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return lambda name: import_module(f"benchmarks.{name}")
