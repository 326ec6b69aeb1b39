"""Train or load a model, on an AnnData of its own so that its bookkeeping stays out of the results."""

import logging
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scvi
from anndata import AnnData
from mudata import MuData

from scvi_graph import model as models
from scvi_graph.io._columns import listed
from scvi_graph.io._features import HASHTAGS, PROTEINS
from scvi_graph.io._inputs import name_inputs
from scvi_graph.io._read import INPUT_KEY, INPUT_NUMBER_KEY

logger = logging.getLogger(__name__)


def fit(adata: AnnData, batch_key: str | None, folder: Path, args: Namespace) -> models.GraphModel:
    """Train the model that `args` describes, and save it in `folder` before anything else can fail."""
    _silence_libraries()
    scvi.settings.seed = args.seed
    model_class = getattr(models, args.model.upper())
    if batch_key is None and "batch" in adata.obs and adata.obs["batch"].nunique() > 1:
        logger.info("The column 'batch' is not corrected for. To do so, pass --batch-key batch.")
    setup = {"batch_key": batch_key, "continuous_covariate_keys": args.continuous_covariate_keys}
    setup["labels_key"] = args.train_labels
    data = _training_cells(adata, args.layer, setup, args.protein)
    unlabeled = {"unlabeled_category": args.unlabeled_category}
    if args.protein:
        logger.info(f"These antibodies are used: {listed(data['protein'].var_names, 30)}.")
        modalities = {"rna_layer": "rna", "protein_layer": "protein"} | dict.fromkeys(setup, "rna")
        model_class.setup_mudata(data, rna_layer=args.layer, modalities=modalities, **setup, **unlabeled)
    else:
        if PROTEINS[0] in adata.obsm:
            logger.info("The antibody counts are kept in the results, but only --protein uses them for clustering.")
        model_class.setup_anndata(data, layer=args.layer, **setup, **unlabeled)
    model = model_class(data, n_clusters=args.n_clusters, preset=args.preset, quality_control=args.quality_control)
    logger.debug(f"Training {model_class.__name__}.")
    model.train(max_epochs=args.max_epochs, enable_progress_bar=sys.stdout.isatty() and not args.quiet)
    model.save(folder)
    return model


def reopen(adata: AnnData, folder: Path, seed: int) -> models.GraphModel:
    """Load the model that :func:`fit` saved, with its cells."""
    _silence_libraries()
    scvi.settings.seed = seed
    model_class = models.load_model_class(folder)
    setup = model_class.load_registry(folder)["setup_args"]
    return model_class.load(folder, _training_cells(adata, _layer(setup), setup, bool(setup.get("modalities"))))


def map_cells(adata: AnnData, reference: Path, args: Namespace) -> models.GraphModel:
    """Give a copy of a saved model that holds the new cells."""
    _silence_libraries()
    model_class = models.load_model_class(reference)
    setup = model_class.load_registry(reference)["setup_args"]
    covariates = _covariates(setup)
    if missing := [key for key in covariates if key not in adata.obs]:
        raise ValueError(f"The model needs the column {missing[0]!r}, but the cells have {listed(adata.obs)}.")
    obs = adata.obs[covariates].copy()
    key = setup.get("batch_key") or INPUT_KEY
    obs[key] = _query_batches(adata.obs, args.batch_key or key, args.inputs)
    query: Any = _counts_only(adata.layers[args.layer], obs, adata.var, _layer(setup))
    if modalities := setup.get("modalities"):
        parts = {modalities["rna_layer"]: query}
        if (name := modalities.get("protein_layer")) is not None:  # The model picks its own by name.
            parts[name] = _antibodies(adata, [PROTEINS, HASHTAGS], setup.get("protein_layer"))
        query = MuData(parts)
        query.obs[key] = obs[key]
    logger.debug(f"Mapping with {model_class.__name__}.")
    return model_class.load_query_data(query, reference, batch_key=key)


def _layer(setup: dict[str, Any]) -> str | None:
    return setup.get("rna_layer", setup.get("layer"))


def _covariates(setup: dict[str, Any]) -> list[str]:
    return [key for kind in ("categorical", "continuous") for key in setup.get(f"{kind}_covariate_keys") or ()]


def _training_cells(adata: AnnData, layer: str | None, setup: dict[str, Any], with_antibodies: bool) -> Any:
    keys = [setup.get("batch_key"), setup.get("labels_key"), *_covariates(setup)]
    rna = _counts_only(adata.layers[layer], adata.obs[list(dict.fromkeys(filter(None, keys)))], adata.var, layer)
    return MuData({"rna": rna, "protein": _antibodies(adata, [PROTEINS], None)}) if with_antibodies else rna


def _query_batches(obs: pd.DataFrame, key: str, inputs: list[Path]) -> Any:
    """Give the column `key`, or else the inputs, under names that no batch of the reference has."""
    if key not in (INPUT_KEY, INPUT_NUMBER_KEY):
        if key in obs:
            return obs[key].array
        logger.info(f"The cells have no column {key!r}, so each input is one batch. --batch-key names a column.")
    return [f"{name} (new input)" for name in obs.get(INPUT_KEY, name_inputs(inputs) * len(obs))]


def _antibodies(adata: AnnData, kinds: list[tuple[str, str]], layer: str | None) -> AnnData:
    found = [(adata.obsm[counts], adata.uns[names]) for counts, names in kinds if names in adata.uns]
    if not found:
        raise ValueError("The model needs antibody counts, and the input has none. Pass Cell Ranger's output or h5mu.")
    counts, names = map(np.hstack, zip(*found, strict=True))
    return _counts_only(counts, adata.obs[[]], pd.DataFrame(index=names), layer)


def _counts_only(counts: Any, obs: pd.DataFrame, var: Any, layer: str | None) -> AnnData:
    return AnnData(counts, obs.copy(), var.copy(), layers={} if layer is None else {layer: counts})


def _silence_libraries() -> None:
    scvi.settings.verbosity = logging.WARNING
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
