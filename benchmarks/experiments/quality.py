"""Agreement with the published labels. One fit of each set gives all levels, and the same tree without a network."""

from collections.abc import Sequence

import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks import atlases, fits, peers, plots, scores, sets
from benchmarks.fits import AT_K, K_GIVEN, K_UNKNOWN
from benchmarks.study import MODELS, PAPERS, Case, Record, Run, Study
from benchmarks.tables import listing, markdown, means, spread

_RECORDED = {"leiden, k given": AT_K, "leiden 1.0": peers.DEFAULT_RESOLUTION}
_VALUES = ["ari", "f1", "nmi", "purity", "found", "types", "class_ARI", "neighbour_F1", "mixing", "error_ratio"]
_HARD_TYPES = {"kang_ctrl_8donors": ["CD8 T cells", "NK cells"], "vangalen_aml": ["B"]}
_CAPTION = (
    f"`{AT_K}` cuts the tree into the true number of types after a fit that was not told it, and bisects Leiden's "
    f"resolution toward that number; `{K_GIVEN}` is a fit that was told. `no network` is the tree that the networks "
    "were trained on, with its corrected components as the embedding. scanpy includes Harmony where there are "
    "batches, and scVI is trained once. `best for` is the one resolution with the highest mean of that score over a "
    "table's sets, and `tuned` each set's own best by ARI; both look at the labels. The class ARI is against "
    "`cell_class`, on the sets that have it. The error ratio is the error of the least confident tenth of the cells "
    "over that of all; a cell is in error if its type is not the commonest of its cluster."
)


def measure(run: Run, case: Case) -> list[Record] | None:
    if case.condition == K_GIVEN and not case.method.startswith(MODELS):
        return None
    obs, fit = sets.annotations(run, case.set), fits.standard_fit(run, case, case.condition)
    records = _readings(obs, fit, "{}")
    if case.condition == K_GIVEN:
        records = [record | {"clusters": K_GIVEN} for record in records if record["clusters"] == "type"]
    elif fit.without_network:
        records += _readings(obs, fit.without_network, "{}, no network")
    return [record | {"panel": sets.panel(run, case.set)} for record in records]


def _readings(obs: pd.DataFrame, fit: fits.Fit, name: str) -> list[Record]:
    """Score each way of cutting a fit. The embedding's scores stand beside the default one."""
    whole = scores.score(obs, fit) | {
        "neighbour_F1": scores.neighbor_f1(obs, fit.latent),
        "error_ratio": scores.error_ratio(obs, fit),
    }
    return [
        (whole if cut in ("type", peers.DEFAULT_RESOLUTION) else {})
        | scores.label_scores(obs, labels)
        | {"clusters": name.format(cut)}
        for cut, labels in fit.cuts.items()
    ]


def report(run: Run, rows: pd.DataFrame) -> str:
    parts = [_CAPTION]
    if len(recorded := _recorded(run, rows)):
        parts.append(f"† From `{run.peers_csv.name}`, and not run here.")
        rows = pd.concat([rows, recorded], ignore_index=True)
    for panel in (panel for panel in sets.PANELS if panel in set(rows["panel"])):
        chosen = rows[rows["panel"] == panel]
        is_held_out = chosen["set"].isin(sets.HELD_OUT)
        groups = {panel: chosen}
        if is_held_out.any():
            groups = {f"{panel}, tuned on": chosen[~is_held_out], f"{panel}, held out": chosen[is_held_out]}
            groups[f"{panel}, whole"] = chosen
        for title, group in groups.items():
            if len(group):
                table = means(_with_best_resolutions(group), ["method", "clusters"], _VALUES)
                parts.append(markdown(table, f"**Means, {title}**", error_ratio=1))
        each = chosen[chosen["clusters"].isin(["type", K_GIVEN, peers.DEFAULT_RESOLUTION])]
        each = each.assign(
            types=each.groupby("set")["types"].transform("max").map("{:.0f}".format),
            method=each["method"].where(each["clusters"] != K_GIVEN, each["method"] + f", {K_GIVEN}"),
        )
        shown = {"ari": "ARI", "f1": "F1", "found": "clusters found"}
        if "mixing" in each and each["mixing"].notna().any():
            shown["mixing"] = "mixing"
        table = spread(each, ["set", "types"], "method", list(shown))
        parts.append(markdown(table, f"**Every set, {panel}:** {' / '.join(shown.values())}"))
    return "\n\n".join(parts)


