"""Train or load a model, and take from it everything that the results need."""

import logging
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd
import scvi
from anndata import AnnData
from mudata import MuData

from scvi_graph import model as models
from scvi_graph.cli._output import MODEL
from scvi_graph.cli._results import Clustering, Keys, Training
from scvi_graph.cli.readers import PROTEIN_COUNTS, PROTEIN_NAMES, listed, set_column

__all__ = ["fit", "map_to_reference"]

logger = logging.getLogger(__name__)

_MODALITIES = {"rna_layer": "rna", "protein_layer": "protein", "batch_key": "rna"}


def fit(adata: AnnData, keys: Keys, args: Namespace, folder: Path) -> Clustering:
    """Train the model that `args` describes, and save it in `folder` before anything else can fail."""
    _silence_libraries()
    scvi.settings.seed = args.seed
    model_class = getattr(models, args.model.upper())
    columns = {} if keys.batch is None else {keys.batch: adata.obs[keys.batch]}
    data = _genes(adata, keys.layer, keys.layer, columns)
    if args.protein:
        data = MuData({"rna": data, "protein": _proteins(adata, None)})
        model_class.setup_mudata(data, rna_layer=keys.layer, batch_key=keys.batch, modalities=dict(_MODALITIES))
    else:
        if PROTEIN_COUNTS in adata.obsm:
            logger.info("The antibody counts are kept in the results, but only --protein uses them for clustering.")
        model_class.setup_anndata(data, layer=keys.layer, batch_key=keys.batch)
    model = model_class(data, n_clusters=args.n_clusters, preset=args.preset)
    logger.debug(f"Training {model_class.__name__}.")
    model.train(max_epochs=args.max_epochs, enable_progress_bar=sys.stdout.isatty() and not args.quiet)
    model.save(str(folder / MODEL))
    training = Training(
        summary=model.cluster_summary(),
        tree=model.cluster_tree(),
        levels=model.cluster_levels(),
        ranked_genes=model.rank_genes(),
        history=model.history,
    )
    return Clustering(model_class.__name__, model.get_latent_representation(), model.cell_summary(), training)


def map_to_reference(adata: AnnData, reference: Path, keys: Keys, origins: pd.Series | str) -> Clustering:
    """Label cells with a saved model. Their batches are `keys.batch`, or the reference's column, or `origins`."""
    _silence_libraries()
    model_class = models.load_model_class(str(reference))
    setup = model_class.load_registry(str(reference))["setup_args"]
    columns: dict[str, Any] = {}
    for key in setup.get("categorical_covariate_keys") or ():
        if key not in adata.obs:
            raise ValueError(f"The model needs the column {key!r}, but the cells have {listed(adata.obs)}.")
        columns[key] = adata.obs[key]
    if (key := setup.get("batch_key")) is not None:
        if (keys.batch or key) not in adata.obs:
            logger.info(f"The cells have no column {key!r}, so each input is one batch. --batch-key names a column.")
        columns[key] = adata.obs.get(keys.batch or key, origins)
    else:
        logger.info(
            "The model was trained without batches, so the new cells are not corrected toward its own. "
            "For that, train it with --batch-key input."
        )

    query = _genes(adata, keys.layer, setup.get("rna_layer", setup.get("layer")), columns)
    if modalities := setup.get("modalities"):
        parts = {modalities["rna_layer"]: query}
        if (name := modalities.get("protein_layer")) is not None:
            parts[name] = _proteins(adata, setup.get("protein_layer"))
        query = MuData(parts)
    logger.debug(f"Mapping with {model_class.__name__}.")
    model = model_class.load_query_data(query, str(reference))
    return Clustering(model_class.__name__, model.get_latent_representation(), model.cell_summary())


def _genes(adata: AnnData, layer: str | None, model_layer: str | None, columns: dict[str, Any]) -> AnnData:
    """Share the counts with an AnnData for the model alone, so that its bookkeeping stays out of the results."""
    obs = pd.DataFrame(index=adata.obs_names)
    for key, values in columns.items():
        set_column(obs, key, values)
    return _counts_only(adata.X if layer is None else adata.layers[layer], obs, adata.var_names, model_layer)


def _proteins(adata: AnnData, model_layer: str | None) -> AnnData:
    if PROTEIN_COUNTS not in adata.obsm or PROTEIN_NAMES not in adata.uns:
        raise ValueError("The model needs antibody counts, and the input has none. Pass Cell Ranger's output or h5mu.")
    obs = pd.DataFrame(index=adata.obs_names)
    return _counts_only(adata.obsm[PROTEIN_COUNTS], obs, pd.Index(adata.uns[PROTEIN_NAMES]), model_layer)


def _counts_only(counts: Any, obs: pd.DataFrame, features: pd.Index, layer: str | None) -> AnnData:
    return AnnData(counts, obs=obs, var=pd.DataFrame(index=features), layers={} if layer is None else {layer: counts})


def _silence_libraries() -> None:
    scvi.settings.verbosity = logging.WARNING
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
