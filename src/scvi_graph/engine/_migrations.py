"""Rewrite the contents of an older `model.pt` into today's format. Each step uses only plain values and tensors."""

from typing import Any

import torch

FORMAT_VERSION = 2


def migrate(saved: dict[str, Any]) -> None:
    """Bring a saved model to `FORMAT_VERSION`, in place."""
    attributes = saved["attr_dict"]
    for version in range(attributes["format_version_"], FORMAT_VERSION):
        _STEPS[version](attributes, saved["model_state_dict"])
    attributes["format_version_"] = FORMAT_VERSION


def _from_format_1(attributes: dict[str, Any], weights: dict[str, Any]) -> None:
    """Gather the engine's parts, and move the names of genes and batches into scvi-tools' registry."""
    blueprint, state = attributes.pop("blueprint_"), attributes.pop("fitted_")
    design, settings = blueprint["design"], blueprint["settings"] | {"eps": 1e-8, "weight_decay": 0.0}
    settings["quality_control"] = "mark"  # Every cell stays in the graph, so that no embedding moves.
    for name in ("cross_batch_repulsion", "n_leaves", "n_trees"):  # They only steered training.
        del settings[name]
    max_leaves, n_latent = weights["head.centres"].shape
    sizes = {
        "n_input": weights["input_offsets.tables.0.weight"].shape[1],
        "n_latent": n_latent,
        "n_genes": len(weights["decoder.log_means.bias"]),
        "n_proteins": len(design["protein_names"]),
        "n_categories": [len(categories["corrected"]) + 1 for categories in design["categories"]],
        "max_leaves": max_leaves,
    }
    engine = {"method": "ZIGACL" if "classifier.scorers" in weights else "SCMGCA", "settings": settings, "sizes": sizes}
    engine |= {"n_clusters": blueprint["n_clusters"], "genes": blueprint["genes"], "state": state}
    attributes |= {
        "engine_": engine,
        "preset_": blueprint["preset"],
        "cluster_names_": {"type": {str(number): name for number, name in enumerate(state.pop("names"))}}
        if state
        else {},
    }
    if state is not None:
        state["reference"] = _reference(state.pop("typicality")["profiles"], state, len(design["gene_names"]))
        kept = ("n_genes", "gene_selection", "gene_scaling", "batch_correction", "n_pcs", "gene_weighting", "whitening")
        kept_for_graph = ("n_graph_pcs", "metric", "encoder_input")
        state["preprocessor"]["settings"] = {name: settings[name] for name in kept + kept_for_graph}
        state["preprocessor"]["depth_weights"] = torch.ones(len(design["gene_names"]))
        state["preprocessor"]["scaler"] |= {"origin": torch.zeros(0), "slopes": torch.zeros(0, sizes["n_genes"])}
        _add_levels(state["hierarchy"])
    if blueprint["n_reference_categories"] is not None:
        engine["n_frozen"] = blueprint["n_reference_categories"]
        settings |= {"pretrain_steps": 100, "finetune_steps": 0, "lr": 5e-3, "lr_schedule": "cycle"}

    fields, setup = attributes["registry_"]["field_registries"], attributes["registry_"]["setup_args"]
    del fields["extra_categorical_covs"]
    setup |= dict.fromkeys(("continuous_covariate_keys", "labels_key", "unlabeled_category"))
    for key, names in (("X", design["gene_names"]), ("proteins", design["protein_names"])):
        if names:
            fields[key]["state_registry"] |= {"column_names": names, "n_vars": len(names)}
    columns = [setup["batch_key"], *(setup["categorical_covariate_keys"] or [])]
    for position, (column, categories) in enumerate(zip(columns, design["categories"], strict=True)):
        key = f"covariate_{position}" if position else "batch"
        names = categories["corrected"] + categories["too_small"] or ["0"]
        is_corrected = [place < len(categories["corrected"]) for place in range(len(names))]
        known = {"original_key": column, "categorical_mapping": names, "is_corrected": is_corrected}
        fields[key] = {"data_registry": {}, "state_registry": known, "summary_stats": {f"n_{key}": len(names)}}


def _reference(means: torch.Tensor, state: dict[str, Any], n_genes: int) -> dict[str, Any]:
    """Make profiles of format 1's, which had only the modelled genes' means. The rest is estimated from those."""
    preprocessor, scaler = state["preprocessor"], state["preprocessor"]["scaler"]
    deviations, genes = scaler["deviations"][0], preprocessor["genes"]
    scaled = (means - scaler["means"][0]) * torch.where(deviations > 1e-3, deviations ** -scaler["power"], 0)
    centres = torch.nn.functional.normalize(scaled @ preprocessor["components"].float())
    if preprocessor["proteins"] is not None:
        centres = torch.nn.functional.pad(centres, (preprocessor["proteins"]["components"].shape[1], 0))
    size = max(float(state["hierarchy"]["sizes"].sum()) / len(means), 10)
    stored = {"means": means, "variances": -torch.expm1(-means), "sizes": torch.full((len(means),), min(size, 200.0))}
    is_known = torch.isin(torch.arange(n_genes), genes)
    return {"stored": stored, "expressed": genes, "is_known": is_known, "centres": centres}


def _add_levels(hierarchy: dict[str, Any]) -> None:
    """Let the one level of format 1 stand for all three. Its splits have no evidence."""
    n_splits = len(hierarchy["separations"])
    levels = torch.full((n_splits,), 3)
    levels[hierarchy["separations"].argsort(descending=True, stable=True)[: hierarchy.pop("n_clusters") - 1]] = 0
    hierarchy |= {
        "levels": levels,
        "accuracies": torch.full((n_splits,), torch.nan),
        "genes": torch.full((n_splits, 2, 5), -1),
    }


_STEPS = {1: _from_format_1}
