"""The genes that set each group of cells apart."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import stats

from scvi_graph.data import get_counts, shown_names
from scvi_graph.tl._arguments import check_choice, check_range, get_groups
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.tl._expression import sum_by_group
from scvi_graph.tl._rank_sum import rank_sum_scores


@with_shared_parameters
def markers(
    adata: AnnData,
    groupby: str = "cluster",
    *,
    method: Literal["wilcoxon", "cosg"] = "wilcoxon",
    n_genes: int | None = None,
    min_pct: float = 0.25,
    min_log2_fold_change: float = 0.5,
    max_p_adjusted: float = 0.05,
    layer: str | None = None,
) -> pd.DataFrame:
    """Find the genes that are higher in each group than in all other cells.

    The defaults are the scMGCA paper's thresholds for Seurat's `FindAllMarkers`. Clusters are made to
    differ, so p-values from the data that made them are optimistic: rank by them, but do not read
    them as evidence that a cluster is real.

    Parameters
    ----------
    method
        `"wilcoxon"` scores by the z-score of the rank-sum test. `"cosg"` scores by `c^3 / sum(c^2)`, where
        `c` is the cosine similarity of a gene's log expression with a group's indicator and the sum runs
        over groups; it favours genes that are silent elsewhere.
    n_genes
        The most markers to keep for each group; by default all that pass the thresholds.
    min_pct
        Smallest share of the group's cells in which a marker is detected.
    min_log2_fold_change
        Smallest fold change: `log2(mean inside + 1) - log2(mean outside + 1)` of counts per 10,000.
    max_p_adjusted
        Largest p-value after Bonferroni's correction for all genes. COSG has no p-values.

    Returns
    -------
    One row for each marker of each group, best first: `group`, `gene`, `score`, `log2_fold_change`,
    `pct_in`, `pct_out` and, for Wilcoxon, `p_value` and `p_adjusted`. A single group has no markers.
    """
    check_choice("method", method, ["wilcoxon", "cosg"])
    check_range("n_genes", n_genes, 1)
    check_range("min_pct", min_pct, 0, 1)
    check_range("max_p_adjusted", max_p_adjusted, 0, 1)
    groups = get_groups(adata, groupby)
    counts = get_counts(adata, layer)
    sizes = groups.value_counts().to_numpy()[:, None]
    statistics = ["detected", "normalized"] + (["log", "log_squared"] if method == "cosg" else [])
    detected, normalized, *logs = sum_by_group(counts, groups.codes, len(sizes), statistics)

    pct_in, pct_out = _means_inside_and_outside(detected, sizes)
    mean_in, mean_out = _means_inside_and_outside(normalized, sizes)
    fold_change = np.log2((mean_in + 1) / (mean_out + 1))
    kept = (pct_in >= min_pct) & (fold_change >= min_log2_fold_change) & (sizes < sizes.sum())
    columns = {"log2_fold_change": fold_change, "pct_in": pct_in, "pct_out": pct_out}
    if method == "cosg":
        scores = _cosg_scores(logs[0], logs[1], sizes)
    else:
        scores = rank_sum_scores(counts, groups.codes, len(sizes), detected.sum(axis=0) * kept.any(axis=0))
        columns["p_value"] = 2 * stats.norm.sf(np.abs(scores))
        columns["p_adjusted"] = np.minimum(columns["p_value"] * adata.n_vars, 1)
        kept &= columns["p_adjusted"] <= max_p_adjusted

    group, gene = np.nonzero(kept)
    order = np.lexsort((-scores[group, gene], group))
    group, gene = group[order], gene[order]
    table = pd.DataFrame(
        {"group": groups.categories[group], "gene": shown_names(adata)[gene]}
        | {name: values[group, gene] for name, values in ({"score": scores} | columns).items()}
    )
    return table if n_genes is None else table.groupby("group").head(n_genes).reset_index(drop=True)


@with_shared_parameters
def expressed_genes(
    adata: AnnData, groupby: str = "cluster", *, min_pct: float = 0.25, layer: str | None = None
) -> list[str]:
    """List the genes that could have been markers: the background for :func:`~scvi_graph.tl.enrich`.

    Parameters
    ----------
    min_pct
        Smallest share of cells, in at least one group, in which a gene is detected. Use the value given
        to :func:`markers`.
    """
    check_range("min_pct", min_pct, 0, 1)
    groups = get_groups(adata, groupby)
    sizes = groups.value_counts().to_numpy()[:, None]
    (detected,) = sum_by_group(get_counts(adata, layer), groups.codes, len(sizes), ["detected"])
    return list(shown_names(adata)[((detected / sizes >= min_pct) & (detected > 0)).any(axis=0)])


def _means_inside_and_outside(sums: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return sums / sizes, (sums.sum(axis=0) - sums) / np.maximum(sizes.sum() - sizes, 1)


def _cosg_scores(sums: np.ndarray, sums_of_squares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    tiny = np.finfo(float).tiny  # Genes that are zero everywhere score 0.
    cosines = sums / np.sqrt(sizes * sums_of_squares.sum(axis=0) + tiny)
    return cosines**3 / (np.square(cosines).sum(axis=0) + tiny)
