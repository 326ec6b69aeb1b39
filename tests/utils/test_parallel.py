from itertools import count

import pytest

from scvi_graph.utils.parallel import progress


@pytest.mark.parametrize(("n_pieces", "is_shown"), [(1, False), (2, True)])
def test_small_work_shows_no_bar_however_slow_the_machine(monkeypatch, capsys, n_pieces, is_shown):
    monkeypatch.setattr("tqdm.std.time", count(step=60).__next__)
    assert list(progress(range(n_pieces), "Working")) == list(range(n_pieces))
    assert ("Working" in capsys.readouterr().err) == is_shown
