"""scvi-tools' fields, changed to read the cells without writing to them, and to match names as text."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scvi.data import fields

from scvi_graph.data._gene_names import GeneNames
from scvi_graph.data._genes import list_some, var_names
from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED
from scvi_graph.utils.lazy import in_memory
from scvi_graph.utils.limits import MAX_CATEGORIES, check_limit

#: The layer in which `save` keeps the counts of cells that were normalised in place.
SAVED_COUNTS = "_scvi_graph_counts"
_CELLS_INSPECTED = 200
_MOSTLY_UNIQUE, _FEWEST_BARCODES = 0.9, 10


class CountsField(fields.LayerField):
    """Counts of genes or proteins. Other cells may have other columns, which are matched by name when read."""

    mod_key: str | None = None

    def __init__(self, registry_key: str, layer: str | None, mod_key: str | None):
        super().__init__(registry_key, layer, is_count_data=False, correct_data_format=False)
        self.layer, self.mod_key = layer, mod_key

    def locate(self, data: Any) -> tuple[AnnData, str | None]:
        """Give the AnnData and the layer that hold the counts."""
        part = _modality(data, self.mod_key)
        is_saved = SAVED_COUNTS in part.layers and not is_whole(matrix_of(part, self.layer))
        return part, SAVED_COUNTS if is_saved else self.layer

    def register_field(self, adata: Any) -> dict:
        """Record the names of the columns, and the ids or symbols that `var` adds to them."""
        part = _modality(adata, self.mod_key)
        names, genes = var_names(part), GeneNames.of(part.var)
        implied = GeneNames.from_lists(names)
        others = {kind: getattr(genes, kind) for kind in ("ids", "symbols")}
        added = {kind: tuple(found) for kind, found in others.items() if not found.equals(getattr(implied, kind))}
        return {self.N_OBS_KEY: adata.n_obs, self.N_VARS_KEY: len(names), self.COLUMN_NAMES_KEY: names} | added

    def transfer_field(self, state_registry: dict, adata_target: Any, **_: Any) -> dict:
        """Keep the model's names."""
        return state_registry | {self.N_OBS_KEY: adata_target.n_obs}


class CategoryField(fields.CategoricalObsField):
    """A batch or another covariate: the values that cells have, as text, in the order of their first cells.

    The type of the column thus does not matter. `is_corrected` marks the values that have enough cells.
    """

    mod_key: str | None = None

    def __init__(
        self, registry_key: str, column: str | None, mod_key: str | None, query: Mapping[str, Any] | None = None
    ):
        super().__init__(registry_key, None)
        # A query may have a column of its own, and a name for the cells that have no column.
        query = query or {"column": None, "name": None}
        self._columns, self._name = [key for key in (query["column"], column) if key is not None], query["name"]
        self.column, self.mod_key = column or query["column"], mod_key
        self._attr_key = self.column or self.attr_key

    def values(self, data: Any) -> pd.Categorical:
        """Give each cell's value as text. Without a column, all cells have one."""
        column = next((key for key in self._columns if has_column(data, self.mod_key, key)), None)
        if column is None and (self._name or not self._columns):
            return pd.Categorical.from_codes(np.zeros(data.n_obs, dtype=int), [self._name or "0"])
        codes, values = pd.factorize(_column(data, self.mod_key, column or self._columns[0]))
        merged, names = pd.factorize(np.array([str(value) for value in values], dtype=object))  # 1 and "1" are one.
        return pd.Categorical.from_codes(merged[codes], names)

    def register_field(self, adata: Any) -> dict:
        """Record the values."""
        nothing: dict = {self.ORIGINAL_ATTR_KEY: self.column, self.CATEGORICAL_MAPPING_KEY: [], "is_corrected": []}
        return self.transfer_field(nothing, adata, extend_categories=True)

    def transfer_field(
        self, state_registry: dict, adata_target: Any, extend_categories: bool = False, **_: Any
    ) -> dict:
        """Add the values that are new, or refuse them."""
        known, sizes = state_registry[self.CATEGORICAL_MAPPING_KEY], self.values(adata_target).value_counts()
        if not extend_categories:
            self.positions(state_registry, sizes.index)
            return state_registry
        if len(sizes) > max(_MOSTLY_UNIQUE * sizes.sum(), _FEWEST_BARCODES):
            raise ValueError(
                f"obs[{self.column!r}] has {len(sizes):,} different values for {sizes.sum():,} cells, like "
                "barcodes or a measurement. Name a column that says which sample or protocol a cell comes from."
            )
        check_limit(len(sizes), MAX_CATEGORIES, f"categories of {self.column!r}", "Use a coarser column.")
        new = sizes[~sizes.index.isin(known)]
        is_large = (new >= FEWEST_CELLS_AVERAGED) & bool(self.column or self._name)
        is_corrected = state_registry["is_corrected"] + is_large.tolist()
        return state_registry | {self.CATEGORICAL_MAPPING_KEY: [*known, *new.index], "is_corrected": is_corrected}

    def positions(self, state_registry: dict, names: Any) -> np.ndarray:
        """Give the places of names among the known values, or raise a `ValueError` that lists the others."""
        known = state_registry[self.CATEGORICAL_MAPPING_KEY]
        found = pd.Index(known).get_indexer(list(names))
        if unseen := [name for name, place in zip(names, found, strict=True) if place < 0]:
            raise ValueError(
                f"The model has not seen these values of {self.column!r}: {list_some(unseen)}. It knows "
                f"{list_some(known)}. Map new batches with `load_query_data`."
            )
        return found


