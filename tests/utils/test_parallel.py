import threading
from itertools import count

import pytest
import scvi
import torch

from scvi_graph.utils import parallel
from scvi_graph.utils.parallel import limiting_threads, map_pieces, n_threads, progress


@pytest.mark.parametrize(("n_pieces", "is_shown"), [(1, False), (2, True)])
def test_small_work_shows_no_bar_however_slow_the_machine(monkeypatch, capsys, n_pieces, is_shown):
    monkeypatch.setattr("tqdm.std.time", count(step=60).__next__)
    assert list(progress(range(n_pieces), "Working")) == list(range(n_pieces))
    assert ("Working" in capsys.readouterr().err) == is_shown


@pytest.fixture
def machine(monkeypatch):
    """Give a function that sets the process's share of CPUs, and scvi-tools' number of threads."""

    def machine(n_cpus, setting):
        monkeypatch.setattr(parallel, "n_cpus", lambda: n_cpus)
        scvi.settings.num_threads = setting

    before = torch.get_num_threads()
    monkeypatch.setattr(scvi.settings, "_num_threads", None)
    yield machine
    torch.set_num_threads(before)


@pytest.mark.parametrize(("n_cpus", "setting", "expected"), [(4, 12, 4), (12, 12, 12), (12, 3, 3)])
def test_work_takes_the_share_of_cpus_or_the_setting_and_starts_no_threads_within(machine, n_cpus, setting, expected):
    machine(n_cpus, setting)
    together = threading.Barrier(expected, timeout=600)

    def work(piece):
        together.wait()
        return piece, threading.get_ident(), n_threads()

    pieces, workers, inner = zip(*map_pieces(work, range(24), "Working"), strict=True)
    assert (pieces, len(set(workers)), set(inner)) == (tuple(range(24)), expected, {1})
    assert n_threads() == expected


def test_torch_is_held_to_the_share_and_released(machine):
    machine(2, 6)
    with limiting_threads():
        assert torch.get_num_threads() == 2
    assert torch.get_num_threads() == 6
