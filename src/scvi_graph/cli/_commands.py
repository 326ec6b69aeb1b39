"""The commands. Each checks all it can before a model is touched, and ends in the same results."""

import logging
from argparse import Namespace
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import anndata
import matplotlib
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scvi_graph import datasets, io, report, tl
from scvi_graph.cli._design import check_columns, named_columns, plan_comparison, take_keys_from_sheet
from scvi_graph.cli._record import Record
from scvi_graph.io._folder import ANNOTATED, MODEL, PROPOSED_NAMES, WEIGHTS
from scvi_graph.io._formats import naming_errors
from scvi_graph.io._inputs import find_inputs, name_inputs
from scvi_graph.io._read import INPUT_KEY, INPUT_NUMBER_KEY
from scvi_graph.io._streaming import ANNOTATIONS
from scvi_graph.pl._composition import MOST_LABELS
from scvi_graph.report._analysis import LAYOUT_KEY, PREDICTED_KEY, stored_predictions
from scvi_graph.tl._gene_lists import check_overlap
from scvi_graph.utils.lazy import is_lazy
from scvi_graph.utils.parallel import showing_progress

if TYPE_CHECKING:
    from scvi_graph.model import GraphModel

logger = logging.getLogger(__name__)

_INPUTS_IN_TITLE = 4
#: Larger counts stay on disk where their format allows it, and are not copied into the results.
LARGE_COUNTS_GB = 2.0
_READING = ("layer", "use_raw", "modality", "genome", "genes_in", "decimal", "min_counts")
_SETTINGS = (
    *("preset", "n_clusters", "max_epochs", "seed", "continuous_covariate_keys"),
    *("quality_control", "min_counts", "train_labels"),
)


def files_read(args: Namespace) -> list[Path]:
    """List what the results must not replace."""
    inputs = args.inputs if args.samples is None else [args.samples, *io.read_sample_sheet(args.samples)["path"]]
    names = None if args.names is None or args.names.name == PROPOSED_NAMES else args.names
    return [*inputs, *filter(None, (args.reference, args.metadata, args.gene_sets, args.markers, names))]


def run_command(args: Namespace, folder: Path, notes: list[str]) -> str:
    """Do what `args` says, write the results to `folder`, and say what was found."""
    matplotlib.use("agg")
    with showing_progress(not args.quiet):
        return (_name if args.command == "name" else _cluster)(args, folder, notes)


def _cluster(args: Namespace, folder: Path, notes: list[str]) -> str:
    is_query = args.command == "map"
    reference = args.reference and _find_model(args.reference)
    adata, title = (datasets.pbmc(), "700 blood cells (10x Genomics)") if args.command == "demo" else _read(args)
    check_columns(adata.obs, args)
    source = _source_if_large(adata, args)
    if args.label_key is not None and not 0 < (n_labels := adata.obs[args.label_key].nunique()) <= MOST_LABELS:
        raise ValueError(f"--label-key {args.label_key!r} has {n_labels:,} values. Name a column of cell types.")
    batch_key, sample_key = (
        key or (INPUT_KEY if len(args.inputs) > 1 else None) for key in (args.batch_key, args.sample_key)
    )
    analysis = {
        "gene_sets": _read_gene_sets(args.gene_sets, adata, "gene sets"),
        "marker_lists": _read_gene_sets(args.markers, adata, "marker lists"),
        "comparison": plan_comparison(adata, args, batch_key, sample_key),
    }
    if batch_key == INPUT_KEY:
        batch_key = INPUT_NUMBER_KEY  # People publish models, and files are often named after patients.
    keys = {"layer": args.layer, "batch_key": batch_key, "label_key": args.label_key, "sample_key": sample_key}
    analysis |= keys | {"level": args.level, "antibodies": args.protein, "is_query": is_query}

    from scvi_graph.cli import _models  # PyTorch takes seconds to import.

    predictions = None
    if reference is not None:
        model = _models.map_cells(adata, reference, args)
        predictions = model.predict_labels(soft=True)
    if not is_query:
        model = _models.fit(adata, batch_key, folder / MODEL, args)
    settings = {name: getattr(args, name, None) for name in _SETTINGS}
    record = Record(title, settings, list(notes), analysis, source=source)
    return _write(model, adata, record, folder, notes, predictions=predictions)


