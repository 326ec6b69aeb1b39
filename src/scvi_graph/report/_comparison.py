"""The comparison of two conditions in the results."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from typing import Self

import pandas as pd
from anndata import AnnData

from scvi_graph import tl
from scvi_graph.tl._samples import read_samples


@dataclass(frozen=True)
class Comparison:
    """Which conditions :func:`analyze` compares, in the terms of :func:`~scvi_graph.tl.compare_expression`."""

    condition_key: str
    sample_key: str
    contrast: Sequence[str] | None = None
    pair_key: str | None = None
    categorical_covariate_keys: Sequence[str] = ()
    continuous_covariate_keys: Sequence[str] = ()

    def check(self, adata: AnnData) -> None:
        """Raise the `ValueError` that the tests would, if the samples cannot be compared."""
        read_samples(adata, *astuple(self))

    def renamed(self, columns: Mapping[str, str]) -> Self:
        """Give the same comparison for cells whose columns were renamed."""
        condition, sample = (columns.get(key, key) for key in (self.condition_key, self.sample_key))
        covariates = self.categorical_covariate_keys, self.continuous_covariate_keys
        pair = self.pair_key and columns.get(self.pair_key, self.pair_key)
        renamed = ([columns.get(key, key) for key in keys] for keys in covariates)
        return type(self)(condition, sample, self.contrast, pair, *renamed)

    def run(self, adata: AnnData, layer: str | None) -> dict[str, pd.DataFrame]:
        """Test each cluster's genes and size."""
        expression = tl.compare_expression(adata, **asdict(self), layer=layer)
        return {"changed_genes": expression, "changed_sizes": tl.compare_abundance(adata, **asdict(self))}
