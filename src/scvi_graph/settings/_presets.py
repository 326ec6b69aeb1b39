"""Each model's settings: the best that we measure, those that were published, and the user's changes to them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from scvi_graph.settings._settings import Settings

_PAPERS = Settings(
    gene_selection="dispersion",
    batch_correction="zscore",
    encoder_input="genes",
    n_pcs=50,
    gene_weighting=0.0,
    whitening=0.0,
    n_graph_pcs=50,
    n_latent=16,
    batch_size=4096,
    whole_graph_limit=10_000,
    edge_dropout=0.0,
    max_step_growth=1.0,
    lr_schedule="constant",
    target="sharpened",
    degrees_of_freedom=1.0,
)
_SCMGCA_PAPER = replace(
    _PAPERS,
    n_genes=500,
    gene_scaling=1.0,
    metric="euclidean",
    surfing_continuation=0.98,
    max_degree=256,
    edge_scaling="symmetric",
    n_latent=15,
    decoder_layers=(128, 256, 512),
    likelihood="log_multinomial",
    graph_loss="inner_product",
    graph_weight=0.3,
    cluster_weight=1.5,
    pretrain_steps=1000,
    finetune_steps=300,
    lr=1e-4,
    finetune_lr=5e-4,
    partition="kmeans_or_spectral",
    target_interval=10,
)
_SCMGCA_PAPER_GENES_WITH_BATCHES = 2000
_ZIGACL: dict[str, Any] = {"graph": "proximity", "likelihood": "zinb", "gradient_clip": 3.0}
_ZIGACL_DEFAULT = Settings(**_ZIGACL, edge_scaling="mean", reconstruction_weight=1.5, attention_cluster_weight=0.1)
_ZIGACL_PAPER = replace(
    _PAPERS,
    **_ZIGACL,
    n_genes=2500,
    gene_scaling=0.0,
    n_steps=10,
    edge_scaling="none",
    encoder_layers=(256, 64),
    decoder_layers=(64, 256),
    graph_loss="none",
    embedding="autoencoder",
    cluster_weight=0.1,
    attention_cluster_weight=0.01,
    fan_out=1,
    input_noise=0.1,
    pretrain_steps=200,
    finetune_steps=100,
    lr=1e-3,
    finetune_lr=1e-3,
    partition="kmeans",
    target_interval=1,
    label_tolerance=0.001,
)
PRESETS = {
    "SCMGCA": {"default": Settings(), "paper": _SCMGCA_PAPER},
    "ZIGACL": {"default": _ZIGACL_DEFAULT, "paper": _ZIGACL_PAPER},
}
# A convolution adds its edges up, and attention multiplies its logits by each. With the other's scaling, a sample of
# neighbours in training would not stand for all of them in inference.
_EDGE_SCALINGS = {"SCMGCA": ["sum", "symmetric"], "ZIGACL": ["mean", "none"]}

#: Some settings, whether they have no effect, and when that is.
type Unused = tuple[tuple[str, ...], bool, str]


def choose_settings(
    method: str, preset: str, changes: Mapping[str, Any], has_batches: bool, *unused: Unused
) -> Settings:
    """Give a preset with the user's changes, or raise a `ValueError` at one that the method cannot honour."""
    if preset not in PRESETS[method]:
        raise ValueError(f"`preset` must be one of {list(PRESETS[method])}, not {preset!r}.")
    settings = PRESETS[method][preset]
    if settings is _SCMGCA_PAPER and has_batches:
        settings = replace(settings, n_genes=_SCMGCA_PAPER_GENES_WITH_BATCHES)
    of_attention = ("fusion", "attention", "embedding", "attention_cluster_weight")
    settings = change_settings(settings, changes, (of_attention, method != "ZIGACL", f"on {method}"), *unused)
    if settings.edge_scaling not in (scalings := _EDGE_SCALINGS[method]):
        raise ValueError(f"`edge_scaling` must be one of {scalings} for {method}, not {settings.edge_scaling!r}.")
    return settings


def change_settings(settings: Settings, changes: Mapping[str, Any], *unused: Unused) -> Settings:
    """Apply a user's changes, or raise a `ValueError` at one that would have no effect."""
    new = settings.updated(changes)
    for names, is_unused, when in (
        *unused,
        (("surfing_continuation", "max_degree"), new.graph != "ppmi", f"with graph={new.graph!r}"),
        (("n_steps",), new.graph in ("knn", "none"), f"with graph={new.graph!r}"),
        (("graph_weight",), new.graph_loss == "none", "with graph_loss='none'"),
        (("target_interval", "label_tolerance"), new.target != "sharpened", f"with target={new.target!r}"),
        (
            ("finetune_lr", "cluster_weight", "attention_cluster_weight"),
            not new.finetune_steps,
            "without self-training",
        ),
    ):
        for name in names:
            if is_unused and getattr(new, name) != getattr(settings, name):
                raise ValueError(f"`{name}` has no effect {when}. Leave it out.")
    return new
