"""Differential expression in scvi-tools' calling convention, by a test that needs no posterior."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import stats

from scvi_graph.data import get_counts, shown_names
from scvi_graph.preprocessing import Counts
from scvi_graph.tl._arguments import as_names, check_choice, check_range, get_groups
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.tl._expression import DEPTH, sum_by_group
from scvi_graph.tl._rank_sum import count_cells, rank_sum_scores

type Selection = str | Sequence[int] | Sequence[bool] | np.ndarray | pd.Series
# Cells' codes (-1 if left out), and the codes to test against all the others, each with its two names.
type Comparison = tuple[np.ndarray, dict[int, tuple[str, str]]]

_PSEUDOCOUNT = 0.01  # One count per million.
_DEPTH_DIFFERS = 2  # The z-score from which a difference in depth is not taken for chance.
_MEANS = ["raw_mean", "non_zeros_proportion", "raw_normalized_mean"]
_STATISTICS = ["score", "lfc_mean", "p_value", "fdr", *(name + side for name in _MEANS for side in "12")]


@with_shared_parameters
def differential_expression(
    adata: AnnData,
    groupby: str | None = None,
    group1: Any = None,
    group2: Any = None,
    idx1: Selection | None = None,
    idx2: Selection | None = None,
    *,
    layer: str | None = None,
    batch_key: str | None = None,
    delta: float = 0.25,
    fdr_target: float = 0.05,
) -> pd.DataFrame:
    """Test every gene for a difference between two populations of cells.

    The test is Wilcoxon's rank sum on counts per 10,000. Ranks also follow sequencing depth, so where the populations
    differ in depth, a gene scores no higher than the difference of its means allows. Cells are the units, so the test
    describes these cells and not their donors, and p-values between clusters of the same data are optimistic.

    Parameters
    ----------
    group1
        A group, or several that are tested in turn; every group by default.
    group2
        The group to compare with; all other cells by default.
    idx1
        The first population, instead of `groupby`: a boolean mask, positions, or a query on `obs` such as
        `"condition == 'stim'"`.
    idx2
        The second population, in the same forms; all other cells by default.
    batch_key
        Column of `obs` with the batches. Cells are then compared only within their batch (van Elteren's
        test), and so is the fold change.
    delta
        Smallest absolute log2 fold change of a gene that is called.
    fdr_target
        Largest false discovery rate (Benjamini-Hochberg, over the detected genes) of a gene that is called.

    Returns
    -------
    A row for each gene in each comparison, indexed by gene, strongest evidence first:

    - `comparison`, `group1`, `group2`;
    - `score`, the z-score, and `lfc_mean`, the log2 fold change, both positive if higher in `group1`;
    - `p_value`, `fdr`, and the call, `is_de_fdr_0.05` (named after `fdr_target`);
    - `raw_mean1`, `non_zeros_proportion1`, `raw_normalized_mean1` (per 10,000), and the same for `group2`.

    A column with a single group gives no rows.
    """
    check_range("delta", delta, 0)
    check_range("fdr_target", fdr_target, 0, 1)
    if groupby is not None and idx1 is None and idx2 is None:
        comparisons = list(_between_groups(get_groups(adata, groupby), group1, group2))
    elif idx1 is not None and groupby is None and group1 is None and group2 is None:
        comparisons = [_between_selections(adata.obs, idx1, idx2)]
    else:
        raise ValueError("Name the cells to compare in one way: groupby (with group1, group2), or idx1 (with idx2).")
    strata = np.zeros(adata.n_obs, int) if batch_key is None else get_groups(adata, batch_key).codes.astype(int)
    counts = get_counts(adata, layer)

    genes = shown_names(adata).rename("gene")
    tables = [table for comparison in comparisons for table in _compare(counts, genes, strata, *comparison)]
    if not tables:
        tables = [pd.DataFrame(index=genes[:0], columns=["comparison", "group1", "group2", *_STATISTICS], dtype=float)]
    result = pd.concat(tables)
    result[f"is_de_fdr_{fdr_target}"] = (result["fdr"] <= fdr_target) & (result["lfc_mean"].abs() >= delta)
    return result


def _between_groups(groups: pd.Categorical, group1: Any, group2: Any) -> Iterator[Comparison]:
    names = list(groups.categories)
    if group1 is None:
        tested = [name for name in names if len(names) > 1 and (group2 is None or name != str(group2))]
    else:
        tested = as_names(group1)
    for name in tested:
        check_choice("group1", name, names)
    if group2 is not None:
        check_choice("group2", str(group2), names)
        for name in tested:
            yield _pair(groups == name, groups == str(group2), (name, str(group2)))
    elif tested:
        if len(names) == 1:
            raise ValueError(f"All cells are in the group {names[0]!r}. Name a column with two groups or more.")
        yield groups.codes.astype(int), {names.index(name): (name, "Rest") for name in tested}


def _between_selections(obs: pd.DataFrame, idx1: Selection, idx2: Selection | None) -> Comparison:
    first = _as_mask(obs, idx1, "idx1")
    if idx2 is None:
        return _pair(first, ~first, ("idx1", "Rest"))
    return _pair(first, _as_mask(obs, idx2, "idx2"), ("idx1", "idx2"))


def _as_mask(obs: pd.DataFrame, selection: Selection, name: str) -> np.ndarray:
    mask = np.zeros(len(obs), dtype=bool)
    try:
        if isinstance(selection, str):
            selection = obs.eval(selection, local_dict={}, global_dict={}).astype("boolean").fillna(False)
        if len(selection):
            mask[np.asarray(list(selection) if isinstance(selection, pd.Series) else selection)] = True
    except (AttributeError, IndexError, KeyError, NameError, SyntaxError, TypeError) as error:
        raise ValueError(
            f"{name} does not select cells ({error}). Pass a boolean mask of length {len(obs)}, integer positions, "
            "or a query on adata.obs such as \"cluster == '0'\"."
        ) from error
    return mask


def _pair(first: np.ndarray, second: np.ndarray, names: tuple[str, str]) -> Comparison:
    for mask, name in zip((first, second), names, strict=True):
        if not mask.any():
            raise ValueError(f"{name} holds no cells. Both populations need some.")
    if n_shared := int((first & second).sum()):
        raise ValueError(f"{names[0]} and {names[1]} share {n_shared} cells. Compare populations that do not overlap.")
    return np.select([first, second], [0, 1], -1), {0: names}


def _compare(
    counts: Counts, genes: pd.Index, strata: np.ndarray, codes: np.ndarray, tested: dict[int, tuple[str, str]]
) -> Iterator[pd.DataFrame]:
    n_groups = int(codes.max()) + 1
    sizes = count_cells(codes, n_groups, strata)
    places = np.where(codes < 0, -1, strata * n_groups + codes)
    raw, detected = sum_by_group(counts, codes, n_groups, ["raw", "detected"])
    moments = np.reshape(sum_by_group(counts, places, sizes.size, ["normalized", "squared"]), (2, *sizes.shape, -1))
    # A cell's unit is what one of its counts is worth per 10,000.
    units = DEPTH / np.where(counts.totals > 0, counts.totals, np.inf)[codes >= 0]
    unit_moments = [np.bincount(places[codes >= 0], units**k, sizes.size).reshape(*sizes.shape, 1) for k in (1, 2)]
    scores = rank_sum_scores(counts, codes, n_groups, detected.sum(axis=0), strata)
    testable = detected.any(axis=0)

    for code, (name1, name2) in tested.items():
        n = _sides(sizes[..., None], code)
        if not n.prod(axis=0).any():
            raise ValueError(
                f"No batch holds cells of both {name1} and {name2}, so their difference cannot be told from a batch "
                "effect. Pass batch_key=None to compare them across batches."
            )
        score, sums, squares = scores[code], _sides(moments[0], code), _sides(moments[1], code)
        unit_sums, unit_squares = (_sides(moment, code) for moment in unit_moments)
        if abs(_compare_means(n, unit_sums, unit_squares)[1]) > _DEPTH_DIFFERS:
            # A gene unseen in a few shallow cells is not thereby known: Poisson noise is its least variance.
            noise = unit_sums * sums.sum(axis=0) / np.maximum(n.sum(axis=0), 1)
            bound = _compare_means(n, sums, np.maximum(squares, noise + sums**2 / np.maximum(n, 1)))[1]
            score = score.clip(np.minimum(bound, 0), np.maximum(bound, 0))
        mean1, mean2 = _compare_means(n, sums, squares)[0] + _PSEUDOCOUNT
        p_values, fdr = 2 * stats.norm.sf(np.abs(score)), np.ones(len(genes))
        fdr[testable] = stats.false_discovery_control(p_values[testable])
        pooled = np.array([_sides(raw[None], code), _sides(detected[None], code), sums.sum(axis=1, keepdims=True)])
        means = (pooled / n.sum(axis=1, keepdims=True)).reshape(-1, len(genes))
        values = dict(zip(_STATISTICS, [score, np.log2(mean1 / mean2), p_values, fdr, *means], strict=True))
        labels = {"comparison": f"{name1} vs {name2}", "group1": name1, "group2": name2}
        yield pd.DataFrame(labels | values, index=genes).iloc[np.argsort(-np.abs(score), kind="stable")]


def _sides(sums: np.ndarray, code: int) -> np.ndarray:
    """Turn strata x groups x genes into (one group, all others) x strata x genes."""
    return np.array([sums[:, code], sums.sum(axis=1) - sums[:, code]])


def _compare_means(n: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means of both sides, and Welch's z-score for their difference."""
    # Both means weigh each stratum by n1 * n2 / n (Mantel-Haenszel), so the strata's own levels cancel.
    weights = n[::-1] / np.maximum(n.sum(axis=0), 1)
    weights /= (weights * n)[0].sum()
    means = (weights * sums).sum(axis=1)
    variance = (weights**2 * np.maximum(squares - sums**2 / np.maximum(n, 1), 0)).sum(axis=(0, 1))
    return means, (means[0] - means[1]) / (np.sqrt(variance) + 1e-12)
