"""From a model's output to annotated cells and tables."""

import csv
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData

from scvi_graph import pl, tl
from scvi_graph.cli._output import ANNOTATED, TABLES
from scvi_graph.cli.readers import set_column

__all__ = ["LAYOUT_KEY", "Clustering", "Keys", "Results", "Training", "write_results"]

logger = logging.getLogger(__name__)

LATENT_KEY = "X_scvi_graph"
LAYOUT_KEY = "X_scvi_graph_2d"


@dataclass(frozen=True)
class Training:
    """What a model knows of the cells that it was trained on."""

    summary: pd.DataFrame
    tree: np.ndarray
    levels: pd.DataFrame
    ranked_genes: pd.DataFrame
    history: Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class Clustering:
    """A model's output. Mapped cells have no `training`."""

    model_name: str
    latent: np.ndarray
    cells: pd.DataFrame
    training: Training | None = None


@dataclass(frozen=True)
class Keys:
    """Where the cells' counts, batches and known labels are."""

    layer: str | None = None
    batch: str | None = None
    label: str | None = None


@dataclass(frozen=True)
class Results:
    """All that the report shows."""

    adata: AnnData
    keys: Keys
    clustering: Clustering
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    def labelled(self) -> AnnData:
        """Give the cells that have a known label, without their counts."""
        known = self.adata.obs[self.keys.label].notna().to_numpy()
        return AnnData(obs=self.adata.obs[known], obsm={LATENT_KEY: self.clustering.latent[known]})


def write_results(
    adata: AnnData, keys: Keys, clustering: Clustering, gene_sets: Mapping[str, list[str]] | None, folder: Path
) -> Results:
    """Annotate `adata` in place, interpret its clusters, and write each result as soon as it exists."""
    results = Results(adata, _annotate(adata, keys, clustering), clustering)

    def add_table(name: str, table: pd.DataFrame) -> None:
        results.tables[name] = table
        table.to_csv(folder / TABLES[name], index=False, quoting=csv.QUOTE_NONNUMERIC)

    add_table("cells", _cell_table(results))
    with anndata.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(folder / ANNOTATED)
    if clustering.training is None:
        add_table("clusters", _mapped_clusters(clustering.cells))
    else:
        add_table("clusters", clustering.training.summary.rename_axis("cluster").reset_index())
        add_table("ranked_genes", clustering.training.ranked_genes.rename_axis("gene").reset_index())
    if keys.label is not None:
        add_table("scores", _score(results))

    logger.debug("Finding markers.")
    add_table("markers", tl.markers(adata, layer=keys.layer))
    if gene_sets is not None and len(results.tables["markers"]):
        background = tl.expressed_genes(adata, layer=keys.layer)
        try:
            add_table("enrichment", tl.enrich(results.tables["markers"], gene_sets, background=background))
        except ValueError as error:  # Only now is it known which genes count, and all else is worth having.
            logger.warning(f"Enrichment is left out. {error}")
    return results


def _annotate(adata: AnnData, keys: Keys, clustering: Clustering) -> Keys:
    """Add the model's output, and say where the user's columns are now: one may have been called "cluster"."""
    moved = {name: set_column(adata.obs, name, values) for name, values in clustering.cells.items()}
    if "cluster_colors" in adata.uns:
        adata.uns[f"{moved['cluster']}_colors"] = adata.uns.pop("cluster_colors")
    logger.debug("Laying out the cells.")
    adata.obsm[LATENT_KEY] = clustering.latent
    adata.obsm[LAYOUT_KEY] = pl.layout(clustering.latent, clustering.cells["cluster"])
    return replace(keys, batch=moved.get(keys.batch, keys.batch), label=moved.get(keys.label, keys.label))


def _cell_table(results: Results) -> pd.DataFrame:
    table = results.clustering.cells.reset_index(drop=True)
    table.insert(0, "cell", results.adata.obs_names)
    table[["x", "y"]] = results.adata.obsm[LAYOUT_KEY]
    for name, key in (("batch", results.keys.batch), ("label", results.keys.label)):
        if key is not None:
            table[name] = results.adata.obs[key].array
    return table


def _mapped_clusters(cells: pd.DataFrame) -> pd.DataFrame:
    table = cells.groupby("cluster", observed=False).agg(
        n_cells=("confidence", "size"), mean_confidence=("confidence", "mean"), n_novel=("is_novel", "sum")
    )
    table.insert(1, "fraction", table["n_cells"] / len(cells))
    return table.reset_index()


def _score(results: Results) -> pd.DataFrame:
    keys, cells = results.keys, results.labelled()
    if cells.n_obs < results.adata.n_obs:
        logger.info(f"The scores are of the {cells.n_obs:,} cells that have a label in {keys.label!r}.")
    metrics = ["ari", "nmi", "f1"] + ["mixing"] * (keys.batch is not None)
    scores = tl.evaluate(cells, label_key=keys.label, use_rep=LATENT_KEY, batch_key=keys.batch, metrics=metrics)
    return scores.rename_axis("metric").reset_index()
