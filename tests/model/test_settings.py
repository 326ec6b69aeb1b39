"""Presets and ablations."""

from dataclasses import fields
from typing import Literal, get_args, get_origin

import numpy as np
import pytest

from scvi_graph.model import Settings

CHOICES = [
    {field.name: choice}
    for field in fields(Settings)
    if get_origin(field.type) is Literal
    for choice in get_args(field.type)
]
NUMBERS = [
    {"n_steps": 1},
    {"n_steps": 4},
    {"n_genes": 60},
    {"n_neighbors": 1},
    {"fusion": 0.0},
    {"fusion": 1.0},
    {"finetune_steps": 0},
    {"encoder_layers": (24, 12), "decoder_layers": (12, 24), "n_latent": 2},
    {"whole_graph_limit": 1000},
]


@pytest.mark.parametrize("change", CHOICES + NUMBERS, ids=str)
def test_every_setting_trains(fit, cells, change):
    model = fit(cells[:120].copy(), max_epochs=2, **change)
    assert {name: getattr(model.settings, name) for name in change} == change
    assert np.isfinite(model.get_latent_representation()).all()
    assert model.predict().nunique() == 3


def test_the_users_genes_are_the_ones_modelled(fit, cells):
    for genes in (cells.var_names[70:10:-1], np.isin(np.arange(120), np.arange(11, 71))):
        assert list(fit(cells, genes=genes, max_epochs=1).genes) == list(cells.var_names[11:71])


def test_repr_names_the_essentials(trained, model_class):
    for part in (model_class.__name__, "240 cells", "100 of 120 genes", "2 batches", "3 clusters", "status: Trained"):
        assert part in repr(trained)
