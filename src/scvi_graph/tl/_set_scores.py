"""Gene-set scores of single profiles: clusters' averages and bulk samples."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from scvi_graph.data import get_counts
from scvi_graph.tl._annotations import get_groups
from scvi_graph.tl._arguments import check_choice
from scvi_graph.tl._expression import sum_by_group
from scvi_graph.tl._gene_lists import check_overlap, measured_gene_sets
from scvi_graph.tl._results import stack_groups
from scvi_graph.tl._tables import GeneSets
from scvi_graph.utils.extras import require

__all__ = ["score_gene_sets"]

_MIN_GSVA_PROFILES = 3


def score_gene_sets(
    data: AnnData | pd.DataFrame,
    gene_sets: GeneSets,
    groupby: str = "cluster",
    *,
    cohort: pd.DataFrame | None = None,
    method: Literal["ssgsea", "gsva"] = "ssgsea",
    min_size: int = 10,
    max_size: int = 500,
    layer: str | None = None,
) -> pd.DataFrame:
    """Score gene sets in each cluster's mean expression, or in bulk samples. It needs the extra `tools`.

    Parameters
    ----------
    data
        Raw counts of cells, or a bulk matrix, samples x genes, normalised and on a log scale.
    gene_sets
        Anything that :func:`read_gene_sets` takes.
    groupby
        Column of `obs` with the groups whose cells are averaged.
    cohort
        A bulk matrix to compare with. Both sides are scored separately, on the genes that they share.
    method
        `"ssgsea"` scores each profile from its own ranking of the genes; the score is divided by the number
        of genes. `"gsva"` scores a profile relative to the others on its side, and needs three or more.
    min_size
        Fewest measured genes in a set that is scored.
    max_size
        Most measured genes in a set that is scored.
    layer
        Layer with raw counts; `X` by default.

    Returns
    -------
    A row for each profile and set, highest first: `group` (the cluster or sample), `term` and `score`.
    """
    check_choice("method", method, ["ssgsea", "gsva"])
    sides = [_checked(_mean_profiles(data, groupby, layer) if isinstance(data, AnnData) else data, "data", method)]
    genes = sides[0].columns
    if cohort is not None:
        sides.append(_checked(cohort, "cohort", method))
        check_overlap(genes, sides[1].columns, "cohort's columns")
        genes = genes.intersection(sides[1].columns)
        if len(clashes := sides[0].index.intersection(sides[1].index)):
            raise ValueError(f"data and cohort both have profiles named {list(clashes[:5])}. Rename the samples.")
    # Tied genes are walked in the order given. A fixed shuffle keeps gene families from gathering in a tie.
    genes = genes.sort_values()[np.random.default_rng(0).permutation(len(genes))]
    sets = measured_gene_sets(gene_sets, genes, min_size, max_size)

    scorer = getattr(require("gseapy", "tools"), method)
    tables: dict[str, pd.DataFrame] = {}
    for profiles in sides:
        result = scorer(profiles[genes].T, dict(sets), min_size=min_size, max_size=max_size).res2d
        result = result.assign(term=result["Term"], score=result["ES"].astype(float))
        if method == "ssgsea":
            result["score"] /= len(genes)
        by_profile = result.sort_values(["score", "term"], ascending=[False, True]).groupby("Name")
        tables |= {name: by_profile.get_group(name) for name in profiles.index}
    return stack_groups(tables, ["term", "score"])


def _mean_profiles(adata: AnnData, groupby: str, layer: str | None) -> pd.DataFrame:
    groups = get_groups(adata, groupby)
    (sums,) = sum_by_group(get_counts(adata, layer), groups.codes, len(groups.categories), ["normalized"])
    means = sums / np.bincount(groups.codes)[:, None]
    return pd.DataFrame(np.log1p(means), index=groups.categories, columns=adata.var_names)


def _checked(profiles: pd.DataFrame, name: str, method: str) -> pd.DataFrame:
    if not isinstance(profiles, pd.DataFrame) or profiles.select_dtypes("number").shape != profiles.shape:
        raise ValueError(f"{name} must be a DataFrame of numbers, with samples as its index and genes as its columns.")
    if n_bad := int((~np.isfinite(profiles.to_numpy(dtype=float))).sum()):
        raise ValueError(f"{name} has {n_bad} missing or infinite values. Drop those genes or samples.")
    profiles = profiles.rename(index=str, columns=str).astype(float)
    for labels in profiles.axes:
        if labels.has_duplicates:
            raise ValueError(f"{name} repeats the name {labels[labels.duplicated()][0]!r}. Make the names unique.")
    if method == "gsva":
        if len(profiles) < _MIN_GSVA_PROFILES:
            raise ValueError(f"GSVA compares profiles with each other, but {name} has {len(profiles)}. Use 'ssgsea'.")
        return profiles.loc[:, profiles.max() > profiles.min()]
    return profiles.loc[:, (profiles != 0).any()]
