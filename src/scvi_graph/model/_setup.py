"""Register an AnnData or a MuData with scvi-tools, after checking it."""

import warnings
from collections.abc import Sequence
from typing import Any

from anndata import AnnData
from mudata import MuData
from scvi import REGISTRY_KEYS
from scvi.data import AnnDataManager, fields
from scvi.model.base import BaseModelClass

from scvi_graph.data import get_counts
from scvi_graph.data._source import Source
from scvi_graph.utils.arrays import notice
from scvi_graph.utils.limits import MAX_CELLS, MAX_GENES, check_limit

# The counts are checked more closely here, and must not be rewritten.
_AS_THEY_ARE = {"is_count_data": False, "correct_data_format": False}


class SetupMixin(BaseModelClass):
    """`setup_anndata` and `setup_mudata`."""

    @classmethod
    def setup_anndata(
        cls,
        adata: AnnData,
        layer: str | None = None,
        batch_key: str | None = None,
        categorical_covariate_keys: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        """Check the cells and register them with the model.

        This adds scvi-tools' bookkeeping, named `_scvi_*`, to `obs`, `obsm` and `uns`. The counts are not changed.

        Parameters
        ----------
        adata
            Raw counts of all genes: dense, sparse or backed.
        layer
            The layer with the counts; `X` by default.
        batch_key
            Column of `obs` with the batches to correct for.
        categorical_covariate_keys
            Further columns to correct for.
        kwargs
            Passed to scvi-tools' `register_fields`.
        """
        categorical_covariate_keys = _as_list(categorical_covariate_keys)
        arguments = cls._get_setup_method_args(**locals())
        registered = [
            fields.LayerField(REGISTRY_KEYS.X_KEY, layer, **_AS_THEY_ARE),
            fields.CategoricalObsField(REGISTRY_KEYS.BATCH_KEY, batch_key),
            fields.CategoricalJointObsField(REGISTRY_KEYS.CAT_COVS_KEY, categorical_covariate_keys),
        ]
        cls._register(adata, registered, arguments, kwargs)

    @classmethod
    def setup_mudata(
        cls,
        mdata: MuData,
        rna_layer: str | None = None,
        protein_layer: str | None = None,
        batch_key: str | None = None,
        categorical_covariate_keys: Sequence[str] | None = None,
        modalities: dict[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        """Check a MuData's RNA, and optionally its proteins, and register them with the model.

        Parameters
        ----------
        mdata
            Modalities of the same cells.
        rna_layer, protein_layer
            The layers with the counts; `X` by default.
        batch_key
            Column of `obs` with the batches to correct for.
        categorical_covariate_keys
            Further columns to correct for.
        modalities
            The modality of each argument, as in `{"rna_layer": "rna", "protein_layer": "adt", "batch_key": "rna"}`.
            Proteins are used only if named here. Columns are otherwise read from `mdata.obs`.
        kwargs
            Passed to scvi-tools' `register_fields`.
        """
        if not modalities or modalities.get("rna_layer") is None:
            raise ValueError('Name the modality with the RNA, as in `modalities={"rna_layer": "rna"}`.')
        if protein_layer is not None and modalities.get("protein_layer") is None:
            raise ValueError('Name the modality of `protein_layer`, as in `modalities={"protein_layer": "adt", ...}`.')
        modalities, categorical_covariate_keys = dict(modalities), _as_list(categorical_covariate_keys)
        arguments = cls._get_setup_method_args(**locals())
        where = cls._create_modalities_attr_dict(modalities, arguments)
        registered = [
            fields.MuDataLayerField(REGISTRY_KEYS.X_KEY, rna_layer, mod_key=where.rna_layer, **_AS_THEY_ARE),
            fields.MuDataCategoricalObsField(REGISTRY_KEYS.BATCH_KEY, batch_key, mod_key=where.batch_key),
            fields.MuDataCategoricalJointObsField(
                REGISTRY_KEYS.CAT_COVS_KEY, categorical_covariate_keys, mod_key=where.categorical_covariate_keys
            ),
        ]
        if where.protein_layer is not None:
            key = REGISTRY_KEYS.PROTEIN_EXP_KEY
            registered.append(fields.MuDataLayerField(key, protein_layer, mod_key=where.protein_layer, **_AS_THEY_ARE))
        cls._register(mdata, registered, arguments, kwargs)

    @classmethod
    def _register(
        cls, data: AnnData | MuData, registered: list[Any], arguments: dict[str, Any], options: dict[str, Any]
    ) -> None:
        source = Source.find(data, arguments["setup_args"])
        check_limit(source.rna.n_obs, MAX_CELLS, "cells", "Train on a sample, and map the rest in parts.")
        check_limit(source.rna.n_vars, MAX_GENES, "genes", "Cells must be the rows.")
        source.check_categories()
        if source.rna.is_view and source.rna.isbacked:
            raise ValueError(
                "A view of a backed file cannot be set up. Call `.to_memory()` on it, or use the whole file."
            )
        counts = get_counts(source.rna, source.layer)
        if source.protein is not None:
            get_counts(source.protein, source.protein_layer)
        if counts.is_fractional:
            notice("Some counts are fractional. They are used as they are; make sure that they are not normalised.")
        for part in (data, *getattr(data, "mod", {}).values()):
            if part.is_view:
                # scvi-tools writes its bookkeeping to the object, which a view cannot hold.
                part._init_as_actual(part.copy())
        manager = AnnDataManager(fields=registered, setup_method_args=arguments)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*has fewer than 3 cells")  # The model names small batches itself.
            manager.register_fields(data, **options)
        cls.register_manager(manager)


def _as_list(keys: Sequence[str] | None) -> list[str] | None:
    return [keys] if isinstance(keys, str) else None if keys is None else list(keys) or None
