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
REFUSED = {
    "SCMGCA": [
        {"fusion": 0.0},
        {"fusion": 1.0},
        {"attention": "uniform"},
        {"embedding": "autoencoder"},
        {"edge_scaling": "mean"},
        {"edge_scaling": "none"},
    ],
    "ZIGACL": [{"edge_scaling": "sum"}, {"edge_scaling": "symmetric"}],
}


@pytest.mark.parametrize(
    "change",
    [
        {"protein_weight": 2},
        {"n_genes": 5, "genes": ["gene_0"]},
        {"max_degree": 5, "graph": "knn"},
        {"graph_weight": 2, "graph_loss": "none"},
        {"target_interval": 3},
        {"finetune_lr": 0.1, "finetune_steps": 0},
    ],
    ids=str,
)
def test_a_setting_without_effect_is_refused(fit, cells, change):
    with pytest.raises(ValueError, match=f"`{next(iter(change))}` has no effect"):
        fit(cells, **change)


def test_the_arguments_of_train_are_used_and_saved(model, model_class, tmp_path):
    plan = {"lr": 0.02, "finetune_lr": 0.01, "eps": 1e-5, "weight_decay": 1e-3}
    model.train(2, batch_size=50, plan_kwargs=plan, enable_progress_bar=False)
    used = model.trainer.optimizers[0].param_groups[0]
    assert (used["eps"], used["weight_decay"]) == (1e-5, 1e-3)
    model.save(tmp_path / "model")
    settings = model_class.load(tmp_path / "model").settings
    assert ({name: getattr(settings, name) for name in plan}, settings.batch_size) == (plan, 50)


@pytest.mark.parametrize("change", CHOICES + NUMBERS, ids=str)
def test_every_setting_trains_or_is_refused(fit, model_class, cells, change):
    if change in REFUSED[model_class.__name__]:
        with pytest.raises(ValueError, match=f"`{next(iter(change))}`"):
            fit(cells, **change)
        return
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
