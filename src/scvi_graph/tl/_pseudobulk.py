"""Expression between conditions, from counts summed by sample."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from scvi_graph.data import get_counts, shown_names
from scvi_graph.tl._arguments import check_range, get_groups
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.tl._expression import sum_by_group
from scvi_graph.tl._gene_lists import stack_groups
from scvi_graph.tl._samples import NotComparableError, Samples, read_samples, report_skipped
from scvi_graph.utils.parallel import n_threads, progress

MIN_CELLS = 10
_GENES_PER_PROCESS = 256  # Fewer are fitted before a process has started.
_FROM_DESEQ2 = {
    "log2FoldChange": "log2_fold_change",
    "lfcSE": "standard_error",
    "baseMean": "mean_count",
    "stat": "score",
    "pvalue": "p_value",
    "padj": "fdr",
}


@with_shared_parameters
def compare_expression(
    adata: AnnData,
    groupby: str | None = "cluster",
    condition_key: str = "condition",
    sample_key: str = "sample",
    *,
    contrast: Sequence[str] | None = None,
    pair_key: str | None = None,
    categorical_covariate_keys: Sequence[str] | None = None,
    continuous_covariate_keys: Sequence[str] | None = None,
    min_cells: int = MIN_CELLS,
    fdr_target: float = 0.05,
    layer: str | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Find the genes that differ between two conditions in each group, with samples as the replicates.

    Each group's counts are summed by sample, rounded, and tested with PyDESeq2's Wald test under the design
    `~ pair + covariates + condition`.

    Parameters
    ----------
    groupby
        Column of `obs` with the groups, such as clusters; `None` takes all cells together.
    min_cells
        A sample with fewer cells in a group is left out of that group's test.
    n_jobs
        Number of processes; all cores by default.

    Returns
    -------
    A row for each group and each gene that it has counts of, strongest evidence first:

    - `group`, `gene`, and the tested `condition` with its `reference`;
    - `log2_fold_change`, positive if higher in `condition`, its `standard_error`, and their ratio, the `score`;
    - `mean_count`, the mean of the samples' normalised sums;
    - `p_value`, `fdr` within the group, and the call, `is_de_fdr_0.05` (named after `fdr_target`). PyDESeq2 gives no
      `p_value` to a gene that one outlying sample drives, and no `fdr` to one too weak to be called.

    `attrs["skipped"]` maps each group that could not be tested to the reason.
    """
    check_range("min_cells", min_cells, 1)
    check_range("fdr_target", fdr_target, 0, 1)
    check_range("n_jobs", n_jobs, 1)
    covariates = categorical_covariate_keys, continuous_covariate_keys
    samples = read_samples(adata, condition_key, sample_key, contrast, pair_key, *covariates)
    groups = get_groups(adata, groupby)
    sizes = samples.count_cells(groups)
    (sums,) = sum_by_group(get_counts(adata, layer), samples.places(groups), sizes.size, ["raw"])
    sums = sums.reshape(*sizes.shape, -1)

    genes, tables, skipped = shown_names(adata), {}, {}
    for code, group in progress(list(enumerate(groups.categories)), "Comparing conditions"):
        try:
            table = fit_deseq2(sums[code], sizes[code], samples, min_cells, fdr_target, n_jobs)
        except NotComparableError as reason:
            skipped[group] = str(reason)
        else:
            table = table.assign(gene=genes, condition=samples.contrast[0], reference=samples.contrast[1])
            tables[group] = table[table["mean_count"] > 0].sort_values("p_value", kind="stable")
    result = stack_groups(tables, ["gene", "condition", "reference", *_FROM_DESEQ2.values()])
    result[f"is_de_fdr_{fdr_target}"] = result["fdr"] <= fdr_target
    return report_skipped(result, skipped)


def fit_deseq2(
    sums: np.ndarray, sizes: np.ndarray, samples: Samples, min_cells: int, fdr_target: float, n_jobs: int | None
) -> pd.DataFrame:
    """Test sums of replicates x genes, in the replicates that have enough cells. The result has a row for each gene."""
    from pydeseq2.dds import DeseqDataSet  # Seconds to import, and most tools do without.
    from pydeseq2.ds import DeseqStats

    counts = np.rint(sums).astype(np.int64)
    used = (sizes >= min_cells) & counts.any(axis=1)
    # Positions stand for all names, which may repeat, or hold characters that a formula would run.
    design = pd.DataFrame(samples.design(used, f"sample(s) of {min_cells} cells or more")).rename(str, axis=0)
    design = design.rename(columns=str)
    n_jobs = n_jobs or min(n_threads(), 1 + counts.shape[1] // _GENES_PER_PROCESS)
    with warnings.catch_warnings(action="ignore"):  # They announce fallbacks that PyDESeq2 takes by itself.
        data = DeseqDataSet(counts=counts[used], metadata=design[[]], design=design, n_cpus=n_jobs, quiet=True)
        data.deseq2()
        test = DeseqStats(data, np.eye(design.shape[1])[-1], alpha=fdr_target, n_cpus=n_jobs, quiet=True)
        test.summary()
    return test.results_df.rename(columns=_FROM_DESEQ2).reset_index(drop=True)
