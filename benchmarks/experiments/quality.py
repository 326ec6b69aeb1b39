"""Agreement with the published labels, with the number of clusters given and unknown."""

import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks import fits, scores, sets
from benchmarks.fits import K_GIVEN, K_UNKNOWN
from benchmarks.study import MODELS, Case, Record, Run, Study
from benchmarks.tables import listing, markdown, means, spread

_METHODS = (*MODELS, "scanpy", "scVI")
_RECORDED = {"leiden, k given": K_GIVEN, "leiden 1.0": K_UNKNOWN}


def measure(run: Run, case: Case) -> Record | None:
    if _is_left_to_record(run, case):
        return None
    obs, fit = sets.annotations(run, case.set), fits.standard_fit(run, case, case.condition)
    return scores.score(obs, fit) | {"panel": sets.panel(run, case.set), "error_ratio": scores.error_ratio(obs, fit)}


def report(run: Run, rows: pd.DataFrame) -> str:
    rows = pd.concat([rows, _recorded(run, rows)], ignore_index=True).rename(columns={"condition": "clusters"})
    parts = [
        "Peers cluster with Leiden: at resolution 1.0 when k is unknown, and bisected toward k when it is given. "
        "scanpy includes Harmony where there are batches, and scVI is trained once. The error ratio is the error of "
        "the least confident tenth of the cells over that of all; a cell is in error if its type is not the commonest "
        "of its cluster."
    ]
    if rows["is_recorded"].any():
        recorded = rows[rows["is_recorded"].notna()]
        parts.append(f"† From `{run.peers_csv.name}`, and not run here: {', '.join(recorded['set'].unique())}.")
    for panel in sorted(rows["panel"].unique(), reverse=True):
        chosen = rows[rows["panel"] == panel].sort_values("clusters", kind="stable")
        if chosen["is_recorded"].any():
            chosen = chosen.replace({"method": {"scVI": "scVI †"}})
        values = ["ari", "nmi", "f1", "mixing", "found", "types", "error_ratio"]
        parts.append(markdown(means(chosen, ["clusters", "method"], values), f"**Means, {panel}**", error_ratio=1))
        for clusters, each in chosen.groupby("clusters"):
            shown = {"ari": "ARI", "f1": "F1"} | ({"found": "clusters found"} if clusters == K_UNKNOWN else {})
            if clusters == K_GIVEN and panel == "multi-batch":
                shown["mixing"] = "mixing"
            each = each.assign(types=each.groupby("set")["types"].transform("max").map("{:.0f}".format))
            table = spread(each, ["set", "types"], "method", list(shown))
            parts.append(markdown(table, f"**Every {panel} set, {clusters}:** {' / '.join(shown.values())}"))
    return "\n\n".join(parts)


def measure_agreement(run: Run, case: Case) -> Record | None:
    """Compare a seed with the next one, and the last with the first: all pairs, if there are three."""
    seeds = list(run.seeds or STUDIES["agreement"].seeds)
    if len(seeds) < 3:
        return None
    pair = case, case._replace(seed=seeds[(seeds.index(case.seed) + 1) % len(seeds)])
    labels = [fits.standard_fit(run, each, case.condition).labels for each in pair]
    return {"ari": adjusted_rand_score(*labels), "panel": sets.panel(run, case.set)}


def _is_left_to_record(run: Run, case: Case) -> bool:
    return case.method == "scVI" and run.peers_csv is not None and not fits.scvi_path(run, case.set).exists()


def _recorded(run: Run, rows: pd.DataFrame) -> pd.DataFrame:
    """Give scVI's recorded scores on the sets where others were run and it was not."""
    if run.peers_csv is None:
        return pd.DataFrame({"is_recorded": pd.Series(dtype=object)})
    table = pd.read_csv(run.peers_csv)
    table = table[table["peer"] == "scVI"].assign(condition=table["clustering"].map(_RECORDED), method="scVI", seed=0)
    wanted = rows[~rows["set"].isin(rows["set"][rows["method"] == "scVI"])]
    wanted = wanted[["set", "condition", "panel", "types"]].drop_duplicates()
    return wanted.merge(table.drop(columns="panel")).assign(is_recorded=True)


STUDIES = {
    "scores": Study(
        title="Clusters against the published labels",
        measure=measure,
        report=report,
        sets=sets.all_sets,
        methods=_METHODS,
        conditions=(K_GIVEN, K_UNKNOWN),
    ),
    "agreement": Study(
        title="Agreement between seeds",
        measure=measure_agreement,
        report=listing(
            ["panel", "clusters", "method"], ["ari"], "ARI between the labels of two seeds.", condition="clusters"
        ),
        sets=sets.all_sets,
        conditions=(K_GIVEN, K_UNKNOWN),
    ),
}
