"""Each model's settings: the best that we measure, and those that were published."""

from scvi_graph.settings import Settings

_PAPERS = Settings().updated(
    {
        "gene_selection": "dispersion",
        "batch_correction": "zscore",
        "encoder_input": "genes",
        "n_pcs": 50,
        "gene_weighting": 0.0,
        "whitening": 0.0,
        "n_graph_pcs": 50,
        "batch_size": 4096,
        "whole_graph_limit": 10_000,
        "edge_dropout": 0.0,
        "max_step_growth": 1.0,
        "lr_schedule": "constant",
        "target": "sharpened",
        "degrees_of_freedom": 1.0,
        "reconstruction_weight": 1.0,
    }
)

SCMGCA_PRESETS = {
    "default": Settings(),
    "paper": _PAPERS.updated(
        {
            "n_genes": 500,
            "gene_scaling": 1.0,
            "metric": "euclidean",
            "max_degree": 256,
            "edge_scaling": "symmetric",
            "encoder_layers": (128,),
            "n_latent": 15,
            "decoder_layers": (128, 256, 512),
            "likelihood": "log_multinomial",
            "graph_loss": "inner_product",
            "graph_weight": 0.3,
            "cluster_weight": 1.5,
            "fan_out": 3,
            "input_noise": 0.0,
            "pretrain_steps": 1000,
            "finetune_steps": 300,
            "lr": 1e-4,
            "finetune_lr": 5e-4,
            "partition": "kmeans_or_spectral",
            "target_interval": 10,
        }
    ),
}
#: What the paper preset changes when there are batches.
SCMGCA_PAPER_WITH_BATCHES = {"n_genes": 2000}

_ZIGACL = {"graph": "proximity", "likelihood": "zinb", "gradient_clip": 3.0}

ZIGACL_PRESETS = {
    "default": Settings().updated(
        _ZIGACL | {"edge_scaling": "mean", "reconstruction_weight": 1.5, "attention_cluster_weight": 0.1}
    ),
    "paper": _PAPERS.updated(
        _ZIGACL
        | {
            "n_genes": 2500,
            "gene_scaling": 0.0,
            "n_steps": 10,
            "edge_scaling": "none",
            "encoder_layers": (256, 64),
            "n_latent": 16,
            "decoder_layers": (64, 256),
            "graph_loss": "none",
            "fusion": 0.4,
            "embedding": "autoencoder",
            "cluster_weight": 0.1,
            "attention_cluster_weight": 0.01,
            "fan_out": 1,
            "input_noise": 0.1,
            "pretrain_steps": 200,
            "finetune_steps": 100,
            "lr": 1e-3,
            "finetune_lr": 1e-3,
            "partition": "kmeans",
            "target_interval": 1,
            "label_tolerance": 0.001,
        }
    ),
}
