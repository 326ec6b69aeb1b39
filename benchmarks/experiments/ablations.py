"""What each part of a model is worth: one change at a time, with the number of clusters given."""

import numpy as np
import pandas as pd
from anndata import AnnData

from benchmarks import fits, internals, scores, sets
from benchmarks.study import MODELS, Case, Record, Run, Study
from benchmarks.tables import markdown, means
from scvi_graph.clustering import ClusteringData, partition
from scvi_graph.settings import PRESETS

_CHANGES = {
    "no-graph": {"graph": "none", "graph_loss": "none"},
    "knn-graph": {"graph": "knn"},
    "no-self-training": {"finetune_steps": 0},
    "random-centres": {"partition": "random"},
    "zinb-decoder": {"likelihood": "zinb"},
    **{f"steps-{n_steps}": {"n_steps": n_steps} for n_steps in (1, 2, 3)},
    **{f"genes-{n_genes}": {"n_genes": n_genes} for n_genes in (500, 1000, 2000, 4000)},
}
_ATTENTION_CHANGES = {
    "uniform-attention": {"attention": "uniform"},
    **{f"lambda-{fusion:g}": {"fusion": fusion} for fusion in (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)},
}
#: Settings that take the paper's value, one at a time.
_REVERTED = {
    f"paper-{name.replace('_', '-')}": name
    for name in (
        "gene_selection",
        "gene_weighting",
        "whitening",
        "encoder_input",
        "graph_loss",
        "partition",
        "target",
        "embedding",
    )
}
_WRONG_K = {f"k{error:+}": error for error in (-2, -1, 1, 2)}
_WITHOUT_NETWORK = "pca", "smoothed-pca"
_UNKNOWN = "-k-unknown"


def changes(method: str, condition: str) -> dict | None:
    """Give a condition's settings, or None if they would leave the model as it is."""
    default, paper = PRESETS[method]["default"], PRESETS[method]["paper"]
    if condition in _REVERTED:
        changed = {_REVERTED[condition]: getattr(paper, _REVERTED[condition])}
    else:
        changed = (_CHANGES | (_ATTENTION_CHANGES if method == "ZIGACL" else {})).get(condition, {})
    return None if default.updated(changed) == default else changed


def measure(run: Run, case: Case) -> Record | None:
    adata = sets.load(run, case.set)
    n_types = sets.n_types(adata)
    condition, is_unknown = case.condition.removesuffix(_UNKNOWN), case.condition.endswith(_UNKNOWN)
    n_clusters = None if is_unknown else n_types
    if condition == "default":
        fit = fits.standard_fit(run, case, fits.K_UNKNOWN if is_unknown else fits.K_GIVEN)
    elif condition in _WITHOUT_NETWORK:
        fit = partition_components(run, case, adata, n_clusters)
    elif condition in _WRONG_K:
        fit = fits.fit(run, case, adata, max(n_types + _WRONG_K[condition], 1))
    elif changed := changes(case.method, condition):
        fit = fits.fit(run, case, adata, n_clusters, **changed)
    else:
        return None
    default = fits.standard_fit(run, case, fits.K_UNKNOWN if is_unknown else fits.K_GIVEN)
    found, before = scores.score(adata.obs, fit), scores.score(adata.obs, default)
    differences = {f"{name.upper()}_change": found[name] - before[name] for name in ("ari", "f1")}
    return found | differences | {"panel": sets.panel(run, case.set)}


def partition_components(run: Run, case: Case, adata: AnnData, n_clusters: int | None) -> fits.Fit:
    """Partition the graph's own principal components as the model would its embedding."""
    model, embedded = internals.preprocessed(run, case, adata)
    graph = embedded.graph
    counts = model._cells(None).take(None, model._engine.modelled_genes)
    filled = np.flatnonzero(~graph.is_empty)
    evidence = ClusteringData(counts[filled], graph.points[filled], graph.covariates[filled, 0])
    points = evidence.smoothed if case.condition.startswith("smoothed") else evidence.points
    leaves, hierarchy = partition(
        points, evidence, model.settings.partition, n_clusters, np.random.default_rng(case.seed)
    )
    labels = np.zeros(adata.n_obs, dtype=int)
    labels[filled] = hierarchy.cut()[leaves]
    return fits.Fit(graph.points, labels)


def report(_: Run, rows: pd.DataFrame) -> str:
    parts = [
        "k is given unless the name says otherwise. A change is from the default on the same sets and seeds. `pca` "
        "partitions the graph's principal components, with no network, and `smoothed-pca` their means over neighbours. "
        "`paper-*` gives one setting its published value."
    ]
    for (method, panel), chosen in rows.groupby(["method", "panel"]):
        table = means(chosen, ["condition"], ["ari", "ARI_change", "f1", "F1_change", "mixing"])
        parts.append(markdown(table, f"**{method}, {panel}**"))
    return "\n\n".join(parts)


STUDIES = {
    "changes": Study(
        title="Ablations",
        measure=measure,
        report=report,
        sets=sets.all_sets,
        methods=MODELS,
        on_request=(),
        conditions=(
            *("default", *_WITHOUT_NETWORK, *_CHANGES, *_ATTENTION_CHANGES, *_REVERTED, *_WRONG_K),
            *(name + _UNKNOWN for name in ("default", *_WITHOUT_NETWORK, "no-graph", "lambda-1")),
        ),
    )
}
