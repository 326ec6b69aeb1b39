"""From a model's output to annotated cells and tables."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd
from anndata import AnnData

from scvi_graph import pl, tl
from scvi_graph.io._columns import set_column
from scvi_graph.io._read import INPUT_KEY, INPUT_NUMBER_KEY

if TYPE_CHECKING:
    from scvi_graph.model import GraphModel

logger = logging.getLogger(__name__)

LATENT_KEY, LAYOUT_KEY = "X_scvi_graph", "X_scvi_graph_2d"
_SCORE_NAMES = {"ari": "ARI", "nmi": "NMI", "f1": "matched F1", "mixing": "batch mixing"}


@dataclass(frozen=True, repr=False)
class Results:
    """What :func:`analyze` was given, and the `tables` that it made, by the names of their files."""

    model: GraphModel
    adata: AnnData
    tables: dict[str, pd.DataFrame]
    layer: str | None
    batch_key: str | None
    label_key: str | None
    is_query: bool

    def summary(self) -> str:
        """Say in a few lines what was found."""
        cells = self.tables["cells"]
        n_clusters, name = cells["cluster"].nunique(), type(self.model).__name__
        lines = [f"{name} put {len(cells):,} cells in {n_clusters} cluster{'s' * (n_clusters != 1)}."]
        if self.is_query:
            lines.append(f"Cells unlike any in the reference (is_novel): {cells['is_novel'].sum():,}.")
        if n_empty := cells["is_empty"].sum():
            lines.append(f"Cells with no counts to go by (is_empty): {n_empty:,}.")
        if "scores" in self.tables:
            scores = self.tables["scores"].dropna().itertuples(index=False)
            listed = ", ".join(f"{_SCORE_NAMES[metric]} {score:.2f}" for metric, score in scores)
            lines.append(f"Agreement with the labels in {self.label_key!r}: {listed}.")
        return "\n".join(lines)


def analyze(
    model: GraphModel,
    adata: AnnData,
    *,
    layer: str | None = None,
    batch_key: str | None = None,
    label_key: str | None = None,
    gene_sets: dict[str, list[str]] | None = None,
    is_query: bool = False,
) -> Results:
    """Add a model's results to its cells, and make the :ref:`tables of the command line <results>`.

    Parameters
    ----------
    model
        A trained model that holds its cells.
    adata
        Those cells. They get the columns of `cell_summary`, `obsm["X_scvi_graph"]` and `obsm["X_scvi_graph_2d"]`.
    layer, batch_key, label_key
        Where the counts, the batches and the known cell types are. The types only score the clusters.
    gene_sets
        Sets from :func:`~scvi_graph.tl.read_gene_sets`, to test the markers for enrichment.
    is_query
        The model is from `load_query_data`, so there is no training to tell of.
    """
    cells = model.cell_summary()
    if not cells.index.equals(adata.obs_names):
        raise ValueError("`adata` must hold the model's cells, in the same order.")
    # A column of the user's may have had one of these names.
    moved = {name: set_column(adata.obs, name, values) for name, values in cells.items()}
    shown_batch_key = INPUT_KEY if batch_key == INPUT_NUMBER_KEY else moved.get(batch_key, batch_key)
    label_key = moved.get(label_key, label_key)
    if "cluster_colors" in adata.uns:
        adata.uns[f"{moved['cluster']}_colors"] = adata.uns.pop("cluster_colors")
    logger.debug("Laying out the cells.")
    adata.obsm[LATENT_KEY] = latent = model.get_latent_representation()
    adata.obsm[LAYOUT_KEY] = pl.layout(latent, cells["cluster"])

    cells = cells.rename_axis("cell").reset_index()
    cells[["x", "y"]] = adata.obsm[LAYOUT_KEY]
    given = {"batch": shown_batch_key, "label": label_key}
    tables = {"cells": cells.assign(**{name: adata.obs[key].array for name, key in given.items() if key is not None})}
    tables["clusters"] = _mapped_clusters(cells) if is_query else _trained_clusters(model, adata, batch_key)
    if not is_query:
        tables["ranked_genes"] = model.rank_genes().rename_axis("gene").reset_index()
    if label_key is not None:
        tables["scores"] = _score(adata, label_key, shown_batch_key)
    logger.debug("Finding markers.")
    tables["markers"] = tl.markers(adata, layer=layer)
    if gene_sets is not None and len(tables["markers"]):
        background = tl.expressed_genes(adata, layer=layer)
        try:
            tables["enrichment"] = tl.enrich(tables["markers"], gene_sets, background=background)
        except ValueError as error:  # Only now is it known which genes count, and all else is worth having.
            logger.warning(f"Enrichment is left out. {error}")
    return Results(model, adata, tables, layer, shown_batch_key, label_key, is_query)


def labelled(adata: AnnData, label_key: str) -> AnnData:
    """Give the cells that have a known label, without their counts."""
    known = adata.obs[label_key].notna().to_numpy()
    return AnnData(obs=adata.obs[known], obsm={LATENT_KEY: adata.obsm[LATENT_KEY][known]})


def _trained_clusters(model: GraphModel, adata: AnnData, batch_key: str | None) -> pd.DataFrame:
    table = model.cluster_summary().rename_axis("cluster").reset_index()
    if batch_key != INPUT_NUMBER_KEY:
        return table
    inputs = set(zip(adata.obs[INPUT_NUMBER_KEY], adata.obs[INPUT_KEY], strict=True))
    return table.rename(columns={f"batch:{number}": f"batch:{name}" for number, name in inputs})


def _mapped_clusters(cells: pd.DataFrame) -> pd.DataFrame:
    table = cells.groupby("cluster", observed=False).agg(
        n_cells=("confidence", "size"), mean_confidence=("confidence", "mean"), n_novel=("is_novel", "sum")
    )
    table.insert(1, "fraction", table["n_cells"] / len(cells))
    return table.reset_index()


def _score(adata: AnnData, label_key: str, batch_key: str | None) -> pd.DataFrame:
    cells = labelled(adata, label_key)
    if cells.n_obs < adata.n_obs:
        logger.info(f"The scores are of the {cells.n_obs:,} cells that have a label in {label_key!r}.")
    metrics = ["ari", "nmi", "f1"] + ["mixing"] * (batch_key is not None)
    scores = tl.evaluate(cells, label_key=label_key, use_rep=LATENT_KEY, batch_key=batch_key, metrics=metrics)
    return scores.rename_axis("metric").reset_index()
