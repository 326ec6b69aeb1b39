"""Everything that a preset decides, grouped by stage."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Literal, Self, get_args, get_origin

_MAY_BE_ZERO = {"finetune_steps"}
_FRACTIONS = {"surfing_continuation", "edge_dropout", "fusion", "label_tolerance"}


@dataclass(frozen=True, kw_only=True)
class QualitySettings:
    """Empty droplets, damaged cells and doublets."""

    #: Mark them and keep them out of the fit, mark them but fit on them too, or do not look for them.
    quality_control: Literal["exclude", "mark", "none"] = "exclude"


@dataclass(frozen=True, kw_only=True)
class PreprocessingSettings:
    """From counts to components."""

    #: Number of genes that the model picks.
    n_genes: int = 2000
    #: Rank genes by how well they tell the tree's groups apart, by Poisson deviance, or by normalised dispersion.
    gene_selection: Literal["tree", "deviance", "dispersion"] = "tree"
    #: Each gene is divided by its standard deviation to this power.
    gene_scaling: float = 0.7
    #: Correct the principal components cluster by cluster, centre and scale genes within each batch, or do neither.
    batch_correction: Literal["clusters", "zscore", "none"] = "clusters"
    #: Number of principal components; by default from 30 to 128, as the tree needs.
    n_pcs: int | None = None
    #: Each gene is weighted by its share of variance that lies between the tree's groups, to this power.
    gene_weighting: float = 0.25
    #: The components are divided by their covariance within those groups, to this power.
    whitening: float = 0.3
    #: Number of principal components in which neighbours are found; by default all.
    n_graph_pcs: int | None = None
    #: Distance between cells.
    metric: Literal["cosine", "euclidean"] = "cosine"
    #: What the encoder reads.
    encoder_input: Literal["pcs", "genes"] = "pcs"


@dataclass(frozen=True, kw_only=True)
class GraphSettings:
    """From components to the cell graph."""

    #: The cell graph: PPMI of random surfing, plain neighbours, ZIGACL's proximity, or none.
    graph: Literal["ppmi", "knn", "proximity", "none"] = "ppmi"
    #: Neighbours of each cell, itself included.
    n_neighbors: int = 15
    #: Steps of the random surfing, or order of the proximity.
    n_steps: int = 2
    #: Chance that the surfer walks on instead of going home.
    surfing_continuation: float = 0.98
    #: Edges kept for each cell, strongest first.
    max_degree: int = 20
    #: SCMGCA scales a cell's edges to sum to one, or by both ends' degrees; ZIGACL to average one, or not at all.
    edge_scaling: Literal["sum", "mean", "symmetric", "none"] = "sum"


@dataclass(frozen=True, kw_only=True)
class ModuleSettings:
    """The networks and their losses."""

    #: Widths of the encoder's hidden layers.
    encoder_layers: tuple[int, ...] = (128,)
    #: Width of the embedding; by default from 16 to 48, as the tree needs.
    n_latent: int | None = None
    #: Widths of the decoder's hidden layers.
    decoder_layers: tuple[int, ...] = (64,)
    #: Likelihood of the counts. The paper's multinomial is of the log-normalised values.
    likelihood: Literal["multinomial", "log_multinomial", "zinb"] = "multinomial"
    #: Make neighbours close against other cells, or reconstruct the adjacency from inner products.
    graph_loss: Literal["contrastive", "inner_product", "none"] = "contrastive"
    #: ZIGACL's λ: the autoencoder's share of each attention layer's input.
    fusion: float = 0.4
    #: Whether ZIGACL learns attention, or weighs all neighbours alike.
    attention: Literal["learned", "uniform"] = "learned"
    #: Whether ZIGACL's embedding is the fused last layer, or the autoencoder's alone.
    embedding: Literal["fused", "autoencoder"] = "fused"
    #: Of Student's t in the cluster head.
    degrees_of_freedom: float = 1.0
    #: Weight of the likelihood.
    reconstruction_weight: float = 1.0
    #: Weight of the proteins' likelihood, if there are any.
    protein_weight: float = 0.3
    #: Weight of the graph loss.
    graph_weight: float = 0.3
    #: Weight of KL(P‖Q).
    cluster_weight: float = 1.0
    #: Weight of ZIGACL's KL(P‖Z).
    attention_cluster_weight: float = 0.0


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """Minibatches and the optimiser."""

    #: Cells in a minibatch, on each device.
    batch_size: int = 128
    #: Neighbours sampled for each cell and layer.
    fan_out: int = 3
    #: Up to this many cells, every step runs on the whole graph instead of sampled neighbours.
    whole_graph_limit: int = 1
    #: Share of sampled edges that go to the cell's landmark instead.
    edge_dropout: float = 0.1
    #: Standard deviation of the noise on the encoder's input.
    input_noise: float = 0.0
    #: Steps of pretraining.
    pretrain_steps: int = 150
    #: Steps of self-training.
    finetune_steps: int = 50
    #: Both numbers of steps grow with the root of the number of cells or of groups, up to this many times.
    max_step_growth: float = 4.0
    #: Learning rate of pretraining.
    lr: float = 1e-2
    #: Learning rate of self-training.
    finetune_lr: float = 3e-3
    #: Whether the learning rate rises and falls within each phase.
    lr_schedule: Literal["cycle", "constant"] = "cycle"
    #: The gradient's norm is clipped at this; 0 for no clipping.
    gradient_clip: float = 0.0
    #: Adam's ε.
    eps: float = 1e-8
    #: Adam's L2 penalty on the weights.
    weight_decay: float = 0.0


@dataclass(frozen=True, kw_only=True)
class ClusteringSettings:
    """The first partition, and self-training on it."""

    #: The first partition: the tree, k-means, the better of k-means and spectral clustering, or random centres.
    partition: Literal["merge", "kmeans", "kmeans_or_spectral", "random"] = "merge"
    #: Self-training's target: the first partition, or the papers' sharpened assignment.
    target: Literal["partition", "sharpened"] = "partition"
    #: Steps between refreshes of the sharpened target.
    target_interval: int = 10
    #: Self-training stops once a smaller share of labels than this changes between refreshes.
    label_tolerance: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Settings(
    ClusteringSettings, TrainingSettings, ModuleSettings, GraphSettings, PreprocessingSettings, QualitySettings
):
    """The settings of all stages. Pass any of them to the model as a keyword; the preset gives the rest.

    The values here are `SCMGCA`'s defaults. A change that would have no effect is refused.
    """

    def group[Group](self, stage: type[Group]) -> Group:
        """Give the settings of one stage alone."""
        return stage(**{name: getattr(self, name) for name in stage.__annotations__})

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """Give a copy with some settings changed, or raise a `ValueError` that names the faulty one."""
        kinds = {field.name: field.type for field in fields(self)}
        for name in changes.keys() - kinds.keys():
            similar = difflib.get_close_matches(name, kinds, n=3) or list(kinds)
            raise ValueError(f"There is no setting {name!r}. Did you mean one of {similar}?")
        return replace(self, **{name: _checked(name, value, kinds[name]) for name, value in changes.items()})


def is_count(value: Any, lowest: int = 1) -> bool:
    """Tell whether a value is a whole number of at least `lowest`."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= lowest


def _checked(name: str, value: Any, kind: Any) -> Any:
    if get_origin(kind) is Literal:
        if value in get_args(kind):
            return str(value)
        expected = f"one of {list(get_args(kind))}"
    elif value is None and kind == int | None:
        return None
    elif kind in (int, int | None):
        lowest = int(name not in _MAY_BE_ZERO)
        if is_count(value, lowest):
            return int(value)
        expected = f"a whole number of at least {lowest}"
    elif kind is float:
        highest = 1 if name in _FRACTIONS else float("inf")
        if isinstance(value, Real) and 0 <= float(value) <= highest:
            return float(value)
        expected = f"a number from 0 to {highest}"
    else:
        if isinstance(value, list | tuple) and value and all(map(is_count, value)):
            return tuple(map(int, value))
        expected = "a list of layer widths"
    raise ValueError(f"`{name}` must be {expected}, not {value!r}.")
