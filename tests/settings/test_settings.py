from dataclasses import asdict, fields

import numpy as np
import pytest

from scvi_graph.settings import GraphSettings, Settings


def test_the_defaults_pass_their_own_checks():
    assert Settings().updated(asdict(Settings())) == Settings()


def test_changes_make_a_copy_with_plain_values():
    changes = {"n_genes": np.int64(7), "lr": np.float32(0.5), "encoder_layers": [np.int32(4), 2], "finetune_steps": 0}
    found = Settings().updated(changes)
    assert repr([getattr(found, name) for name in changes]) == "[7, 0.5, (4, 2), 0]"
    assert found.graph == Settings().graph


def test_a_stage_gets_its_own_settings_alone():
    assert Settings(n_neighbors=7, n_latent=3).group(GraphSettings) == GraphSettings(n_neighbors=7)


def test_a_misspelt_setting_gets_a_suggestion():
    with pytest.raises(ValueError, match=r"no setting 'n_neighbours'.*'n_neighbors'"):
        Settings().updated({"n_neighbours": 5})


@pytest.mark.parametrize("value", [None, -1, "many", float("nan"), [0]])
def test_every_setting_refuses_nonsense_by_name(value):
    for field in fields(Settings):
        if value is field.default:  # A size that follows the data.
            continue
        with pytest.raises(ValueError, match=f"`{field.name}` must be"):
            Settings().updated({field.name: value})


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("n_genes", 0, "at least 1"),
        ("n_genes", 2.5, "whole number"),
        ("n_genes", True, "whole number"),
        ("fusion", 1.5, "from 0 to 1"),
        ("graph", "PPMI", "'ppmi'"),
        ("encoder_layers", (), "layer widths"),
        ("encoder_layers", 64, "layer widths"),
    ],
)
def test_the_error_says_what_is_allowed(name, value, remedy):
    with pytest.raises(ValueError, match=remedy):
        Settings().updated({name: value})
