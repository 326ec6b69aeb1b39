"""scvi-tools' `AnnDataManager`, through which all cells reach a model."""

from collections.abc import Mapping
from copy import deepcopy
from itertools import count
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scvi import REGISTRY_KEYS
from scvi.data import AnnDataManager, AnnDataManagerValidationCheck

from scvi_graph.data._counts import get_counts, read_annotations
from scvi_graph.data._fields import (
    CategoryField,
    CountsField,
    has_column,
    known_genes,
    known_names,
    numbers,
    obs_column,
)
from scvi_graph.data._gene_names import GeneNames
from scvi_graph.data._genes import gene_columns, list_some, match_names
from scvi_graph.data._labels import read_labels
from scvi_graph.preprocessing import Cells, Counts
from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, notice
from scvi_graph.utils.limits import MAX_CELLS, MAX_GENES, check_limit

Data = AnnData | MuData
_QUERY_BATCHES = "query_batches"


class CellManager(AnnDataManager):
    """A manager that leaves no mark on its cells, so that it disturbs no other setup of them.

    It follows the `setup` of a model. Given that model's registry as `known`, it keeps its genes and categories.
    """

    def __init__(self, data: Data, setup: Mapping[str, Any], known: dict | None = None, **transfer_options: Any):
        arguments = setup["setup_args"]
        where = arguments.get("modalities") or {}
        if not isinstance(data, Data) or isinstance(data, MuData) != bool(where):
            raise ValueError(
                f"Expected {'a MuData' if where else 'an AnnData'}, not a {type(data).__name__}. "
                "`setup_anndata` takes an AnnData and `setup_mudata` a MuData, and the model then takes the same kind."
            )
        if isinstance(data, AnnData):
            read_annotations(data)
        layer = arguments["rna_layer" if where else "layer"]
        #: The genes, then any proteins.
        self.counts = [CountsField(REGISTRY_KEYS.X_KEY, layer, where.get("rna_layer"))]
        if modality := where.get("protein_layer"):
            self.counts.append(CountsField(REGISTRY_KEYS.PROTEIN_EXP_KEY, arguments["protein_layer"], modality))
        #: The batch, then the other covariates.
        batch = arguments["batch_key"], where.get("batch_key"), setup.get(_QUERY_BATCHES)
        self.categories = [CategoryField(REGISTRY_KEYS.BATCH_KEY, *batch)]
        for number, key in enumerate(arguments["categorical_covariate_keys"] or (), 1):
            self.categories.append(CategoryField(f"covariate_{number}", key, where.get("categorical_covariate_keys")))
        self._continuous = arguments["continuous_covariate_keys"] or [], where.get("continuous_covariate_keys")
        method = {
            key: setup[key] for key in ("model_name", "setup_method_name", "setup_args", _QUERY_BATCHES) if key in setup
        }
        super().__init__([*self.counts, *self.categories], method, AnnDataManagerValidationCheck(False, False))
        self.register_fields(data, known, **transfer_options)

    @classmethod
    def of_query(cls, data: Data, registry: dict, batch_key: str | None) -> Self:
        """Follow a reference's setup, and add the query's batches. Without a column for those, it is one new batch."""
        registry, arguments = deepcopy(registry), registry["setup_args"]
        known = registry["field_registries"][REGISTRY_KEYS.BATCH_KEY]["state_registry"]["categorical_mapping"]
        modality = (arguments.get("modalities") or {}).get("batch_key")
        query = registry.setdefault(_QUERY_BATCHES, {"column": None, "name": None})
        if arguments["batch_key"] is None and known[0] == "0":
            known[0] = query["name"] = "reference"
        if isinstance(data, Data) and isinstance(data, MuData) == bool(arguments.get("modalities")):
            if batch_key is not None:
                query["column"] = str(obs_column(data, modality, batch_key).name)
            elif not any(has_column(data, modality, key) for key in (query["column"], arguments["batch_key"])):
                query["name"] = next(name for number in count(1) if (name := f"query {number}") not in known)
        return cls(data, registry, registry, extend_categories=True)

    @property
    def rna(self) -> AnnData:
        """The AnnData with the genes."""
        return self.counts[0].locate(self.adata)[0]

    @property
    def batches(self) -> pd.Categorical | None:
        """Each cell's batch by name, if there is a `batch_key`."""
        return None if self.categories[0].column is None else self.categories[0].values(self.adata)

    @property
    def n_categories(self) -> tuple[int, ...]:
        """For each covariate, one more than its highest code."""
        return tuple(int(self._codes(field).max()) + 1 for field in self.categories)

    def covariates(self) -> np.ndarray:
        """Give cells x covariates in the engine's codes."""
        return np.hstack([self._codes(field)[self.get_from_registry(field.registry_key)] for field in self.categories])

    def continuous(self) -> np.ndarray:
        """Give cells x continuous covariates."""
        keys, modality = self._continuous
        return np.column_stack(
            [np.empty((self.adata.n_obs, 0)), *(numbers(self.adata, modality, key) for key in keys)]
        ).astype(np.float32)

    def labels(self) -> pd.Categorical | None:
        """Give each cell's label, if there is a `labels_key`."""
        arguments = self.registry["setup_args"]
        if (key := arguments["labels_key"]) is None:
            return None
        modality = (arguments.get("modalities") or {}).get("labels_key")
        return read_labels(self.adata, modality, key, arguments["unlabeled_category"])

    def batch_codes(self, batches: Any) -> list[int]:
        """Give the engine's codes of one batch or several."""
        field, names = self.categories[0], list(map(str, np.atleast_1d(np.asarray(batches, dtype=object))))
        if field.column is None or not names:
            raise ValueError("`transform_batch` must name batches of a model that was set up with a `batch_key`.")
        return self._codes(field)[field.positions(self.get_state_registry(field.registry_key), names)].tolist()

    def gene_counts(self) -> Counts:
        """Give the checked counts of all genes, in the cells' own order of them."""
        return get_counts(*self.counts[0].locate(self.adata))

    def read(self, modelled: np.ndarray | None) -> Cells:
        """Check the cells and put them in the model's terms. `modelled` are the genes that matter, if chosen yet."""
        columns, proteins = gene_columns(known_genes(self.registry), self.rna, modelled), None
        for field in self.counts[1:]:
            names, (part, layer) = known_names(self.registry, field.registry_key), field.locate(self.adata)
            found, _ = match_names(GeneNames.from_lists(names), part.var[[]], slice(None), "proteins")
            if missing := [name for name, column in zip(names, found, strict=True) if column < 0]:
                raise ValueError(f"The model needs all of its proteins, but these are missing: {list_some(missing)}.")
            proteins = get_counts(part, layer).take(None, found).copy()
        covariates = self.covariates(), self.n_categories, self.continuous()
        return Cells(self.gene_counts(), columns, *covariates, proteins, GeneNames.of(self.rna.var).is_mitochondrial)

    def report_small_categories(self) -> None:
        """Name the batches that are left uncorrected."""
        for field, codes in zip(self.categories, self.covariates().T, strict=True):
            if field.column is not None and (small := list(field.values(self.adata)[codes == 0].unique())):
                notice(
                    f"{len(small)} of the values of obs[{field.column!r}] have fewer than {FEWEST_CELLS_AVERAGED} "
                    f"cells, too few to correct, and their cells are left as they are: {list_some(small)}."
                )

    def get_from_registry(self, registry_key: str) -> Any:
        """Give a field's data. Categories are coded here, since no codes are written to the cells."""
        for field in self.categories:
            if field.registry_key == registry_key:
                values = field.values(self.adata)
                return field.positions(self.get_state_registry(registry_key), values.categories)[values.codes, None]
        return super().get_from_registry(registry_key)

    def validate(self) -> None:
        """Do nothing: another setup cannot overwrite what was never written."""

    def _codes(self, field: CategoryField) -> np.ndarray:
        """Give the corrected categories codes from 1. The others share 0."""
        is_corrected = np.array(self.get_state_registry(field.registry_key)["is_corrected"], dtype=bool)
        return is_corrected.cumsum(dtype=np.int64) * is_corrected

    def _assign_uuid(self) -> None:
        self._registry["_scvi_uuid"] = self.id

    def _assign_most_recent_manager_uuid(self) -> None:
        pass


