"""Donors of one condition are split at random into two groups, with and without a planted difference."""

import os
import time

import anndata
import numpy as np
import pandas as pd
import psutil
from anndata import AnnData
from pydeseq2.dds import DeseqDataSet
from pydeseq2.ds import DeseqStats
from scipy import sparse, special, stats

from benchmarks import large, plots, sets
from benchmarks.study import SIMULATED, Case, Record, Run, Study, sizes
from benchmarks.tables import listing, markdown
from scvi_graph import tl

_DONORS = "onek1k_40_donors"
_CHANGED_TYPE = "cd4nc"
_N_PER_SIDE = 8
_N_THINNED = 40
_N_WELL_EXPRESSED = 100
_N_SAMPLES = 100
_FDR = 0.05
_NAMES = {"log2_fold_change": "log2FoldChange", "p_value": "pvalue", "fdr": "padj"}
_SPLITS = tuple(range(50))


def split(run: Run, case: Case) -> tuple[AnnData, np.ndarray, np.random.Generator]:
    """Give the cells of two groups of donors, and mark those of the changed type in the treated group."""
    adata, rng = sets.load(run, case.set), np.random.default_rng(case.seed)
    donors = rng.permutation(sorted(adata.obs["batch"].unique()))[: 2 * _N_PER_SIDE]
    adata = adata[adata.obs["batch"].isin(donors)].copy()
    treated = adata.obs["batch"].isin(donors[:_N_PER_SIDE]).to_numpy()
    adata.obs["sample"], adata.obs["condition"] = adata.obs["batch"], np.where(treated, "treated", "control")
    return adata, treated & (adata.obs[sets.LABEL] == _CHANGED_TYPE).to_numpy(), rng


def called_genes(adata: AnnData, method: str) -> pd.DataFrame:
    if method == "compare_expression":
        return tl.compare_expression(adata, sets.LABEL, n_jobs=1).query("`is_de_fdr_0.05`")
    tables = [
        tl.differential_expression(adata[rows], "condition", "treated", "control").assign(group=group)
        for group, rows in adata.obs.groupby(sets.LABEL, observed=True).indices.items()
    ]
    return pd.concat(tables).query("`is_de_fdr_0.05`").reset_index()


def null(run: Run, case: Case) -> Record:
    n_called = len(called_genes(split(run, case)[0], case.method))
    return {"genes_called": n_called, "splits_under_5": float(n_called < 5)}


def thinned(run: Run, case: Case) -> Record:
    adata, changed, rng = split(run, case)
    of_type = (adata.obs[sets.LABEL] == _CHANGED_TYPE).to_numpy()
    counts = adata.X.toarray().astype(int)
    genes = rng.choice(counts[of_type].sum(axis=0).argsort()[-_N_WELL_EXPRESSED:], _N_THINNED, replace=False)
    counts[np.ix_(changed, genes)] = rng.binomial(counts[np.ix_(changed, genes)], 0.25)
    adata.X = sparse.csr_matrix(counts)
    called = called_genes(adata[of_type], case.method)["gene"]
    is_true = called.isin(adata.var_names[genes])
    return {"share_found": is_true.sum() / _N_THINNED, "other_genes_called": int((~is_true).sum())}


def abundance(run: Run, case: Case) -> Record:
    adata, changed, rng = split(run, case)
    if case.condition == "cut":
        adata = adata[~changed | (rng.random(adata.n_obs) < 1 / 3)]
    if case.method == "compare_abundance":
        called = tl.compare_abundance(adata, sets.LABEL).set_index("group")["is_changed"]
    else:
        table = pd.crosstab([adata.obs["condition"], adata.obs["sample"].astype(str)], adata.obs[sets.LABEL])
        logits = special.logit((table + 0.5).div(table.sum(axis=1) + 1, axis=0))
        p_values = stats.ttest_ind(logits.loc["treated"], logits.loc["control"]).pvalue
        called = pd.Series(stats.false_discovery_control(p_values) <= _FDR, table.columns)
    return {"any": called.any(), _CHANGED_TYPE: called[_CHANGED_TYPE], "another": called.drop(_CHANGED_TYPE).any()}


