from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from scvi_graph.settings import Settings
from scvi_graph.utils.serialization import from_plain, read_plain, to_plain


@dataclass(frozen=True)
class Part:
    values: np.ndarray
    scale: float


@dataclass(frozen=True)
class Whole:
    settings: Settings
    parts: tuple[Part, ...]
    by_name: dict[str, Part]
    present: Part | None
    absent: Part | None
    names: tuple[str, ...]


@given(
    arrays(st.sampled_from([bool, np.int32, np.int64, np.float32, np.float64]), array_shapes(min_side=0, max_side=3))
)
def test_nested_state_survives_a_load_that_runs_no_code(tmp_path, values):
    part = Part(values[::-1], np.float32(0.5))
    settings = Settings().updated({"encoder_layers": [7, 3], "graph": "knn"})
    whole = Whole(settings, (part, part), {np.str_("a"): part}, part, None, (np.str_("T"), "B"))
    torch.save(to_plain(whole), tmp_path / "state.pt")
    found = from_plain(read_plain(tmp_path / "state.pt"), Whole)
    assert (found.settings, found.absent, found.names, len(found.parts)) == (settings, None, ("T", "B"), 2)
    for each in (*found.parts, found.by_name["a"], found.present):
        assert_array_equal(each.values, part.values, strict=True)
        assert each.scale == 0.5


def test_the_plain_form_shares_no_memory_and_holds_text_as_lists():
    values = np.zeros(3)
    to_plain(values).add_(1)
    assert not values.any()
    assert to_plain(np.array(["a", "b"], dtype=object)) == ["a", "b"]
