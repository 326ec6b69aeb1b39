"""What each part of a model is worth: one change at a time."""

import pandas as pd

from benchmarks import fits, scores, sets
from benchmarks.study import MODELS, Case, Record, Run, Study
from benchmarks.tables import markdown, means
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
_GIVEN_K = {f"k{error:+}": error for error in (-2, 0, 2)}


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
    if case.condition == "default":
        fit = fits.standard_fit(run, case)
    elif case.condition == "no-network":
        fit = fits.standard_fit(run, case).without_network
    elif case.condition in _GIVEN_K:
        fit = fits.fit(run, case, adata, max(sets.n_types(adata) + _GIVEN_K[case.condition], 1))
    elif changed := changes(case.method, case.condition):
        fit = fits.fit(run, case, adata, **changed)
    else:
        return None
    found, before = scores.score(adata.obs, fit), scores.label_scores(adata.obs, fits.standard_fit(run, case).labels)
    differences = {f"{name.upper()}_change": found[name] - before[name] for name in ("ari", "f1")}
    embedding = {"neighbour_F1": scores.neighbor_f1(adata.obs, fit.latent)}
    return found | differences | embedding | {"panel": sets.panel(run, case.set)}


def report(_: Run, rows: pd.DataFrame) -> str:
    parts = [
        "A change is from the default on the same sets and seeds. `no-network` is the tree that the networks were "
        "trained on. `paper-*` gives one setting its published value. Only `k+0` and its like are given a number of "
        "clusters: that of the types, with this error."
    ]
    for (method, panel), chosen in rows.groupby(["method", "panel"]):
        table = means(chosen, ["condition"], ["ari", "ARI_change", "f1", "F1_change", "neighbour_F1", "mixing"])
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
        conditions=("default", "no-network", *_CHANGES, *_ATTENTION_CHANGES, *_REVERTED, *_GIVEN_K),
    )
}
