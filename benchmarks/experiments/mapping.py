"""New cells on a trained reference. An unassigned cell counts as wrong."""

import time
from typing import Any

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.metrics import roc_auc_score

from benchmarks import designs, fits, large, peers, plots, scores, sets
from benchmarks.sets import LABEL
from benchmarks.study import MODELS, Case, Record, Run, Study, sizes
from benchmarks.tables import listing, markdown, means, spread

_UNASSIGNED, _REGRESSION = "unassigned", "regression"
_SMALL_SETS = ["cellbench_celseq2_dropseq", "kang_ifnb_small", "panc8_small"]
_MOST_QUERIES = 4
_REJECTED = 0.05
_SCARCHES_UP_TO = 20_000
_N_ALONE = 100


def query_batches(run: Run, name: str) -> list[str]:
    """Give all batches, or a few that are evenly spaced from the largest to the smallest."""
    names = sets.annotations(run, name)["batch"].value_counts().index
    return list(names[np.unique(np.linspace(0, len(names) - 1, _MOST_QUERIES).round().astype(int))])


def leave_out(adata: AnnData, batch: str) -> tuple[AnnData, AnnData]:
    is_query = (adata.obs["batch"] == batch).to_numpy()
    return adata[~is_query].copy(), adata[is_query].copy()


def answers(run: Run, case: Case, reference: AnnData, query: AnnData) -> tuple[pd.DataFrame, np.ndarray]:
    """Give the query's probabilities of each label, and how novel each cell is. The query's own labels are withheld."""
    query = AnnData(query.X, obs=query.obs.drop(columns=LABEL), var=query.var)
    if case.method in MODELS:
        mapped = _mapped(run, _reference_model(run, case, reference), query)
        return mapped.predict_labels(soft=True), mapped.cell_summary()["novelty"].to_numpy()
    if case.method == _REGRESSION:
        table = peers.regression_probabilities(reference, query, reference.obs[LABEL])
    else:
        model = peers.scvi_model(reference, "batch", **run.training)
        table = peers.scarches_votes(model, query, reference.obs[LABEL], **run.training)
    return table, 1 - table.max(axis=1).to_numpy()


def accuracy(table: pd.DataFrame, truth: pd.Series) -> Record:
    """Score the cells of the types that the reference has."""
    is_known = truth.isin(table.columns).to_numpy()
    table, truth = table[is_known], np.asarray(truth)[is_known]
    named = table.idxmax(axis=1).to_numpy()
    error = scores.calibration_error(table.max(axis=1).to_numpy(), named == truth)
    return {"accuracy": np.mean(named == truth), "unassigned": np.mean(named == _UNASSIGNED), "calibration": error}


def transfer(run: Run, case: Case) -> Record | None:
    if case.method not in MODELS and case.seed:
        return None
    reference, query = leave_out(sets.load(run, case.set), case.condition)
    return accuracy(answers(run, case, reference, query)[0], query.obs[LABEL])


def report_transfer(_: Run, rows: pd.DataFrame) -> str:
    caption = (
        f"Up to {_MOST_QUERIES} batches of each set are the query in turn. Scores are over the types that the "
        "reference has. `calibration` is the expected calibration error in ten bins. `regression` is a logistic "
        "regression on z-scored log counts, as in CellTypist; scVI maps with scArches, and 15 neighbours vote."
    )
    overall = markdown(means(rows, ["method"], ["accuracy", "unassigned", "calibration"]), caption)
    each = markdown(spread(rows, ["set"], "method", ["accuracy", "calibration"]), "Accuracy / calibration error.")
    return f"{overall}\n\n{each}"


def other_protocol(run: Run, case: Case) -> Record:
    reference, query = sets.load(run, case.set).copy(), designs.teaseq(run)
    table = answers(run, case, reference, query)[0]
    named, truth = designs.lineages(table.idxmax(axis=1)), designs.lineages(query.obs[LABEL])
    is_unassigned = table.idxmax(axis=1) == _UNASSIGNED
    return {"accuracy": np.mean((named == truth)[pd.notna(truth)]), "unassigned": is_unassigned.mean()}


def other_tissue(run: Run, case: Case) -> Record:
    table = answers(run, case, sets.load(run, case.set).copy(), sets.load(run, case.condition))[0]
    return {"unassigned": np.mean(table.idxmax(axis=1) == _UNASSIGNED)}


def withheld(run: Run, case: Case) -> Record | None:
    if case.method not in MODELS and case.seed:
        return None
    adata = sets.load(run, case.set)
    reference, query = leave_out(adata, sets.home_batch(adata, case.condition))
    reference = reference[reference.obs[LABEL] != case.condition].copy()
    table, novelty = answers(run, case, reference, query)
    is_withheld, is_known = np.asarray(query.obs[LABEL] == case.condition), np.asarray(query.obs[LABEL].isin(table))
    found = {
        "caught": scores.caught(novelty[is_withheld], novelty[is_known], _REJECTED),
        "auroc": roc_auc_score(is_withheld[is_withheld | is_known], novelty[is_withheld | is_known]),
    }
    is_unassigned = np.asarray(table.idxmax(axis=1) == _UNASSIGNED)
    if case.method in MODELS:
        found |= {"unassigned": is_unassigned[is_withheld].mean(), "known_unassigned": is_unassigned[is_known].mean()}
    return found