def known_names(registry: Mapping[str, Any], key: str = "X") -> tuple[str, ...]:
    """Give the names of the genes, or under the key "proteins" those of the proteins, that a model was set up with."""
    field = registry["field_registries"].get(key)
    return tuple(field["state_registry"][CountsField.COLUMN_NAMES_KEY]) if field else ()


def known_genes(registry: Mapping[str, Any]) -> GeneNames:
    """Give all the names of the genes that a model was set up with."""
    state = registry["field_registries"]["X"]["state_registry"]
    return GeneNames.from_lists(known_names(registry), state.get("ids"), state.get("symbols"))


def numbers(data: Any, modality: str | None, key: str) -> np.ndarray:
    """Give a continuous covariate."""
    column = _column(data, modality, key)
    if not pd.api.types.is_numeric_dtype(column) or not np.isfinite(values := column.to_numpy(np.float32)).all():
        raise ValueError(f"obs[{key!r}] must hold finite numbers. Pass labels as `categorical_covariate_keys`.")
    return values


def matrix_of(adata: AnnData, layer: str | None) -> Any:
    """Give `X` or a layer, or `None` if it is not there."""
    return adata.X if layer is None else adata.layers.get(layer)


def first_cells(matrix: Any) -> Any:
    """Give a matrix's first rows, in memory."""
    return in_memory(matrix[:_CELLS_INSPECTED])


def is_whole(matrix: Any) -> bool:
    """Tell whether a matrix starts with whole numbers, as no normalised one does."""
    if matrix is None:
        return False
    head = first_cells(matrix)
    return not (np.asarray(head.data if sparse.issparse(head) else head) % 1).any()


def has_column(data: Any, modality: str | None, key: Any) -> bool:
    """Tell whether `obs` has a column."""
    return isinstance(key, str) and key in _modality(data, modality).obs


def obs_column(data: Any, modality: str | None, key: Any) -> pd.Series:
    """Give a column of `obs`, or raise a `ValueError` that lists those there are."""
    obs = _modality(data, modality).obs
    if not has_column(data, modality, key):
        raise ValueError(f"{key!r} is not a column of obs, which has {list(obs)}.")
    return obs[key]


def _column(data: Any, modality: str | None, key: Any) -> pd.Series:
    column = obs_column(data, modality, key)
    if n_missing := int(column.isna().sum()):
        raise ValueError(f"obs[{key!r}] is missing for {n_missing:,} cells. Fill in their values, or drop those cells.")
    return column


def _modality(data: Any, name: str | None) -> Any:
    if name is None:
        return data
    if name not in data.mod:
        raise ValueError(f"There is no modality {name!r}. The MuData has {list(data.mod)}.")
    if not data[name].obs_names.equals(data.obs_names):
        raise ValueError(
            f"The modality {name!r} does not hold the MuData's cells in their order. Keep the shared cells "
            "first, as `muon.pp.intersect_obs` does."
        )
    return data[name]
