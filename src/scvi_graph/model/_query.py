"""Map new cells onto a trained model, which does not move."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from scipy import sparse

from scvi_graph.data._design import PADDED
from scvi_graph.model._core import Data, ModelCore
from scvi_graph.model._files import read_model
from scvi_graph.model._persistence import PersistenceMixin


class QueryMixin(PersistenceMixin):
    """`prepare_query_anndata` and `load_query_data`."""

    @classmethod
    def load_query_data(
        cls,
        adata: Data,
        reference_model: str | Path | ModelCore,
        accelerator: str = "auto",
        device: int | str = "auto",
    ) -> Self:
        """Give a copy of a model that also knows the batches of new cells, and holds those cells.

        The copy labels them at once, and `train()` can refine the new batches' offsets. The reference's embedding,
        cluster numbers and names do not move.

        Parameters
        ----------
        adata
            Raw counts, with the reference's layer and covariate columns. Genes are matched by name. A batch with
            the name of a reference batch is taken to be that batch.
        reference_model
            A trained model, or the folder that it was saved in.
        accelerator, device
            Where the model runs.
        """
        model = cls._reference(reference_model, accelerator, device)
        fitted, reference, weights = model._trained(), model._blueprint, model.module.state_dict()
        source, where = model._source(adata), model.module.device
        source.check_categories()
        design = reference.design.extended(source)
        model._assemble(replace(reference, design=design, n_reference_categories=reference.design.n_categories))
        grown = model.module.state_dict()
        with torch.no_grad():
            for name, value in weights.items():
                # The tables of new batches' offsets have grown at their ends.
                grown[name][tuple(map(slice, value.shape))] = value
        model.module.load_state_dict(grown)
        model.module.to(where)
        model._fitted, model.history_ = fitted, None

        cells = model._observe(source)
        preprocessor, projected = fitted.preprocessor.adapt(cells, np.random.default_rng(model._seed()), where)
        model._fitted = replace(fitted, preprocessor=preprocessor)
        model.adata = adata
        model._own = model._embed(adata, cells, projected)
        return model

    @classmethod
    def prepare_query_anndata(
        cls,
        adata: AnnData,
        reference_model: str | Path | ModelCore,
        return_reference_var_names: bool = False,
        inplace: bool = True,
    ) -> AnnData | pd.Index | None:
        """Give a query the reference's genes in the reference's order, as scvi-tools does.

        Other genes are dropped. Missing ones are added as zeros and marked in `var`, so that the model does not take
        them for silent. `load_query_data` matches genes itself, and gives the same result without this step.

        Parameters
        ----------
        adata
            The query.
        reference_model
            A trained model, or the folder that it was saved in.
        return_reference_var_names
            Give the reference's gene names, and change nothing.
        inplace
            Change `adata`, instead of giving a new object.
        """
        model = cls._reference(reference_model, "cpu", "auto")
        design = model._blueprint.design
        names = pd.Index(design.gene_names, name=getattr(adata, "var_names", pd.Index([])).name)
        if return_reference_var_names:
            return names
        if not isinstance(adata, AnnData):
            raise ValueError("Pass an AnnData, such as a MuData's RNA. `load_query_data` needs no preparation.")
        prepared = _reindexed(adata, design.gene_columns(adata, model._trained().preprocessor.genes), names)
        if not inplace:
            return prepared
        adata._init_as_actual(prepared)
        return None

    @classmethod
    def _reference(cls, reference: Any, accelerator: str, device: int | str) -> Self:
        saved = reference._saved() if isinstance(reference, PersistenceMixin) else read_model(reference)
        return cls._restored(saved, accelerator, device)


def _reindexed(adata: AnnData, columns: np.ndarray, names: pd.Index) -> AnnData:
    if adata.isbacked:
        raise ValueError("A backed file cannot be changed. Pass it straight to `load_query_data`.")
    is_padded = columns < 0
    is_in_order = np.array_equal(columns, np.arange(adata.n_vars))
    with warnings.catch_warnings(action="ignore"):  # about the stand-ins' repeated names
        prepared: Any = (adata if is_in_order else adata[:, np.maximum(columns, 0)]).copy()
    var = prepared.var.set_axis(names).mask(np.broadcast_to(is_padded[:, None], prepared.var.shape))
    for key in var:
        if var[key].dtype == object:  # Text and flags with gaps are writable only as categories.
            var[key] = var[key].astype("category")
    prepared.var = var.assign(**{PADDED: is_padded})
    if not is_padded.any():
        return prepared
    prepared.varm, prepared.varp = {}, {}
    for matrix in (prepared.X, *prepared.layers.values()):
        if sparse.issparse(matrix):
            matrix.data[is_padded[matrix.tocoo(copy=False).col]] = 0
            matrix.eliminate_zeros()
        elif matrix is not None:
            matrix[:, is_padded] = 0
    return prepared