def check_and_register(data: Data, setup: dict[str, Any], **options: Any) -> AnnDataManager:
    """Do the work of `setup_anndata`. Only cells that pass every check get scvi-tools' mark in `uns`."""
    manager = CellManager(data, setup)
    check_limit(data.n_obs, MAX_CELLS, "cells", "Train on a sample, and map the rest in parts.")
    check_limit(manager.rna.n_vars, MAX_GENES, "genes", "Cells must be the rows.")
    if manager.rna.is_view and manager.rna.isbacked:
        raise ValueError("A view of a backed file cannot be set up. Call `.to_memory()` on it, or use the whole file.")
    if setup["setup_args"]["labels_key"] is None and setup["setup_args"]["unlabeled_category"] is not None:
        raise ValueError("`unlabeled_category` needs a `labels_key`.")
    manager.continuous()
    manager.labels()
    counts = [get_counts(*field.locate(data)) for field in manager.counts]
    if counts[0].is_fractional:
        notice("Some counts are fractional. They are used as they are; make sure that they are not normalised.")
    parts: list[Any] = [data, *getattr(data, "mod", {}).values()]
    for part in parts:
        if part.is_view:  # A view cannot hold the mark.
            part._init_as_actual(part.copy())
    marking = AnnDataManager(manager.fields, setup)
    marking.register_fields(data, **options)
    return marking
