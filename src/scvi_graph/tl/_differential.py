"""Differential expression in scvi-tools' calling convention, by a test that needs no posterior."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scvi_graph.data import get_counts, shown_names
from scvi_graph.preprocessing import Counts
from scvi_graph.tl._arguments import as_names, check_choice, check_range, get_groups
from scvi_graph.tl._by_cell import Tested, Tests, compare_cells, split_sides
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.tl._expression import sum_by_group
from scvi_graph.tl._pseudobulk import MIN_CELLS, fit_deseq2
from scvi_graph.tl._samples import NotComparableError, gather_samples, report_skipped

type Selection = str | Sequence[int] | Sequence[bool] | np.ndarray | pd.Series
# Cells' codes, with -1 for those that are left out, and the codes to test.
type Comparison = tuple[np.ndarray, Tested]

_NO_DIFFERENCE = {"score": 0, "lfc_mean": 0, "p_value": 1, "fdr": 1}
_MEANS = ["raw_mean", "non_zeros_proportion", "raw_normalized_mean"]
_COLUMNS = ["comparison", "group1", "group2", *_NO_DIFFERENCE, *(name + side for name in _MEANS for side in "12")]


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
    sample_key: str | None = None,
    delta: float = 0.25,
    fdr_target: float = 0.05,
) -> pd.DataFrame:
    """Test every gene for a difference between two populations of cells.

    Without `sample_key`, the test is Wilcoxon's rank sum on counts per 10,000. Ranks also follow sequencing depth, so
    where the populations differ in depth, a gene scores no higher than the difference of its means allows. Cells are
    the units, so that test describes these cells and not their donors. To compare conditions, pass `sample_key`, or
    use :func:`compare_expression`. P-values between clusters of the same data are optimistic either way.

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
        test), and so is the fold change. With `sample_key`, the batch is a covariate.
    sample_key
        Column of `obs` with the biological samples. Each sample's counts in each population are then summed, if it
        has ten cells there, and tested with PyDESeq2. Samples that hold both populations are paired.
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

    A column with a single group gives no rows. With `sample_key`, `attrs["skipped"]` maps each comparison that
    lacks replicates to the reason; if all do, that is an error.
    """
    check_range("delta", delta, 0)
    check_range("fdr_target", fdr_target, 0, 1)
    if groupby is not None and idx1 is None and idx2 is None:
        comparisons = list(_between_groups(get_groups(adata, groupby), group1, group2))
    elif idx1 is not None and groupby is None and group1 is None and group2 is None:
        comparisons = [_between_selections(adata, idx1, idx2)]
    else:
        raise ValueError("Name the cells to compare in one way: groupby (with group1, group2), or idx1 (with idx2).")
    batches, counts = get_groups(adata, batch_key), get_counts(adata, layer)
    skipped: dict[str, str] = {}
    if sample_key is None:
        test = partial(compare_cells, counts, batches.codes.astype(int))
    else:
        test = partial(_compare_samples, counts, get_groups(adata, sample_key), batches, fdr_target, skipped)

    genes = shown_names(adata).rename("gene")
    tables = [table for comparison in comparisons for table in _tabulate(counts, genes, test, *comparison)]
    if skipped and not tables:
        raise ValueError(next(iter(skipped.values())))
    if not tables:
        tables = [pd.DataFrame(index=genes[:0], columns=_COLUMNS, dtype=float)]
    result = pd.concat(tables)
    result[f"is_de_fdr_{fdr_target}"] = (result["fdr"] <= fdr_target) & (result["lfc_mean"].abs() >= delta)
    return result if sample_key is None else report_skipped(result, skipped)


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


def _between_selections(adata: AnnData, idx1: Selection, idx2: Selection | None) -> Comparison:
    first, usable = _as_mask(adata.obs, idx1, "idx1"), get_groups(adata, None).notna()
    second = ~first if idx2 is None else _as_mask(adata.obs, idx2, "idx2")
    return _pair(first & usable, second & usable, ("idx1", "Rest" if idx2 is None else "idx2"))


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


def _tabulate(
    counts: Counts, genes: pd.Index, test: Callable[..., Tests], codes: np.ndarray, tested: Tested
) -> Iterator[pd.DataFrame]:
    sizes = np.bincount(codes[codes >= 0])[:, None]
    sums = dict(zip(_MEANS, sum_by_group(counts, codes, len(sizes), ["raw", "detected", "normalized"]), strict=True))
    for code, table in test(codes, tested, sums["non_zeros_proportion"].sum(axis=0)):
        name1, name2 = tested[code]
        for name, values in sums.items():
            table[f"{name}1"], table[f"{name}2"] = split_sides(values, code) / split_sides(sizes, code)
        table = table.assign(comparison=f"{name1} vs {name2}", group1=name1, group2=name2).set_axis(genes)
        yield table[_COLUMNS].sort_values("score", key=np.abs, ascending=False, kind="stable")


def _compare_samples(
    counts: Counts,
    names: pd.Categorical,
    batches: pd.Categorical,
    fdr_target: float,
    skipped: dict[str, str],
    codes: np.ndarray,
    tested: Tested,
    _: np.ndarray,
) -> Tests:
    for code, contrast in tested.items():
        sides = np.where(codes < 0, -1, codes == code)
        is_paired = len(np.intersect1d(names.codes[sides == 0], names.codes[sides == 1])) > 0
        columns = ({"sample": names} if is_paired else {}) | {"batch": batches}
        samples = gather_samples(names, sides, contrast, columns, "sample")
        sizes = np.bincount(samples.codes[samples.codes >= 0])
        (sums,) = sum_by_group(counts, samples.codes, len(sizes), ["raw"])
        try:
            table = fit_deseq2(sums, sizes, samples, MIN_CELLS, fdr_target, None)
        except NotComparableError as reason:
            skipped[" vs ".join(contrast)] = str(reason)
        else:
            # As in the test by cell, a gene that cannot be tested shows no difference.
            yield code, table.rename(columns={"log2_fold_change": "lfc_mean"}).fillna(_NO_DIFFERENCE)