def agreement(run: Run, case: Case) -> Record:
    adata = split(run, case)[0]
    ours = tl.compare_expression(adata, sets.LABEL, n_jobs=1).set_index(["group", "gene"])
    theirs = pd.concat({group: _pydeseq2(adata[adata.obs[sets.LABEL] == group]) for group in ours.index.unique(0)})
    theirs = theirs.loc[ours.index]
    # A value that only one side lacks counts as a large difference.
    return {name: (ours[name].fillna(9) - theirs[other].fillna(9)).abs().max() for name, other in _NAMES.items()}


def _pydeseq2(cells: AnnData) -> pd.DataFrame:
    by_sample = cells.to_df().groupby(cells.obs["sample"].astype(str))
    sums = by_sample.sum()[by_sample.size() >= 10].astype(int)
    conditions = cells.obs.groupby(cells.obs["sample"].astype(str))[["condition"]].first().loc[sums.index]
    data = DeseqDataSet(counts=sums, metadata=conditions, design="~condition", n_cpus=1, quiet=True)
    data.deseq2()
    test = DeseqStats(data, ["condition", "treated", "control"], n_cpus=1, quiet=True)
    test.summary()
    return test.results_df


def scale(run: Run, case: Case) -> Record:
    path = large.cells_file(run, SIMULATED, int(case.condition))
    adata = anndata.read_h5ad(path, backed="r" if case.method == "backed" else None)
    adata.obs["sample"] = np.random.default_rng(case.seed).integers(_N_SAMPLES, size=adata.n_obs)
    adata.obs["condition"] = adata.obs["sample"] % 2
    start = time.perf_counter()
    tl.compare_expression(adata, sets.LABEL, min_cells=adata.n_obs)  # It sums the counts, and then skips every test.
    summed = time.perf_counter()
    tl.compare_expression(adata, sets.LABEL)
    end = time.perf_counter()
    workers = [child for child in psutil.Process().children() if sum(child.cpu_times()[:2]) > 1]
    return {"summing": summed - start, "in_all": end - summed, "workers": len(workers), "cores": os.process_cpu_count()}


_GENE_TESTS = ("compare_expression", "by-cell")
STUDIES = {
    "null": Study(
        title="No true difference",
        measure=null,
        report=listing(["method"], ["genes_called", "splits_under_5"], "Genes called in all types.", genes_called=1),
        sets=[_DONORS],
        methods=_GENE_TESTS,
        on_request=(),
        seeds=_SPLITS,
    ),
    "thinned": Study(
        title="Genes thinned to a quarter",
        measure=thinned,
        report=listing(["method"], ["share_found", "other_genes_called"], "Of 40 thinned genes."),
        sets=[_DONORS],
        methods=_GENE_TESTS,
        on_request=(),
        seeds=_SPLITS,
    ),
    "abundance": Study(
        title="A type cut to a third",
        measure=abundance,
        plot=lambda rows: plots.dots(
            rows, {_CHANGED_TYPE: "share of splits that call the type", "another": "that call another"}, "condition"
        ),
        report=listing(["condition", "method"], ["any", _CHANGED_TYPE, "another"], "Share of splits with a call."),
        sets=[_DONORS],
        methods=("compare_abundance", "t-test-on-logits"),
        on_request=(),
        conditions=("unchanged", "cut"),
        seeds=_SPLITS,
    ),
    "agreement": Study(
        title="PyDESeq2 called directly",
        measure=agreement,
        report=lambda _, rows: markdown(rows[["seed", *_NAMES]], "Largest difference.", **dict.fromkeys(_NAMES, 7)),
        sets=[_DONORS],
        methods=("compare_expression",),
        on_request=(),
    ),
    "scale": Study(
        title="Many cells of 100 samples",
        measure=scale,
        report=listing(["cells", "method"], ["summing", "in_all", "workers", "cores"], "Seconds.", "cells"),
        methods=("in-memory", "backed"),
        on_request=(),
        conditions=sizes(1_000_000),
        seeds=(0,),
    ),
}
