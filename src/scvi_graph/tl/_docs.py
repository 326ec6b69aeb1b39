"""Describe once the parameters that many tools and plots share."""

import inspect
import re
from collections.abc import Callable

_SHARED = {
    "adata": "Cells with their raw counts and clusters. It is not changed.",
    "groupby": "Column of `obs` with the groups, such as clusters.",
    "cluster_key": "Column of `obs` with the clusters.",
    "batch_key": "Column of `obs` with the batches.",
    "condition_key": "Column of `obs` with the conditions, such as treated and control.",
    "sample_key": "Column of `obs` with the biological samples, which are the replicates.",
    "contrast": "The condition to test and its reference, such as `('stim', 'ctrl')`; other conditions are left out. "
    "Of two conditions, the reference is by default the one with a name like 'control', or else the first category.",
    "pair_key": "Column of `obs` that pairs samples across conditions, such as the donor. It may be `sample_key`.",
    "categorical_covariate_keys": "Columns of `obs` to adjust for, such as batch, with one value in each sample. "
    "One that merely names the samples is ignored.",
    "continuous_covariate_keys": "Numeric columns of `obs` to adjust for, such as age, with one value in each sample.",
    "fdr_target": "Largest false discovery rate (Benjamini-Hochberg) of what is called.",
    "layer": "Layer with raw counts; `X` by default.",
    "genes": "Each group's genes, in any form that :func:`enrich` takes.",
    "markers_table": "The result of `tl.markers`, a mapping from groups to genes, or a list, which is shown whole.",
    "n_genes": "How many of each group's first genes to use; all for `None`.",
    "gene_sets": "Anything that :func:`read_gene_sets` takes.",
    "min_size": "Sets with fewer of the genes at hand are left out.",
    "max_size": "Sets with more of the genes at hand are left out.",
    "group": "The only group of the table to show; all by default.",
    "seed": "The same seed gives the same result.",
    "ax": "Axes to draw on, one for each panel; a new figure by default.",
}


def with_shared_parameters[Function: Callable[..., object]](function: Function) -> Function:
    """Complete a NumPy docstring with the parameters that it leaves out, in the order of the signature."""
    if text := inspect.getdoc(function):
        text, heading, rest = text.partition("\n\nReturns\n")
        summary, _, own = text.partition("\n\nParameters\n----------\n")
        described = _SHARED | dict(re.findall(r"^(\w+)\n {4}(.*(?:\n {4}.*)*)", own, re.MULTILINE))
        entries = "\n".join(f"{name}\n    {described[name]}" for name in inspect.signature(function).parameters)
        function.__doc__ = f"{summary}\n\nParameters\n----------\n{entries}{heading}{rest}"
    return function
