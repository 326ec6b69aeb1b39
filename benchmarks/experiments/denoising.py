"""Learn from a binomial half of the counts, and predict the other half."""

import numpy as np
from anndata import AnnData
from scipy.special import kl_div
from sklearn.neighbors import kneighbors_graph

from benchmarks import fits, peers, sets
from benchmarks.study import MODELS, Case, Record, Run, Study
from benchmarks.tables import crossing

_FLOOR = 0.01  # of each prediction is the gene's mean, or a predicted zero would cost infinitely much


def measure(run: Run, case: Case) -> Record | None:
    if case.method == "scVI" and case.seed:
        return None
    seen, unseen = sets.halves(sets.load(run, case.set), case.seed)
    counts = peers.variable_counts(seen, sets.batch_key(seen.obs))
    truth = unseen[:, counts.var_names].X.toarray()
    average = _shares(np.asarray(counts.X.sum(axis=0)))
    shares = (1 - _FLOOR) * _shares(predict(run, case, seen, counts)) + _FLOOR * average
    expected = shares * truth.sum(axis=1, keepdims=True)
    return {"deviance": 2 * kl_div(truth, expected).mean()}


def predict(run: Run, case: Case, seen: AnnData, counts: AnnData) -> np.ndarray:
    """Give each cell's expression of the genes in `counts`, up to a factor."""
    batch_key = sets.batch_key(seen.obs)
    if case.method == "raw":
        return counts.X.toarray()
    if case.method == "gene-mean":
        return np.asarray(counts.X.sum(axis=0))
    if case.method == "15-neighbours":
        graph = kneighbors_graph(peers.scanpy_embedding(seen, seed=case.seed), 15, include_self=True)
        return (graph @ counts.X).toarray()
    if case.method == "scVI":
        return peers.scvi_model(seen, batch_key, **run.training).get_normalized_expression(return_numpy=True)
    model = fits.train(run, case, seen, genes=counts.var_names)
    return model.get_normalized_expression(gene_list=counts.var_names, return_numpy=True)


def _shares(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float64) + 1e-9
    return values / values.sum(axis=1, keepdims=True)


STUDIES = {
    "halves": Study(
        title="Denoising",
        measure=measure,
        report=crossing(
            ["method"],
            "set",
            ["deviance"],
            "Mean Poisson deviance of the held-out half; lower is better. All methods predict the same 2,000 variable "
            "genes, are scaled to each cell's held-out total, and get 1% of the gene means mixed in.",
        ),
        sets=["baron_mouse", "kang_ifnb_small", "pbmc3k_seurat"],
        methods=(*MODELS, "raw", "gene-mean", "15-neighbours", "scVI"),
        on_request=("ZIGACL-paper",),
    )
}
