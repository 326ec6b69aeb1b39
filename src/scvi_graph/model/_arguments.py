"""Check what users pass to a model's methods."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from scvi_graph.data import GeneNames
from scvi_graph.settings import is_count
from scvi_graph.utils.limits import MAX_CLUSTERS, check_limit

type Indices = Sequence[int] | Sequence[bool] | np.ndarray | pd.Series

_PLAN_SETTINGS = ["lr", "finetune_lr", "eps", "weight_decay"]


def keys(given: Sequence[str] | None) -> list[str] | None:
    """Give one key or several as a list, and none as `None`."""
    return [given] if isinstance(given, str) else None if given is None else list(given) or None


def n_clusters(given: Any, n_cells: int) -> int | None:
    """Give the number of clusters to find, or `None` to choose it."""
    if given is None:
        return None
    if not is_count(given):
        raise ValueError(f"`n_clusters` must be a whole number of at least 1, or None, not {given!r}.")
    if given > n_cells:
        raise ValueError(f"`n_clusters={given}` is more than the {n_cells} cells. Ask for fewer, or pass None.")
    check_limit(given, MAX_CLUSTERS, "clusters", "Cluster a coarse cluster's cells again for finer ones.")
    return int(given)


def training_settings(batch_size: int | None, plan: Mapping[str, float]) -> dict[str, Any]:
    """Give the settings that the arguments of `train` change."""
    if unknown := plan.keys() - _PLAN_SETTINGS:
        raise ValueError(f"`plan_kwargs` takes {_PLAN_SETTINGS}, not {sorted(unknown)}.")
    if batch_size is not None and not is_count(batch_size, 2):
        raise ValueError(f"`batch_size` must be a whole number of at least 2, not {batch_size!r}.")
    return dict(plan) if batch_size is None else {**plan, "batch_size": batch_size}


def rows(indices: Indices | None, n_cells: int) -> np.ndarray:
    """Turn positions or a mask into positions."""
    if indices is None:
        return np.arange(n_cells)
    wanted = np.atleast_1d(np.asarray(indices))
    if wanted.ndim > 1:
        raise ValueError(f"`indices` must have one dimension, not the shape {wanted.shape}.")
    try:
        return np.arange(n_cells)[wanted if wanted.size else []]
    except IndexError as error:
        raise ValueError(f"`indices` must be positions or a mask of the {n_cells:,} cells: {error}.") from None


def gene_columns(gene_list: Sequence[str] | None, known: GeneNames, modelled: np.ndarray) -> np.ndarray:
    """Give the places of some genes, by any of their names, among the modelled ones."""
    if gene_list is None:
        return np.arange(len(modelled))
    wanted = [gene_list] if isinstance(gene_list, str) else list(gene_list)
    places = {gene: place for place, gene in enumerate(modelled.tolist())}
    found = [[places[gene] for gene in genes if gene in places] for genes in known.find(wanted)]
    if unknown := [str(name) for name, columns in zip(wanted, found, strict=True) if not columns]:
        raise ValueError(
            f"{len(unknown)} of `gene_list` are not modelled, such as {unknown[:5]}. `model.genes` lists "
            "those that are, and `genes=` or `n_genes=` gives a new model others."
        )
    return np.array([column for columns in found for column in columns], dtype=int)


def check_library_size(given: Any) -> None:
    """Refuse what no cell's counts can sum to."""
    if given != "latent" and not (isinstance(given, Real) and 0 < float(given) < np.inf):
        raise ValueError(f'`library_size` must be a positive number or "latent", not {given!r}.')


def check_ranking(n_genes: Any, method: Any, cluster: Any) -> None:
    """Refuse arguments of `rank_genes` that are wrong or do not go together."""
    if not is_count(n_genes):
        raise ValueError(f"`n_genes` must be a whole number of at least 1, not {n_genes!r}.")
    if method not in ("clusters", "weights") or (method == "weights" and cluster is not None):
        raise ValueError(f'`method` must be "clusters", or "weights" without a `cluster`, not {method!r}.')
