"""Smooth gene expression along pseudotime."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse, special

from scvi_graph.tl._annotations import get_groups
from scvi_graph.tl._arguments import check_choice, check_range
from scvi_graph.tl._expression import get_log_expression
from scvi_graph.tl._gene_lists import Genes, as_gene_list
from scvi_graph.tl._results import stack_groups

__all__ = ["trends"]


def trends(
    adata: AnnData,
    genes: Genes,
    time_key: str = "pseudotime",
    *,
    lineages: Mapping[str, Iterable[str]] | None = None,
    groupby: str = "cluster",
    n_genes: int | None = None,
    n_points: int = 50,
    bandwidth: float = 0.08,
    layer: str | None = None,
) -> pd.DataFrame:
    """Follow genes along pseudotime, as Gaussian-weighted means of their log-normalised expression.

    Parameters
    ----------
    adata
        Raw counts with a pseudotime.
    genes
        The genes to follow, in any form that :func:`enrich` takes.
    time_key
        Column of `obs` with the pseudotime. Cells without a finite time are left out.
    lineages
        The groups on each branch, such as `{"erythroid": ["0", "2"], "myeloid": ["0", "1"]}`. By default all
        cells form one lineage, `"all"`.
    groupby
        Column of `obs` with the groups that `lineages` names.
    n_genes
        How many of each group's first genes to use; all by default.
    n_points
        Number of evenly spaced times in each lineage.
    bandwidth
        Standard deviation of the weights, as a share of the lineage's span of time.
    layer
        Layer with raw counts; `X` by default.

    Returns
    -------
    A row for each lineage, gene and time: `group` (the lineage), `gene`, `pseudotime`, `expression` and its
    `standard_error`, which takes the pseudotime as known.
    """
    check_range("n_points", n_points, 2)
    check_range("bandwidth", bandwidth, 0.001)
    if time_key not in adata.obs or not pd.api.types.is_numeric_dtype(adata.obs[time_key]):
        raise ValueError(
            f"adata.obs has no numeric column {time_key!r}. Store one: adata.obs[{time_key!r}] = tl.pseudotime(...)."
        )
    times = pd.Series(adata.obs[time_key]).to_numpy(dtype=float, na_value=np.nan)
    masks = {"all": np.ones(adata.n_obs, dtype=bool)} if lineages is None else _lineage_masks(adata, groupby, lineages)
    names = as_gene_list(genes, n_genes)
    expression = get_log_expression(adata, names, layer).astype(np.float64)

    tables = {}
    for lineage, mask in masks.items():
        cells = np.flatnonzero(mask & np.isfinite(times))
        if len(np.unique(times[cells])) < 2:
            raise ValueError(f"The lineage {lineage!r} has fewer than two distinct times. Add groups to it.")
        grid = np.linspace(times[cells].min(), times[cells].max(), n_points)
        means, errors = _smooth(expression[cells], times[cells], grid, bandwidth * np.ptp(grid))
        index = pd.MultiIndex.from_product([names, grid], names=["gene", "pseudotime"])
        tables[lineage] = index.to_frame(index=False).assign(expression=means.ravel(), standard_error=errors.ravel())
    return stack_groups(tables, ["gene", "pseudotime", "expression", "standard_error"])


def _lineage_masks(adata: AnnData, groupby: str, lineages: Mapping[str, Iterable[str]]) -> dict[str, np.ndarray]:
    groups = get_groups(adata, groupby)
    masks = {}
    for lineage, members in lineages.items():
        names = [members] if isinstance(members, str) else [str(member) for member in members]
        for name in names:
            check_choice(f"A group of the lineage {lineage!r}", name, groups.categories)
        masks[str(lineage)] = groups.isin(names)
    return masks


def _smooth(
    expression: sparse.csr_array, times: np.ndarray, grid: np.ndarray, width: float
) -> tuple[np.ndarray, np.ndarray]:
    squares = expression.power(2)
    means, errors = np.empty((2, expression.shape[1], len(grid)))
    for point, time in enumerate(grid):
        weights = special.softmax(-0.5 * np.square((times - time) / width))
        means[:, point] = weights @ expression
        errors[:, point] = np.sqrt(np.maximum(weights @ squares - means[:, point] ** 2, 0) * (weights @ weights))
    return means, errors
