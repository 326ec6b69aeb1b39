"""Samples as replicates: which cells they hold, and the design matrix that compares them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from scvi_graph.tl._arguments import as_names, check_choice, get_groups
from scvi_graph.utils.arrays import notice

_FEWEST_REPLICATES = 2
_CONTROL_NAMES = "control|ctrl|healthy|normal|untreated|unstim(ulated)?|vehicle|dmso|mock|sham|baseline|wt|wild.?type"


class NotComparableError(ValueError):
    """The samples at hand cannot show a difference between the conditions."""


@dataclass(frozen=True)
class Samples:
    """The replicates of a comparison. A sample with cells in both conditions gives one for each.

    Attributes
    ----------
    codes
        Each cell's replicate, or -1.
    contrast
        The names of the tested condition and of its reference.
    is_tested
        Whether each replicate is in the tested condition.
    covariates
        A row for each replicate. Columns of floats are continuous.
    """

    codes: np.ndarray
    contrast: tuple[str, str]
    is_tested: np.ndarray
    covariates: pd.DataFrame

    def places(self, groups: pd.Categorical) -> np.ndarray:
        """Give each cell's flat position in a table of groups x replicates, or -1."""
        places = groups.codes.astype(np.int64) * len(self.is_tested) + self.codes
        return np.where((groups.codes < 0) | (self.codes < 0), -1, places)

    def count_cells(self, groups: pd.Categorical) -> np.ndarray:
        """Give the number of cells, groups x replicates."""
        places, shape = self.places(groups), (len(groups.categories), len(self.is_tested))
        return np.bincount(places[places >= 0], minlength=np.prod(shape)).reshape(shape)

    def design(self, used: np.ndarray | slice = slice(None), what: str = "sample(s)") -> np.ndarray:
        """Give a full-rank design matrix for some replicates, with the condition as its last column."""
        is_tested, covariates = self.is_tested[used], self.covariates[used]
        for name, n_samples in zip(self.contrast, (is_tested.sum(), (~is_tested).sum()), strict=True):
            if n_samples < _FEWEST_REPLICATES:
                raise NotComparableError(
                    f"{name!r} has {n_samples} {what}. Without replicates there is no p-value: "
                    f"each condition needs {_FEWEST_REPLICATES} samples or more."
                )
        design = np.ones((len(is_tested), 1))
        for position, (key, values) in enumerate(covariates.items()):
            for column in _encode(values).T:
                design = _with_column(design, column)  # Pairs already account for a donor's sex, for example.
            if _with_column(design, is_tested) is design:
                others = f" (with {list(covariates)[:position]})" if position else ""
                raise NotComparableError(
                    f"The condition coincides with {key!r}{others}, so their effects cannot be told apart. "
                    "Leave it out, and read the result as the effect of both."
                )
        if len(design) <= design.shape[1] + 1:
            raise NotComparableError(
                f"{len(design)} {what} leave no replicates once {list(covariates)} are adjusted for. "
                "It takes more samples or complete pairs, or fewer covariates."
            )
        return np.c_[design, is_tested]


def read_samples(
    adata: AnnData,
    condition_key: str,
    sample_key: str,
    contrast: Sequence[str] | None,
    pair_key: str | None,
    categorical_keys: Sequence[str] | None,
    continuous_keys: Sequence[str] | None,
) -> Samples:
    """Find the replicates in `obs`, or raise a `ValueError` that says why they cannot be compared."""
    conditions, names = get_groups(adata, condition_key), get_groups(adata, sample_key)
    tested, reference = _choose_contrast(list(conditions.categories), contrast, condition_key)
    sides = np.select([conditions == tested, conditions == reference], [1, 0], -1)
    if pair_key is None and len(shared := np.intersect1d(names.codes[sides == 0], names.codes[sides == 1])):
        raise ValueError(
            f"The sample {names.categories[shared[0]]!r} is in both conditions. If the same donors gave both, pass "
            f"pair_key={sample_key!r}. If samples only share a name, give each its own."
        )
    keys = ([] if pair_key is None else [pair_key]) + as_names(categorical_keys or [])
    columns = {key: get_groups(adata, key) for key in keys}
    columns |= {key: _get_numbers(adata, key, sides >= 0) for key in as_names(continuous_keys or [])}
    samples = gather_samples(names, sides, (tested, reference), columns, pair_key)
    samples.design()
    return samples