def report_withheld(_: Run, rows: pd.DataFrame) -> str:
    caption = (
        "The query is the batch with most of the type, and the reference lacks both. `caught` is the share of the type "
        f"beyond the threshold that rejects {_REJECTED:.0%} of the known cells; `unassigned` is by the default one."
    )
    overall = markdown(means(rows, ["method"], ["caught", "auroc", "unassigned", "known_unassigned"]), caption)
    each = spread(rows.rename(columns={"condition": "type"}), ["set", "type"], "method", ["caught"])
    return f"{overall}\n\n{markdown(each, 'The share caught of each type.')}"


def speed(run: Run, case: Case) -> Record | None:
    if case.method == "scVI" and int(case.condition) > _SCARCHES_UP_TO:
        return None
    reference = sets.load(run, case.set).copy()
    query = anndata.read_h5ad(large.cells_file(run, case.set, int(case.condition)))
    truth, query.obs["batch"] = query.obs.pop(LABEL), "query"
    if case.method == "scVI":  # The query's time does not depend on how long the reference was trained.
        model = peers.scvi_model(reference, "batch", **run.training | {"max_epochs": 2})
        start = time.perf_counter()
        peers.scarches_votes(model, query, reference.obs[LABEL], **run.training)
        return {"seconds": time.perf_counter() - start}
    model = _reference_model(run, case, reference)
    start = time.perf_counter()
    named = _mapped(run, model, query).predict_labels()
    return {"seconds": time.perf_counter() - start, "accuracy": np.mean(np.asarray(named) == np.asarray(truth))}


def report_speed(_: Run, rows: pd.DataFrame) -> str:
    scvi = rows[rows["method"] == "scVI"].groupby("condition")["seconds"].mean()
    rows = rows.assign(cells=rows["condition"], times_faster_than_scVI=rows["condition"].map(scvi) / rows["seconds"])
    table = means(rows, ["cells", "method"], ["seconds", "times_faster_than_scVI", "accuracy"])
    caption = "From the query's counts in memory to its labels. Its cells are drawn around the reference's."
    return markdown(table, caption, times_faster_than_scVI=1)


def companions(run: Run, case: Case) -> Record:
    adata = sets.load(run, case.set)
    model = fits.train(run, case, adata)
    labels = np.asarray(model.predict())
    fifth, alone = (sets.sample(adata.n_obs, n_cells, case.seed) for n_cells in (adata.n_obs // 5, _N_ALONE))
    same = np.asarray(model.predict(adata[fifth].copy())) == labels[fifth]
    return {
        "a_fifth": same.mean(),
        "its_worst_cluster": min(same[labels[fifth] == cluster].mean() for cluster in set(labels[fifth])),
        "one_at_a_time": np.mean([model.predict(adata[[row]].copy()).iloc[0] == labels[row] for row in alone]),
    }


def _reference_model(run: Run, case: Case, reference: AnnData) -> Any:
    return fits.train(run, case, reference, setup={"batch_key": sets.batch_key(reference.obs), "labels_key": LABEL})


def _mapped(run: Run, model: Any, query: AnnData) -> Any:
    return model.load_query_data(query, model, accelerator=run.accelerator)


STUDIES = {
    "transfer": Study(
        title="Labels for a held-out batch",
        measure=transfer,
        report=report_transfer,
        plot=lambda rows: plots.dots(rows, {"accuracy": "accuracy", "calibration": "calibration error"}),
        sets=sets.multi_batch,
        methods=(*MODELS, _REGRESSION),
        on_request=("scVI",),
        conditions=query_batches,
    ),
    "protocol": Study(
        title="Labels for blood cells of another protocol",
        measure=other_protocol,
        report=listing(["method"], ["accuracy", "unassigned"], "From 10x to TEA-seq, scored by lineage."),
        sets=["pbmc3k_seurat"],
        methods=(*MODELS, _REGRESSION),
        on_request=(),
    ),
    "tissue": Study(
        title="Cells of another tissue",
        measure=other_tissue,
        report=listing(["query", "method"], ["unassigned"], "The reference is blood.", condition="query"),
        sets=["pbmc3k_seurat"],
        methods=MODELS,
        on_request=(),
        conditions=("cellbench_celseq2_dropseq",),
    ),
    "withheld": Study(
        title="Types withheld from the reference",
        measure=withheld,
        report=report_withheld,
        sets=_SMALL_SETS,
        methods=MODELS,
        on_request=("scVI",),
        conditions=sets.type_names,
    ),
    "speed": Study(
        title="Seconds to label a query",
        measure=speed,
        report=report_speed,
        sets=["kang_ctrl_8donors"],
        methods=(*MODELS, "scVI"),
        on_request=(),
        conditions=sizes(5000, 1_000_000),
        seeds=[0],
    ),
    "companions": Study(
        title="Training cells passed again, in other company",
        measure=companions,
        report=listing(
            ["set", "method"],
            ["a_fifth", "its_worst_cluster", "one_at_a_time"],
            f"Share that keep their label, k unknown: of a random fifth, and of {_N_ALONE} cells passed alone.",
        ),
        sets=[*_SMALL_SETS, "baron_mouse", "pbmc3k_seurat"],
        methods=MODELS,
    ),
}
