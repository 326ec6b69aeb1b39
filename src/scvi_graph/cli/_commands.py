"""The commands. Each checks all it can before a model is touched, and ends in the same results."""

from argparse import Namespace
from inspect import signature
from pathlib import Path

import matplotlib

from scvi_graph import datasets, io, report, tl
from scvi_graph.io._folder import MODEL, WEIGHTS
from scvi_graph.io._inputs import find_inputs, name_inputs
from scvi_graph.io._read import INPUT_KEY, INPUT_NUMBER_KEY
from scvi_graph.pl._composition import MOST_LABELS
from scvi_graph.tl._gene_lists import check_overlap
from scvi_graph.utils.parallel import showing_progress


def run_command(args: Namespace, folder: Path, notes: list[str]) -> str:
    """Cluster the cells that `args` names, write the results to `folder`, and say what was found."""
    is_query = args.command == "map"
    model_folder = _find_model(args.reference) if is_query else folder / MODEL
    if args.command == "demo":
        adata, title = datasets.pbmc(), "700 blood cells (10x Genomics)"
    else:
        args.inputs = find_inputs(args.inputs)
        options = {name: value for name, value in vars(args).items() if name in signature(io.read).parameters}
        adata = io.read(args.inputs, **options)
        title = ", ".join(name_inputs(args.inputs))
    if args.label_key is not None and not 0 < (n_labels := adata.obs[args.label_key].nunique()) <= MOST_LABELS:
        raise ValueError(f"--label-key {args.label_key!r} has {n_labels:,} values. Name a column of cell types.")
    gene_sets = None if args.gene_sets is None else tl.read_gene_sets(args.gene_sets, adata)
    if gene_sets is not None:
        check_overlap(adata.var_names, set().union(*gene_sets.values()), "gene sets")
    batch_key = args.batch_key or (INPUT_KEY if len(args.inputs) > 1 else None)
    if batch_key == INPUT_KEY:
        batch_key = INPUT_NUMBER_KEY  # People publish models, and files are often named after patients.

    from scvi_graph.cli._models import fit, map_cells  # PyTorch takes seconds to import.

    matplotlib.use("agg")
    with showing_progress(not args.quiet):
        model = map_cells(adata, model_folder, args) if is_query else fit(adata, batch_key, model_folder, args)
        keys = {"layer": args.layer, "batch_key": batch_key, "label_key": args.label_key}
        results = report.analyze(model, adata, **keys, gene_sets=gene_sets, is_query=is_query)
    io.write_results(adata, results.tables, folder)
    settings = {name: getattr(args, name, None) for name in ("preset", "n_clusters", "max_epochs", "seed")}
    report.write_report(results, folder, title, settings, notes)
    return results.summary()


def _find_model(reference: Path) -> Path:
    for folder in (reference, reference / MODEL):
        if (folder / WEIGHTS).is_file():
            return folder
    raise ValueError(f"{reference} is not a folder with a {WEIGHTS}. Pass the model first, then the cells.")