def gather_samples(
    names: pd.Categorical,
    sides: np.ndarray,
    contrast: tuple[str, str],
    columns: Mapping[str, pd.Categorical | np.ndarray],
    pair_key: str | None,
) -> Samples:
    """Make a replicate of each sample's cells on each side: 1 is tested, 0 is the reference, and -1 is left out."""
    cells = np.flatnonzero(sides >= 0)
    units = 2 * names.codes[cells].astype(np.int64) + sides[cells]
    _, first, replicates = np.unique(units, return_index=True, return_inverse=True)
    first, codes = cells[first], np.full(len(sides), -1)
    codes[cells] = replicates
    covariates = pd.DataFrame(index=range(len(first)))
    for key, column in columns.items():
        if len(differing := cells[column[cells] != column[first][replicates]]):
            raise ValueError(
                f"obs[{key!r}] varies within the sample {names[differing[0]]!r}. A covariate or a pairing needs one "
                "value for each sample."
            )
        names_the_samples = isinstance(column, pd.Categorical) and len(column[first].unique()) == len(first)
        if key == pair_key or not names_the_samples:
            covariates[key] = column[first]
    return Samples(codes, contrast, sides[first] == 1, covariates)


def report_skipped(table: pd.DataFrame, skipped: dict[str, str]) -> pd.DataFrame:
    """List the groups that were not tested with their reasons, in a notice and in `table.attrs["skipped"]`."""
    if skipped:
        groups = pd.Series(list(map(str, skipped))).groupby(np.array(list(skipped.values())), sort=False).agg(", ".join)
        notice("Some groups were not tested." + "".join(f"\n- {names}: {reason}" for reason, names in groups.items()))
    table.attrs["skipped"] = skipped
    return table


def _choose_contrast(conditions: list[str], contrast: Sequence[str] | None, key: str) -> tuple[str, str]:
    if contrast is None:
        if len(conditions) != 2:
            raise ValueError(
                f"obs[{key!r}] has {len(conditions)} condition(s), {conditions[:10]}, and a comparison takes two. "
                "Of several, name the tested one and its reference: contrast=('treated', 'control')."
            )
        first, second = pd.Index(conditions).str.fullmatch(_CONTROL_NAMES, case=False)
        contrast = conditions if second and not first else conditions[::-1]
    if len(names := as_names(contrast)) != 2:
        raise ValueError(f"contrast must name two of {conditions}, the tested one and its reference, not {contrast!r}.")
    for name in names:
        check_choice("contrast", name, conditions)
    return names[0], names[1]


def _get_numbers(adata: AnnData, key: str, needed: np.ndarray) -> np.ndarray:
    if key not in adata.obs or not pd.api.types.is_numeric_dtype(adata.obs[key]):
        raise ValueError(f"adata.obs has no numeric column {key!r}. Categories go in categorical_covariate_keys.")
    values = pd.Series(adata.obs[key]).to_numpy(dtype=float, na_value=np.nan)
    if n_missing := int((~np.isfinite(values[needed])).sum()):
        raise ValueError(f"adata.obs[{key!r}] is missing for {n_missing} cells. Fill it in, or leave those cells out.")
    return values


def _encode(values: pd.Series) -> np.ndarray:
    if values.dtype != float:
        return pd.get_dummies(values.cat.remove_unused_categories(), drop_first=True).to_numpy(dtype=float)
    return ((values - values.mean()) / (values.std() or 1)).to_numpy()[:, None]


def _with_column(design: np.ndarray, column: np.ndarray) -> np.ndarray:
    wider = np.c_[design, column]
    return wider if np.linalg.matrix_rank(wider, rtol=1e-8) == wider.shape[1] else design
