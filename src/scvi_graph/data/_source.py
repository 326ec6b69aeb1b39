"""Where in an AnnData or a MuData the counts and covariates are."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
from anndata import AnnData
from mudata import MuData

from scvi_graph.utils.limits import MAX_CATEGORIES, check_limit

_MOSTLY_UNIQUE = 0.9
_FEWEST_BARCODES = 10


@dataclass(frozen=True)
class Source:
    """The parts of the user's object that a model's setup names.

    Attributes
    ----------
    covariates
        The batch, which is `None` without a `batch_key`, then the other covariates.
    """

    rna: AnnData
    layer: str | None
    protein: AnnData | None
    protein_layer: str | None
    covariates: tuple[pd.Series | None, ...]

    @classmethod
    def find(cls, data: AnnData | MuData, setup: Mapping[str, Any]) -> Self:
        """Follow the arguments of `setup_anndata` or `setup_mudata`, or raise a `ValueError` at the one that fails."""
        modalities = setup.get("modalities") or {}
        expected = MuData if modalities else AnnData
        if not isinstance(data, expected) or isinstance(data, MuData) != bool(modalities):
            raise ValueError(
                f"Expected {'a MuData' if modalities else 'an AnnData'}, not a {type(data).__name__}. "
                "`setup_anndata` takes an AnnData and `setup_mudata` a MuData, and the model then takes the same kind."
            )

        parts = getattr(data, "mod", {})

        def part(argument: str) -> Any:
            if (name := modalities.get(argument)) is None:
                return data
            if name not in parts:
                raise ValueError(f"There is no modality {name!r}. The MuData has {list(parts)}.")
            if not parts[name].obs_names.equals(data.obs_names):
                raise ValueError(
                    f"The modality {name!r} does not hold the MuData's cells in their order. Keep the shared cells "
                    "first, as `muon.pp.intersect_obs` does."
                )
            return parts[name]

        batch_key = setup.get("batch_key")
        covariates = [None if batch_key is None else _column(part("batch_key").obs, batch_key)]
        keys = setup.get("categorical_covariate_keys") or ()
        covariates += [_column(part("categorical_covariate_keys").obs, key) for key in keys]
        protein = part("protein_layer") if modalities.get("protein_layer") else None
        layer = setup.get("rna_layer" if modalities else "layer")
        return cls(part("rna_layer"), layer, protein, setup.get("protein_layer"), tuple(covariates))

    def check_categories(self) -> None:
        """Refuse a covariate that has too many categories to be one."""
        for column in self.covariates:
            if column is None:
                continue
            n_categories = column.nunique()
            if n_categories > max(_MOSTLY_UNIQUE * len(column), _FEWEST_BARCODES):
                raise ValueError(
                    f"obs[{column.name!r}] has {n_categories:,} different values for {len(column):,} cells, like "
                    "barcodes or a measurement. Name a column that says which sample or protocol a cell comes from."
                )
            check_limit(n_categories, MAX_CATEGORIES, f"categories of {column.name!r}", "Use a coarser column.")


def _column(obs: pd.DataFrame, key: Any) -> pd.Series:
    if not isinstance(key, str) or key not in obs:
        raise ValueError(f"{key!r} is not a column of obs, which has {list(obs)}.")
    if n_missing := int(obs[key].isna().sum()):
        raise ValueError(f"obs[{key!r}] is missing for {n_missing:,} cells. Fill in their labels, or drop those cells.")
    return obs[key]
