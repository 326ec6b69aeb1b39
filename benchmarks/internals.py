"""What a model is built from, which its public methods do not show."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from anndata import AnnData

from benchmarks import faults
from scvi_graph.preprocessing import Cells, Counts
from scvi_graph.quality import Marks, mark_cells
from scvi_graph.utils.kmeans import nearest


@dataclass(frozen=True)
class Tree:
    """The tree as the networks were given it, and the components in which it was arranged."""

    points: np.ndarray
    leaves: np.ndarray
    hierarchy: Any


def marks(adata: AnnData) -> Marks:
    """Give the marks that a fit starts from, with no training."""
    batches = 1 + pd.factorize(adata.obs.get("batch", np.zeros(adata.n_obs)), sort=True)[0][:, None]
    covariates = batches, (batches.max() + 1,), np.empty((adata.n_obs, 0))
    return mark_cells(Cells(Counts(adata.X), np.arange(adata.n_vars), *covariates, None, faults.mitochondrial(adata)))


def graph_points(model: Any) -> np.ndarray:
    """Give the corrected components in which a model finds its cells' neighbours."""
    return model._embed(None).graph.points


def with_tree(train: Callable[[], Any]) -> tuple[Any, Tree]:
    """Give the model that `train` gives, and its tree. A cell outside the tree's sample joins its nearest inside."""
    # Imported late, so that scanpy's peak memory does not include torch.
    from scvi_graph.train._self_training import ClusterTargets

    with mock.patch.object(ClusterTargets, "start", wraps=ClusterTargets.start) as start:
        model = train()
    found, cells, points = start.call_args.args[1], model.trainer.datamodule.training_set, graph_points(model)
    rows = cells.cells[cells.clustered]
    others = np.setdiff1d(np.arange(len(points)), rows)
    leaves = np.empty(len(points), dtype=np.int64)
    leaves[rows], leaves[others] = found.leaves, found.leaves[nearest(points[others], points[rows])]
    return model, Tree(points, leaves, found.hierarchy)
