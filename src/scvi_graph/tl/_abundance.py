"""The sizes of groups between conditions."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import stats

from scvi_graph.tl._arguments import check_range, get_groups
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.tl._samples import NotComparableError, Samples, read_samples, report_skipped

_PRIOR_CELLS = 0.5  # They keep the fold change finite where a condition lacks a group.
_COLUMNS = ["log2_fold_change", "score", "p_value"]


@with_shared_parameters
def compare_abundance(
    adata: AnnData,
    groupby: str = "cluster",
    condition_key: str = "condition",
    sample_key: str = "sample",
    *,
    contrast: Sequence[str] | None = None,
    pair_key: str | None = None,
    categorical_covariate_keys: Sequence[str] | None = None,
    continuous_covariate_keys: Sequence[str] | None = None,
    fdr_target: float = 0.05,
) -> pd.DataFrame:
    """Find the groups that grow or shrink between two conditions, with samples as the replicates.

    A quasi-binomial regression tests each group's odds against the other groups, of which the steadiest count most.
    Shares sum to one, so a group that shrinks makes all others seem to grow. The group with the strongest significant
    change is therefore set aside and the rest are tested again, until none is significant or half of them are left.

    Returns
    -------
    A row for each group, strongest evidence first:

    - `group`, and the tested `condition` with its `reference`;
    - `share_condition` and `share_reference`, the group's mean share of a sample's cells;
    - `log2_fold_change` of its odds against the groups that were not set aside before it, and the `score`, a t-value;
    - `p_value`, `fdr`, and the call, `is_changed`.

    `attrs["skipped"]` maps each group that could not be tested to the reason.
    """
    check_range("fdr_target", fdr_target, 0, 1)
    covariates = categorical_covariate_keys, continuous_covariate_keys
    samples = read_samples(adata, condition_key, sample_key, contrast, pair_key, *covariates)
    groups = get_groups(adata, groupby)
    sizes = pd.DataFrame(samples.count_cells(groups), groups.categories.rename("group"))
    present = sizes.any(axis=1)
    skipped = dict.fromkeys(sizes.index[~present], "Neither condition has any of its cells.")
    if present.sum() == 1:
        skipped[present.idxmax()] = "It holds every cell, so its share cannot change."
    sizes = sizes.drop(list(skipped))

    shares = sizes / sizes.sum()
    table = pd.DataFrame({"condition": samples.contrast[0], "reference": samples.contrast[1]}, sizes.index)
    table["share_condition"] = shares.loc[:, samples.is_tested].mean(axis=1)
    table["share_reference"] = shares.loc[:, ~samples.is_tested].mean(axis=1)
    table = table.join(_test_in_turn(sizes, samples, fdr_target))
    table["is_changed"] = table["fdr"] <= fdr_target
    return report_skipped(table.sort_values("p_value", kind="stable").reset_index(), skipped)


def _test_in_turn(sizes: pd.DataFrame, samples: Samples, fdr_target: float) -> pd.DataFrame:
    table, left = pd.DataFrame(np.nan, sizes.index, [*_COLUMNS, "fdr"]), sizes
    while len(left):
        used = left.any().to_numpy()
        try:
            table.loc[left.index, _COLUMNS] = _test_odds(left.to_numpy()[:, used], samples.design(used))
        except NotComparableError:  # The groups that were set aside held whole samples.
            break
        table.loc[left.index, "fdr"] = pd.Series(stats.false_discovery_control(table["p_value"]), table.index)
        strongest = table.loc[left.index, "p_value"].idxmin()
        if table.loc[strongest, "fdr"] > fdr_target or len(left) - 1 < max(2, len(sizes) / 2):
            break
        left = left.drop(strongest)
    return table


def _test_odds(sizes: np.ndarray, design: np.ndarray) -> list[tuple[float, float, float]]:
    """Give each group's log2 odds ratio for the design's last column, with the t-value and p-value of its F-test."""
    freedom, totals = len(design) - design.shape[1], sizes.sum(axis=0)
    dispersions = np.array([_fit(cells, totals, totals, design).pearson_chi2 / freedom for cells in sizes])
    steady = sizes / np.maximum(dispersions, 1)[:, None]
    tests = []
    for cells, others in zip(sizes, steady.sum(axis=0) - steady, strict=True):
        trials = cells + others * (totals.sum() - cells.sum()) / others.sum()
        # Samples differ by more than chance, so a very large one tells little more than a usual one.
        weights = np.minimum(trials, np.median(trials))
        full, reduced = (_fit(cells, trials, weights, columns) for columns in (design, design[:, :-1]))
        dispersion = max(full.deviance / freedom, np.mean(weights / trials))  # No less than the noise of counting.
        score = np.sign(full.params[-1]) * np.sqrt(max(reduced.deviance - full.deviance, 0) / dispersion)
        tests.append((full.params[-1] / np.log(2), score, 2 * stats.t.sf(abs(score), freedom)))
    return tests


def _fit(cells: np.ndarray, trials: np.ndarray, weights: np.ndarray, design: np.ndarray) -> Any:
    from statsmodels.genmod.families import Binomial  # Seconds to import, and most tools do without.
    from statsmodels.genmod.generalized_linear_model import GLM

    prior = _PRIOR_CELLS / trials.mean()
    shares = (cells / trials + prior) / (1 + 2 * prior)
    with warnings.catch_warnings(action="ignore"):  # Equal shares in all samples are taken for a separation.
        return GLM(shares, design, Binomial(), var_weights=weights).fit()
