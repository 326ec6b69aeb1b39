"""From a model's output to annotated cells and tables."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scvi_graph import tl
from scvi_graph.data import UNASSIGNED, get_counts
from scvi_graph.io._columns import listed, set_column
from scvi_graph.io._features import PROTEINS
from scvi_graph.io._read import INPUT_KEY, INPUT_NUMBER_KEY
from scvi_graph.pl._layout import SAMPLE_SIZE, layout_around, sample_cells
from scvi_graph.report import _naming
from scvi_graph.report._comparison import Comparison
from scvi_graph.report._quality import KEPT, MARKS, measure_cells, quality_of, quality_table
from scvi_graph.utils.arrays import group_means

if TYPE_CHECKING:
    from scvi_graph.model import GraphModel
    from scvi_graph.model._names import Level

logger = logging.getLogger(__name__)

LATENT_KEY, LAYOUT_KEY = "X_scvi_graph", "X_scvi_graph_2d"
LEVEL_KEYS: dict[Level, str] = {"class": "cluster_class", "type": "cluster_type", "subtype": "cluster_subtype"}
PREDICTED_KEY, PROBABILITY_KEY = "predicted_label", "label_probability"
ANTIBODY = "antibody"
_PROBABILITIES = "label_probabilities", "label_names"  # in `obsm` and `uns`
_MOST_BATCHES_NOTED = 6
_CELLS_FOR_MARKERS, _FEWEST_OF_A_CLUSTER = 100_000, 500
_SCORE_NAMES = {"ari": "ARI", "nmi": "NMI", "f1": "matched F1", "mixing": "batch mixing"}


@dataclass(frozen=True, repr=False)
class Results:
    """What :func:`analyze` was given, and the `tables` that it made, by the names of their files.

    `added` maps each column that it added to `obs` to the name under which an earlier one of that name is kept, if any.
    """

    model: GraphModel
    adata: AnnData
    tables: dict[str, pd.DataFrame]
    layer: str | None
    batch_key: str | None
    label_key: str | None
    is_query: bool
    level: Level
    comparison: Comparison | None
    measures: pd.DataFrame
    added: dict[str, str]

    def summary(self) -> str:
        """Say in a few lines what was found."""
        cells = self.tables["cells"]
        quality = quality_of(cells)
        kept, name = cells[quality == KEPT], type(self.model).__name__
        n_clusters = kept["cluster"].nunique()
        lines = [f"{name} put {len(kept):,} cells in {n_clusters} cluster{'s' * (n_clusters != 1)}."]
        if len(kept) < len(cells):
            marked = (f"{n:,} {label} ({mark})" for mark, label in MARKS.items() if (n := (quality == label).sum()))
            lines.append(f"Marked, and left out of sizes and markers: {', '.join(marked)}.")
        if self.is_query:
            lines.append(f"Cells unlike any in the reference (is_novel): {kept['is_novel'].sum():,}.")
        if PREDICTED_KEY in kept:
            share = (kept[PREDICTED_KEY] == UNASSIGNED).mean()
            lines.append(f"Cells that got none of the reference's labels (unassigned): {share:.1%}.")
        if "scores" in self.tables:
            scores = self.tables["scores"].dropna().itertuples(index=False)
            agreement = ", ".join(f"{_SCORE_NAMES[metric]} {score:.2f}" for metric, score in scores)
            lines.append(f"Agreement with the labels in {self.label_key!r}: {agreement}.")
        if (labels := self.tables.get("learnt_labels")) is not None:
            accuracy = np.average(labels["accuracy"], weights=labels["n_cells"])
            lines.append(f"The model learnt {len(labels)} labels, and gets {accuracy:.1%} of held-out cells right.")
        if len(batches := self.tables.get("batches", pd.DataFrame())) > 1:
            apart = batches["batch"][~batches["is_linked"]]
            lines.append(
                f"Of {len(batches):,} batches, {len(batches) - len(apart):,} share clusters and were corrected."
                + f" Left as they were: {listed(apart)}." * bool(len(apart))
            )
        if "changed_genes" in self.tables:
            genes, sizes = called_genes(self.tables["changed_genes"]), self.tables["changed_sizes"]
            n_tested = self.tables["changed_genes"]["group"].nunique()
            lines.append(
                f"Between the conditions, {genes['gene'].nunique():,} genes differ in at least one cluster, "
                f"and {sizes['is_changed'].sum()} of the clusters in size."
                + f" Only {n_tested} of the {n_clusters} clusters have the replicates to test their genes."
                * (n_tested < n_clusters)
            )
        return "\n".join(lines)


def analyze(
    model: GraphModel,
    adata: AnnData,
    *,
    layer: str | None = None,
    batch_key: str | None = None,
    label_key: str | None = None,
    sample_key: str | None = None,
    level: Level = "type",
    gene_sets: dict[str, list[str]] | None = None,
    marker_lists: dict[str, list[str]] | None = None,
    predictions: pd.DataFrame | None = None,
    antibodies: bool = False,
    comparison: Comparison | None = None,
    layout: np.ndarray | None = None,
    is_query: bool = False,
) -> Results:
    """Add a model's results to its cells, and make the :ref:`tables of the command line <results>`.

    Parameters
    ----------
    model
        A trained model that holds its cells.
    adata
        Those cells. They get the columns of `cell_summary`, one for each level, `obsm["X_scvi_graph"]` and
        `obsm["X_scvi_graph_2d"]`.
    layer, batch_key, label_key, sample_key
        Where the counts, the batches, the known cell types and the samples are. The types only score the clusters.
    level
        The level that is `"cluster"` in the results: `"class"`, `"type"` or `"subtype"`.
    gene_sets, marker_lists
        Sets from :func:`~scvi_graph.tl.read_gene_sets`: to test the markers for enrichment, and to propose names.
    predictions
        A reference's `predict_labels(soft=True)` for these cells. They get its `predicted_label` and
        `label_probability`, and their own clusters get proposed names.
    antibodies
        Look for markers among `obsm["protein_counts"]` too.
    comparison
        The conditions to compare.
    layout
        Cells x 2 coordinates to use instead of a new UMAP.
    is_query
        The model is from `load_query_data`, so there is no training to tell of.
    """
    cells = model.cell_summary(level=level)
    if not cells.index.equals(adata.obs_names):
        raise ValueError("`adata` must hold the model's cells, in the same order.")
    cells = cells.assign(**{key: model.predict(level=name).array for name, key in LEVEL_KEYS.items()})
    if predictions is not None:
        probabilities, names = predictions.to_numpy(np.float32), predictions.columns.astype(str)
        cells[PREDICTED_KEY] = pd.Categorical.from_codes(probabilities.argmax(axis=1), names)
        cells[PROBABILITY_KEY] = probabilities.max(axis=1)
        adata.obsm[_PROBABILITIES[0]], adata.uns[_PROBABILITIES[1]] = probabilities, names.to_numpy(object)
    quality = quality_of(cells)
    is_kept = quality == KEPT
    if not is_kept.any():
        raise ValueError("Every cell is marked as empty, low in quality or a doublet. Check that these are raw counts.")
    # A column of the user's may have had one of these names.
    added = {name: set_column(adata.obs, name, values) for name, values in cells.items()}
    shown = added | {INPUT_NUMBER_KEY: INPUT_KEY}
    shown_batch_key, label_key, sample_key = (key and shown.get(key, key) for key in (batch_key, label_key, sample_key))
    comparison = comparison and comparison.renamed(added)
    if "cluster_colors" in adata.uns:
        adata.uns[f"{added['cluster']}_colors"] = adata.uns.pop("cluster_colors")
    adata.obsm[LATENT_KEY] = latent = model.get_latent_representation()
    adata.obsm[LAYOUT_KEY] = _lay_out(latent, cells["cluster"], is_kept) if layout is None else layout

    cells = cells.rename_axis("cell").reset_index()
    cells[["x", "y"]] = adata.obsm[LAYOUT_KEY]
    given = {"batch": shown_batch_key, "label": label_key, "sample": sample_key}
    given["condition"] = comparison.condition_key if comparison else None
    cells = cells.assign(**{name: adata.obs[key].array for name, key in given.items() if key is not None})
    kept = cells[is_kept]
    tables = {"cells": cells, "clusters": _cluster_sizes(kept, is_query)}
    if not is_query:
        logger.debug("Checking the clusters.")
        tables |= _describe_model(model, tables["clusters"], level, _batch_names(adata.obs, batch_key))
    measures = measure_cells(adata, layer)
    tables["quality"] = quality_table(quality, measures, samples_of(cells))
    if label_key is not None:
        tables["scores"] = _score(adata, label_key, shown_batch_key)
    tables |= _find_markers(adata, layer, np.flatnonzero(is_kept), gene_sets)
    if antibodies:
        kinds = tables["markers"].assign(feature_type="gene"), _antibody_markers(adata, is_kept)
        tables["markers"] = pd.concat(kinds, ignore_index=True)
    proposals = []
    if predictions is not None:
        tables["predicted_labels"] = _label_sizes(kept)
        if not is_query or len(model.label_summary()):  # Or else the labels are the clusters' own names.
            proposals.append(_naming.from_reference(kept["cluster"], kept[PREDICTED_KEY]))
    proposals += [] if marker_lists is None else [_naming.from_markers(adata, marker_lists, layer)]
    if proposals:
        tables["proposed_names"] = _naming.combine(proposals, tables["clusters"]["cluster"])
    if comparison is not None:
        logger.debug("Comparing the conditions.")
        tables |= comparison.run(adata, layer)
    return Results(
        model, adata, tables, layer, shown_batch_key, label_key, is_query, level, comparison, measures, added
    )


def stored_predictions(adata: AnnData) -> pd.DataFrame:
    """Give back the `predictions` that :func:`analyze` was given."""
    return pd.DataFrame(adata.obsm[_PROBABILITIES[0]], adata.obs_names, adata.uns[_PROBABILITIES[1]])


def labelled(adata: AnnData, label_key: str) -> AnnData:
    """Give the cells that have a known label, without their counts."""
    known = adata.obs[label_key].notna().to_numpy()
    return AnnData(obs=adata.obs[known], obsm={LATENT_KEY: adata.obsm[LATENT_KEY][known]})


def samples_of(cells: pd.DataFrame) -> pd.Categorical | None:
    """Give the samples in the table of cells, or else the batches."""
    return next((pd.Categorical(cells[key]) for key in ("sample", "batch") if key in cells), None)


def called_genes(changed_genes: pd.DataFrame) -> pd.DataFrame:
    """Give the rows of the genes that differ between the conditions."""
    return changed_genes[changed_genes["is_de_fdr_0.05"]]


def antibody_cells(adata: AnnData) -> AnnData:
    """Give the antibodies as the features of the cells."""
    obs = adata.obs[[key for key in ("cluster", *MARKS) if key in adata.obs]]
    return AnnData(np.asarray(adata.obsm[PROTEINS[0]]), obs, pd.DataFrame(index=adata.uns[PROTEINS[1]]))


def _lay_out(latent: np.ndarray, clusters: pd.Series, is_kept: np.ndarray) -> np.ndarray:
    logger.debug("Laying out the cells.")
    kept = np.flatnonzero(is_kept)
    return layout_around(latent.astype(np.float32), kept[sample_cells(len(kept), SAMPLE_SIZE, clusters.array[kept], 0)])


def _cluster_sizes(kept: pd.DataFrame, is_query: bool) -> pd.DataFrame:
    groups = kept.groupby("cluster", observed=False)
    table = pd.DataFrame({"n_cells": groups.size(), "fraction": groups.size() / len(kept)})
    if is_query:
        table = table.assign(mean_confidence=groups["confidence"].mean(), n_novel=groups["is_novel"].sum())
    return table.reset_index()


def _label_sizes(kept: pd.DataFrame) -> pd.DataFrame:
    groups = kept.groupby(PREDICTED_KEY, observed=False)[PROBABILITY_KEY]
    columns = {"n_cells": groups.size(), "fraction": groups.size() / len(kept), "mean_probability": groups.mean()}
    return pd.DataFrame(columns).rename_axis("label").reset_index()


def _batch_names(obs: Any, batch_key: str | None) -> dict[str, str] | None:
    """Give the names to show for batches that the model knows by number, or `None` if it has no batches."""
    if batch_key != INPUT_NUMBER_KEY:
        return None if batch_key is None else {}
    return {str(number): name for number, name in obs[[INPUT_NUMBER_KEY, INPUT_KEY]].drop_duplicates().to_numpy()}


def _describe_model(
    model: GraphModel, sizes: pd.DataFrame, level: Level, batch_names: dict[str, str] | None
) -> dict[str, pd.DataFrame]:
    clusters = model.cluster_summary(level=level).rename_axis("cluster")
    clusters = clusters.assign(**sizes.astype({"cluster": str}).set_index("cluster"))
    headings = {f"batch:{number}": f"batch:{name}" for number, name in (batch_names or {}).items()}
    tables = {
        "clusters": clusters.rename(columns=headings).reset_index(),
        "splits": model.cluster_tree(level=level, as_table=True),
        "ranked_genes": model.rank_genes(level=level).rename_axis("gene").reset_index(),
    }
    if len(labels := model.label_summary()):
        tables["learnt_labels"] = labels.reset_index()
    if batch_names is not None:
        batches = model.batch_summary(level=level).rename(str).rename(batch_names)
        tables["batches"] = batches.rename_axis("batch").reset_index()
        if len(batches) <= _MOST_BATCHES_NOTED:
            for batch, links in batches["linking_clusters"][batches["is_linked"]].items():
                logger.info(f"Batch {batch!r} is linked to the others by the clusters {listed(links)}.")
    return tables


def _find_markers(
    adata: AnnData, layer: str | None, kept: np.ndarray, gene_sets: dict[str, list[str]] | None
) -> dict[str, pd.DataFrame]:
    logger.debug("Finding markers.")
    if len(kept) > _CELLS_FOR_MARKERS:
        logger.info(f"The markers are of a sample of {_CELLS_FOR_MARKERS:,} cells, which has some of every cluster.")
        clusters = adata.obs["cluster"].array[kept]
        rows = kept[sample_cells(len(kept), _CELLS_FOR_MARKERS, clusters, 0, _FEWEST_OF_A_CLUSTER)]
        adata, layer = AnnData(get_counts(adata, layer).take(rows), adata.obs.iloc[rows], adata.var), None
    tables = {"markers": tl.markers(adata, layer=layer)}
    if gene_sets is not None and len(tables["markers"]):
        background = tl.expressed_genes(adata, layer=layer)
        try:
            tables["enrichment"] = tl.enrich(tables["markers"], gene_sets, background=background)
        except ValueError as error:  # Only now is it known which genes count, and all else is worth having.
            logger.warning(f"Enrichment is left out. {error}")
    return tables


def _antibody_markers(adata: AnnData, is_kept: np.ndarray) -> pd.DataFrame:
    """Keep those whose counts are higher too: in a cell that binds little, even a control has a high share."""
    cells = antibody_cells(adata)
    table = tl.markers(cells).assign(feature_type=ANTIBODY)
    clusters, logs = pd.Categorical(cells.obs["cluster"])[is_kept], np.log1p(np.asarray(cells.X, "f4")[is_kept])
    is_higher = group_means(logs, clusters.codes, len(clusters.categories)) > logs.mean(axis=0)
    groups, antibodies = np.nonzero(is_higher)
    higher = set(zip(clusters.categories[groups], cells.var_names[antibodies], strict=True))
    return table.loc[[pair in higher for pair in zip(table["group"], table["gene"], strict=True)]]


def _score(adata: AnnData, label_key: str, batch_key: str | None) -> pd.DataFrame:
    cells = labelled(adata, label_key)
    if cells.n_obs < adata.n_obs:
        logger.info(f"The scores are of the {cells.n_obs:,} cells that have a label in {label_key!r}.")
    metrics = ["ari", "nmi", "f1"] + ["mixing"] * (batch_key is not None)
    scores = tl.evaluate(cells, label_key=label_key, use_rep=LATENT_KEY, batch_key=batch_key, metrics=metrics)
    return scores.rename_axis("metric").reset_index()
