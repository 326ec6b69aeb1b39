"""scvi-tools' bookkeeping methods, mended or refused where they would fail or mislead on these models."""

import warnings
from typing import Any, NoReturn

import numpy as np
from scvi.data import AnnDataManager

from scvi_graph.model._core import Data, ModelCore


class InheritedMixin(ModelCore):
    """Only a model's own cells have an `AnnDataManager`. All others are matched by name, and left unchanged."""

    @property
    def adata(self) -> Any:
        """The model's own cells, or `None`. Set it to any cells of known batches."""
        return self._adata

    @adata.setter
    def adata(self, adata: Data) -> None:
        source, design = self._source(_given(adata)), self._blueprint.design
        design.covariates(source)
        with warnings.catch_warnings(action="ignore"):  # The overlap is reported when the cells are embedded.
            design.gene_columns(source.rna, None if self._fitted is None else self._fitted.preprocessor.genes)
        arguments = self.registry_["setup_args"]
        (self.setup_mudata if arguments.get("modalities") else self.setup_anndata)(adata, **arguments)
        manager = self._get_most_recent_anndata_manager(adata, required=True)
        self._register_manager_for_instance(manager)
        self._adata, self._adata_manager, self._own = adata, manager, None
        self.registry_, self.summary_stats = manager.registry, manager.summary_stats
        # These describe the earlier cells, row by row.
        self.train_indices_ = self.validation_indices_ = self.test_indices_ = None
        self.snapshots = {}

    def get_var_names(self, legacy_mudata_format: bool = False) -> np.ndarray | dict[str, np.ndarray]:
        """Give the names of all genes at setup; for a MuData, those of genes and proteins by modality."""
        design, modalities = self._blueprint.design, self.registry_["setup_args"].get("modalities")
        if not modalities or legacy_mudata_format:
            return np.array(design.gene_names + design.protein_names, dtype=object)
        names = {"rna_layer": design.gene_names, "protein_layer": design.protein_names}
        return {modalities[key]: np.array(values, dtype=object) for key, values in names.items() if values}

    def get_anndata_manager(self, adata: Data | None, required: bool = False) -> AnnDataManager | None:
        """Give the manager of the model's own cells. For any others give `None`, or an error if it is `required`."""
        if adata is not None and adata is self.adata:
            self.adata_manager.validate()
            return self.adata_manager
        if required:
            raise ValueError("Only the model's own cells are registered. Make these its own with `model.adata = ...`.")
        return None

    def get_from_registry(self, adata: Data, registry_key: str) -> Any:
        """Give a registered field of the model's own cells."""
        self.get_anndata_manager(adata, required=True)
        return self.adata_manager.get_from_registry(registry_key)

    def data_registry(self, registry_key: str) -> Any:
        """Give a registered field of the model's own cells."""
        return self.get_from_registry(self._data(None), registry_key)

    def deregister_manager(self, adata: Data | None = None) -> None:
        """Release the manager of `adata`, or all but the model's own, as scvi-tools does."""
        self._data(None)
        super().deregister_manager(adata)

    def view_anndata_setup(self, adata: Data | None = None, hide_state_registries: bool = False) -> None:
        """Print the setup of the model's own cells."""
        if adata is not None:
            self.get_anndata_manager(adata, required=True)
        self.view_registry(hide_state_registries)

    def view_registry(self, hide_state_registries: bool = False) -> None:
        """Print the setup; for a model without data, its arguments and sizes."""
        if self.adata is not None:
            self.adata_manager.view_registry(hide_state_registries=hide_state_registries)
            return
        self.view_setup_method_args()
        print(*(f"{name}: {size}" for name, size in self.summary_stats.items()), sep="\n")

    def transfer_fields(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse: other cells need no setup."""
        raise NotImplementedError(
            "Other cells need no setup. Pass them to any method as `adata=`, or to `load_query_data` if they come "
            "from new batches."
        )

    def update_setup_method_args(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse: the weights depend on the setup."""
        raise NotImplementedError("A model's setup is fixed. Run `setup_anndata` again, and make a new model.")

    def differential_abundance(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse: it compares posteriors, which these encoders do not have."""
        raise NotImplementedError(
            "Differential abundance needs a posterior, which this model does not have. `cluster_summary()` gives each "
            "cluster's share from each batch."
        )

    @classmethod
    def setup_annbatch(cls, *_: Any, **__: Any) -> NoReturn:
        """Refuse: a stream of cells has no graph."""
        raise NotImplementedError(
            'A stream of cells has no graph. For a large file, pass `anndata.read_h5ad(path, backed="r")` to '
            "`setup_anndata`."
        )

    @classmethod
    def convert_legacy_save(cls, *_: Any, **__: Any) -> NoReturn:
        """Refuse: no model of this package was saved in scvi-tools' old format, whose files run code."""
        raise NotImplementedError(f"{cls.__name__} has no legacy format. Open a saved model with `load`.")


def _given(adata: Data | None) -> Data:
    if adata is None:
        raise ValueError("`model.adata` cannot be None. Save the model and load it to have one without data.")
    return adata
