"""The commands. Each checks all it can before a model is touched, and ends in the same results."""

import logging
from argparse import Namespace
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

from anndata import AnnData

from scvi_graph import datasets, tl
from scvi_graph.cli._output import MODEL, WEIGHTS
from scvi_graph.cli._report import summarize, write_report
from scvi_graph.cli._results import Clustering, Keys, write_results
from scvi_graph.cli.readers import INPUT_KEY, ReadOptions, listed, name_inputs, read_inputs
from scvi_graph.pl._composition import MOST_LABELS
from scvi_graph.tl._gene_lists import check_overlap
from scvi_graph.utils.parallel import showing_progress

__all__ = ["COMMANDS"]

logger = logging.getLogger(__name__)


def run(args: Namespace, folder: Path, notes: list[str]) -> str:
    """Train on the inputs."""
    adata, keys = _read(args)
    if keys.batch is None and "batch" in adata.obs and adata.obs["batch"].nunique() > 1:
        logger.info("The column 'batch' is not corrected for. To do so, pass --batch-key batch.")
    return _train(adata, keys, ", ".join(name_inputs(args.inputs)), args, folder, notes)


def demo(args: Namespace, folder: Path, notes: list[str]) -> str:
    """Train on the blood cells inside scanpy."""
    args.protein = False
    return _train(datasets.pbmc(), Keys(label="cell_type"), "700 blood cells (10x Genomics)", args, folder, notes)


def map_cells(args: Namespace, folder: Path, notes: list[str]) -> str:
    """Label the inputs with a saved model."""
    reference = next((path for path in (args.reference, args.reference / MODEL) if (path / WEIGHTS).is_file()), None)
    if reference is None:
        raise ValueError(f"{args.reference} is not a folder with a {WEIGHTS}. Pass the model first, then the cells.")
    adata, keys = _read(args)
    title = ", ".join(name_inputs(args.inputs))

    def label() -> Clustering:
        from scvi_graph.cli._models import map_to_reference

        origins = adata.obs[INPUT_KEY] if len(args.inputs) > 1 else title
        return map_to_reference(adata, reference, Keys(args.layer, args.batch_key), origins)

    return _analyze(adata, keys, label, title, args, folder, notes)


COMMANDS = {"run": run, "map": map_cells, "demo": demo}


def _read(args: Namespace) -> tuple[AnnData, Keys]:
    options = ReadOptions(**{option.name: getattr(args, option.name) for option in fields(ReadOptions)})
    adata = read_inputs(args.inputs, options)
    if args.batch_key == INPUT_KEY and INPUT_KEY not in adata.obs:
        (adata.obs[INPUT_KEY],) = name_inputs(args.inputs)
    for option, key in (("--batch-key", args.batch_key), ("--label-key", args.label_key)):
        if key is not None and key not in adata.obs:
            raise ValueError(
                f"{option} {key!r} is not a column about the cells; they have: {listed(adata.obs, 30)}. "
                "--metadata adds columns from a table."
            )
    if args.batch_key is not None and (n_missing := adata.obs[args.batch_key].isna().sum()):
        raise ValueError(f"--batch-key {args.batch_key!r} is missing for {n_missing:,} cells. Each cell needs a batch.")
    if args.label_key is not None and not 0 < (n_labels := adata.obs[args.label_key].nunique()) <= MOST_LABELS:
        raise ValueError(f"--label-key {args.label_key!r} has {n_labels:,} values. Name a column of cell types.")
    batch_key = args.batch_key or (INPUT_KEY if len(args.inputs) > 1 else None)
    return adata, Keys(args.layer, batch_key, args.label_key)


def _train(adata: AnnData, keys: Keys, title: str, args: Namespace, folder: Path, notes: list[str]) -> str:
    def train() -> Clustering:
        from scvi_graph.cli._models import fit

        return fit(adata, keys, args, folder)

    return _analyze(adata, keys, train, title, args, folder, notes)


def _analyze(
    adata: AnnData,
    keys: Keys,
    cluster: Callable[[], Clustering],
    title: str,
    args: Namespace,
    folder: Path,
    notes: list[str],
) -> str:
    """Check the gene sets, and only then call `cluster`, which imports PyTorch and may train for long."""
    gene_sets = None if args.gene_sets is None else tl.read_gene_sets(args.gene_sets)
    if gene_sets is not None:
        check_overlap(adata.var_names, set().union(*gene_sets.values()), "gene sets")
    with showing_progress(not args.quiet):
        results = write_results(adata, keys, cluster(), gene_sets, folder)
    settings = {name: getattr(args, name) for name in ("preset", "n_clusters", "max_epochs", "seed") if name in args}
    write_report(results, title, settings, notes, folder)
    return summarize(results)
