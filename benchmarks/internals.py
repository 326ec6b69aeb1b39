"""What a model's graph is built from, which its public methods do not show."""

from dataclasses import replace
from typing import Any

from anndata import AnnData

from benchmarks import fits
from benchmarks.study import Case, Run


def preprocessed(run: Run, case: Case, adata: AnnData) -> tuple[Any, Any]:
    """Give a barely trained model, and its cells with their graph and principal components."""
    model = fits.train(replace(run, max_epochs=1), case, adata, n_clusters=1)
    return model, model._embed(None)