def _name(args: Namespace, folder: Path, notes: list[str]) -> str:
    record, names = Record.read(args.out), io.read_cluster_names(args.names)
    if record.analysis["is_query"]:
        raise ValueError(f"{args.out} holds the results of `map`. Name the clusters of its model, and map again.")
    level = record.analysis["level"] = args.level or record.analysis["level"]
    with naming_errors(args.out / ANNOTATED):
        adata = anndata.read_h5ad(args.out / ANNOTATED)
        ours, layout = adata.obs[list(record.added)], adata.obsm[LAYOUT_KEY]
        predictions = stored_predictions(adata) if PREDICTED_KEY in ours else None
    if record.source is not None:
        found = io.read(**record.source, stream_above_gb=LARGE_COUNTS_GB)
        if not (found.obs_names.equals(adata.obs_names) and found.var_names.equals(adata.var_names)):
            raise ValueError(f"The inputs no longer hold the cells and genes of {args.out}: {record.source['path']}.")
        adata.layers[record.source["layer"]] = found.layers[record.source["layer"]]
    # The cells get back the columns that they came with.
    theirs = cast(pd.DataFrame, adata.obs).drop(columns=list(ours))
    adata.obs = theirs.rename(columns={kept: name for name, kept in record.added.items()})

    from scvi_graph.cli import _models

    model = _models.reopen(adata, args.out / MODEL, record.settings["seed"])
    model.rename_clusters(names, level=level)
    model.save(folder / MODEL)
    notes[:0] = [note for note in record.notes if note not in notes]
    return _write(model, adata, record, folder, notes, predictions=predictions, layout=layout)


def _write(model: GraphModel, adata: AnnData, record: Record, folder: Path, notes: list[str], **arrays: Any) -> str:
    results = report.analyze(model, adata, **record.analysis, **arrays)
    logger.debug("Writing the tables.")
    kept = {name: getattr(adata, name) for name in ANNOTATIONS}
    io.write_results(adata if record.source is None else AnnData(**kept), results.tables, folder)
    record.added = results.added
    record.write(folder)
    report.write_report(results, folder, record.title, record.settings, notes)
    return results.summary()


def _source_if_large(adata: AnnData, args: Namespace) -> dict[str, Any] | None:
    """Give the arguments that read the counts again, if these are too large for the results."""
    counts: Any = adata.layers[args.layer]
    parts = (counts.data, counts.indices) if sparse.issparse(counts) else (counts,)
    if not is_lazy(counts) and sum(part.nbytes for part in parts) <= 1e9 * LARGE_COUNTS_GB:
        return None
    logger.info(f"The counts take more than {LARGE_COUNTS_GB:g} GB, so {ANNOTATED} is written without them.")
    columns = [*named_columns(args), *filter(None, (args.batch_key, args.label_key))]
    paths = [str(path.absolute()) for path in args.inputs]
    return {"path": paths, "annotations": columns} | {name: getattr(args, name) for name in _READING}


def _read(args: Namespace) -> tuple[AnnData, str]:
    """Read the cells, and give them a title. `args.inputs` then has a path for each sample."""
    sheet = args.samples and io.read_sample_sheet(args.samples)
    if sheet is not None:
        take_keys_from_sheet(args, sheet)
    args.inputs = find_inputs(args.inputs if sheet is None else list(sheet["path"]))
    options = {name: value for name, value in vars(args).items() if name in signature(io.read).parameters}
    options |= {"annotations": list(named_columns(args)), "stream_above_gb": LARGE_COUNTS_GB}
    adata, names = io.read(args.inputs if sheet is None else sheet, **options), name_inputs(args.inputs)
    n_more = len(names) - _INPUTS_IN_TITLE
    return adata, ", ".join(names[:_INPUTS_IN_TITLE]) + f" and {n_more} more" * (n_more > 0)


def _read_gene_sets(path: Path | None, adata: AnnData, what: str) -> dict[str, list[str]] | None:
    if path is None:
        return None
    gene_sets = tl.read_gene_sets(path, adata)
    check_overlap(adata.var_names, set().union(*gene_sets.values()), what)
    return gene_sets


def _find_model(reference: Path) -> Path:
    for folder in (reference, reference / MODEL):
        if (folder / WEIGHTS).is_file():
            return folder
    raise ValueError(f"{reference} is not a folder with a {WEIGHTS}. Pass the model first, then the cells.")
