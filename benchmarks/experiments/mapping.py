"""New cells on a trained model."""

import time
from typing import Any

import numpy as np
from anndata import AnnData
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from benchmarks import fits, peers, scores, sets
from benchmarks.study import MODELS, Case, Record, Run, Study
from benchmarks.tables import crossing, listing, markdown, means, spread

_SETS = ["cellbench_celseq2_dropseq", "kang_ifnb_small", "panc8_small"]
_GENES_KEPT = 0.9
_N_ALONE = 100


def batch_names(run: Run, name: str) -> list[str]:
    return sorted(sets.annotations(run, name)["batch"].unique())


def leave_out(adata: AnnData, batch: str, seed: int) -> tuple[AnnData, AnnData]:
    """Give the other batches, and this one without a tenth of its genes."""
    is_query = (adata.obs["batch"] == batch).to_numpy()
    genes = sets.sample(adata.n_vars, round(_GENES_KEPT * adata.n_vars), seed)
    return adata[~is_query].copy(), adata[is_query, genes].copy()


def transfer(run: Run, case: Case) -> list[Record] | None:
    reference, query = leave_out(sets.load(run, case.set), case.condition, case.seed)
    truth = np.asarray(query.obs.pop(sets.LABEL))
    is_known = np.isin(truth, reference.obs[sets.LABEL].unique())

    def accuracy(predicted: Any) -> float:
        return np.mean(np.asarray(predicted)[is_known] == truth[is_known])

    if case.method == "scVI" and case.seed:
        return None
    if case.method == "scVI":
        model = peers.scvi_model(reference, "batch", **run.training)
    else:
        model = _reference_model(run, case, reference)
        model.rename_clusters(scores.commonest_types(reference.obs, model.predict()))
    voters = KNeighborsClassifier(15).fit(model.get_latent_representation(), np.asarray(reference.obs[sets.LABEL]))

    start = time.perf_counter()
    if case.method == "scVI":
        voted = voters.predict(peers.scarches_embedding(model, query, **run.training))
        return [{"query": "trained", "by_neighbours": accuracy(voted), "seconds": time.perf_counter() - start}]
    mapped, records = model.load_query_data(query, model, accelerator=run.accelerator), []
    for step in ("untrained", "trained"):
        if step == "trained":
            mapped.train(**run.training)
        named, voted = mapped.predict(), voters.predict(mapped.get_latent_representation())
        found = {"by_cluster": accuracy(named), "by_neighbours": accuracy(voted)}
        records.append({"query": step, **found, "seconds": time.perf_counter() - start})
    return records


def report_transfer(_: Run, rows: Any) -> str:
    caption = (
        "Each batch in turn is the query, without a tenth of its genes. Accuracy is over the types that the reference "
        "has: by the commonest type of the cell's cluster (k given), or by the vote of 15 reference neighbours. "
        "Seconds run from the query's counts to its labels. scVI maps with scArches."
    )
    overall = means(rows, ["method", "query"], ["by_cluster", "by_neighbours", "seconds"])
    each = spread(rows, ["method", "query"], "set", ["by_cluster", "by_neighbours"])
    return f"{markdown(overall, caption, seconds=2)}\n\n{markdown(each, 'By cluster / by neighbours.')}"


def novelty(run: Run, case: Case) -> Record:
    adata = sets.load(run, case.set)
    reference, query = leave_out(adata, sets.home_batch(adata, case.condition), case.seed)
    model = _reference_model(run, case, reference[reference.obs[sets.LABEL] != case.condition].copy())
    cells = model.load_query_data(query, model, accelerator=run.accelerator).cell_summary()
    is_withheld = (query.obs[sets.LABEL] == case.condition).to_numpy()
    flags = cells["is_novel"].to_numpy()
    flagged = {"withheld_flagged": flags[is_withheld].mean(), "others_flagged": flags[~is_withheld].mean()}
    return {"auroc": roc_auc_score(is_withheld, cells["novelty"])} | flagged


def report_novelty(run: Run, rows: Any) -> str:
    caption = "The query is the batch with most of the type, without a tenth of its genes. The reference lacks both."
    overall = markdown(means(rows, ["method"], ["auroc", "withheld_flagged", "others_flagged"]), caption)
    each = crossing(["set", "type"], "method", ["auroc"], "AUROC of `novelty` for each type.")
    return f"{overall}\n\n{each(run, rows.rename(columns={'condition': 'type'}))}"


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
    # Even a reference of one batch needs the key, by which the query's batch is known to be new.
    return fits.train(run, case, reference, sets.n_types(reference), setup={"batch_key": "batch"})


STUDIES = {
    "transfer": Study(
        title="Label transfer to a new batch",
        measure=transfer,
        report=report_transfer,
        sets=_SETS,
        methods=(*MODELS, "scVI"),
        conditions=batch_names,
    ),
    "novelty": Study(
        title="Types withheld from the reference",
        measure=novelty,
        report=report_novelty,
        sets=_SETS,
        methods=MODELS,
        conditions=sets.type_names,
    ),
    "companions": Study(
        title="Training cells passed again, in other company",
        measure=companions,
        report=listing(
            ["set", "method"],
            ["a_fifth", "its_worst_cluster", "one_at_a_time"],
            f"Share that keep their label, k unknown: of a random fifth, and of {_N_ALONE} cells passed alone.",
        ),
        sets=[*_SETS, "baron_mouse", "pbmc3k_seurat"],
        methods=MODELS,
    ),
}