def _with_best_resolutions(rows: pd.DataFrame) -> pd.DataFrame:
    """Put a peer's best resolutions in place of all that were tried."""
    is_tried = rows["clusters"].isin(peers.RESOLUTIONS)
    kept = [rows[~is_tried | (rows["clusters"] == peers.DEFAULT_RESOLUTION)]]
    for _, tried in rows[is_tried].groupby("method", sort=False):
        if tried["clusters"].nunique() == 1:
            continue
        for score, name in {"ari": "ARI", "f1": "F1", "class_ARI": "class ARI"}.items():
            if score in tried and tried[score].notna().any():
                best = tried.groupby("clusters")[score].mean().idxmax()
                kept.append(tried[tried["clusters"] == best].assign(clusters=f"{best}, best for {name}"))
        tuned = tried.groupby(["clusters", "set"])["ari"].mean().unstack().idxmax()
        kept.append(tried[tried["clusters"] == tried["set"].map(tuned)].assign(clusters="tuned"))
    return pd.concat(kept)


def measure_agreement(run: Run, case: Case) -> Record | None:
    """Compare a seed with the next one, and the last with the first: all pairs, if there are three."""
    seeds = list(run.seeds or STUDIES["agreement"].seeds)
    if len(seeds) < 3:
        return None
    pair = case, case._replace(seed=seeds[(seeds.index(case.seed) + 1) % len(seeds)])
    labels = [fits.standard_fit(run, each, case.condition).labels for each in pair]
    return {"ari": adjusted_rand_score(*labels), "panel": sets.panel(run, case.set)}


def own_cluster(run: Run, case: Case) -> Record:
    return scores.type_score(sets.annotations(run, case.set), fits.standard_fit(run, case), case.condition)


def _recorded(run: Run, rows: pd.DataFrame) -> pd.DataFrame:
    """Give scVI's recorded scores on the sets where others were run and it was not."""
    if run.peers_csv is None:
        return pd.DataFrame()
    table = pd.read_csv(run.peers_csv)
    table = table[table["peer"] == "scVI"].assign(clusters=table["clustering"].map(_RECORDED), method="scVI †", seed=0)
    wanted = rows[~rows["set"].isin(rows["set"][rows["method"] == "scVI"])]
    return (
        wanted[["set", "panel", "types"]].drop_duplicates().merge(table.drop(columns="panel").dropna(subset="clusters"))
    )


def _sets(run: Run) -> list[str]:
    return sets.all_sets(run) + atlases.names(run)


def _conditions(run: Run, _: str) -> Sequence[str]:
    """Add the fits with k given only if they are named, as they double the time."""
    return (K_UNKNOWN, K_GIVEN) if K_GIVEN in run.conditions else (K_UNKNOWN,)


STUDIES = {
    "scores": Study(
        title="Clusters against the published labels",
        measure=measure,
        report=report,
        plot=plots.every_set,
        sets=_sets,
        on_request=(*PAPERS, "scVI"),
        conditions=_conditions,
    ),
    "types": Study(
        title="Types that are easily swallowed",
        measure=own_cluster,
        report=listing(
            ["set", "type", "method"],
            ["type_F1", "own_cluster"],
            f"k unknown. A type has its own cluster from an F1 of {scores.OWN_CLUSTER}, in this share of seeds.",
            condition="type",
        ),
        sets=list(_HARD_TYPES),
        conditions=lambda _, name: _HARD_TYPES[name],
    ),
    "agreement": Study(
        title="Agreement between seeds",
        measure=measure_agreement,
        report=listing(
            ["panel", "clusters", "method"], ["ari"], "ARI between the labels of two seeds.", condition="clusters"
        ),
        sets=_sets,
        conditions=_conditions,
    ),
}
