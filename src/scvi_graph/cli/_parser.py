"""The command line. Nothing heavy is imported here, so that `--help` and mistakes are answered at once."""

from argparse import SUPPRESS, Action, ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import scvi_graph

_LEVELS = ["class", "type", "subtype"]


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"scvi-graph: error: {message} (see `{self.prog} --help`)\n")


class _Version(Action):
    """Look the version up only when it is asked for, which takes longer than all the rest of `--help`."""

    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> NoReturn:
        print(parser.prog, scvi_graph.__version__)
        parser.exit()


def build_parser() -> ArgumentParser:
    """Describe the commands and their options."""
    parser = _Parser(prog="scvi-graph", description="From raw single-cell counts to clusters, markers and a report.")
    parser.add_argument("--version", action=_Version, nargs=0, default=SUPPRESS, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)

    run = add_command("run", "train a model on raw counts, and write clusters, markers and a report")
    _add_inputs(run)
    add = _add_training(run)
    add("--protein", action="store_true", help="use the antibody counts as well as the genes")
    about = "numbers to correct the clusters for, such as cell-cycle scores"
    add("--continuous-covariate-keys", nargs="+", metavar="COLUMN", help=about)
    _add_output(run)
    _add_comparison(run)
    add = run.add_argument_group("naming the clusters").add_argument
    add("--markers", type=Path, metavar="FILE", help="GMT file or table of cell types' markers, to propose names")
    add("--reference", type=Path, metavar="MODEL", help="a saved model, whose labels propose names")
    add = run.add_argument_group("building a reference").add_argument
    add("--train-labels", metavar="COLUMN", help="cell types for the model to learn, which `map` gives to new cells")
    add("--unlabeled-category", metavar="TEXT", help="what that column says for a cell of unknown type")

    mapping = add_command("map", "give new cells the labels and clusters of a saved model, without training")
    mapping.add_argument("reference", type=Path, metavar="MODEL", help="a saved model, or the output folder of `run`")
    _add_inputs(mapping)
    _add_output(mapping)
    _add_comparison(mapping)

    naming = add_command("name", "give clusters your names, merge those that share one, and rewrite the results")
    naming.add_argument("out", type=Path, metavar="RESULTS", help="the output folder of `run`")
    naming.add_argument("names", type=Path, metavar="NAMES", help="a table with the columns `cluster` and `name`")
    naming.add_argument("--level", choices=_LEVELS, help="the level that is named (default: that of the results)")
    _add_verbosity(naming.add_argument)
    naming.set_defaults(overwrite=True)

    demo = add_command("demo", "cluster 700 blood cells that come with scanpy, and compare with their labels")
    _add_training(demo)
    _add_output(demo, default=Path("scvi-graph-demo"))
    demo.set_defaults(label_key="cell_type")

    # What a command does not offer is unset.
    unset = ["layer", "batch_key", "label_key", "sample_key", "condition_key", "pair_key", "contrast"]
    unset += ["adjust_for", "adjust_for_continuous", "continuous_covariate_keys", "train_labels", "unlabeled_category"]
    unset += ["samples", "metadata", "gene_sets", "markers", "reference", "names"]
    parser.set_defaults(inputs=[], protein=False, **dict.fromkeys(unset))
    return parser


def _add_inputs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        type=Path,
        metavar="INPUT",
        help=".h5ad, .h5mu, .zarr, .loom, Cell Ranger's .h5, a pipeline's folder, a folder of samples, or a .csv, .tsv "
        "or .txt table (also .gz); several inputs become batches",
    )
    about = "instead of inputs, a table with the columns path, sample, condition and batch"
    parser.add_argument("--samples", type=Path, metavar="SHEET", help=about)
    add = parser.add_argument_group("about the cells").add_argument
    add("--batch-key", metavar="COLUMN", help="the batches to correct for (default: one for each input)")
    add("--label-key", metavar="COLUMN", help="known cell types, used only to score the clusters")
    add("--metadata", type=Path, metavar="TABLE", help="more columns about the cells, matched by their names")
    add("--min-counts", type=_whole_number(0), metavar="N", help="drop cells with fewer counts (default: keep all)")
    reading = parser.add_argument_group("finding the counts")
    source = reading.add_mutually_exclusive_group()
    source.add_argument("--layer", metavar="NAME", help="h5ad, h5mu, loom: the layer with raw counts")
    source.add_argument("--use-raw", action="store_true", help="h5ad, h5mu: the counts are in `raw`")
    reading.add_argument("--modality", metavar="NAME", help="h5mu: the modality with RNA")
    reading.add_argument("--genome", metavar="NAME", help="Cell Ranger: keep one genome's genes")
    reading.add_argument("--genes-in", choices=["rows", "columns"], help="tables: where the genes are")
    reading.add_argument("--decimal", choices=["point", "comma"], help="tables: the decimal mark")


def _add_comparison(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("comparing conditions").add_argument
    add("--condition-key", metavar="COLUMN", help="the conditions to compare")
    add("--sample-key", metavar="COLUMN", help="the samples, which are the replicates (default: one for each input)")
    add("--contrast", nargs=2, metavar=("TESTED", "REFERENCE"), help="the two conditions, if there are more")
    add("--pair-key", metavar="COLUMN", help="the donors, if each gave both conditions")
    add("--adjust-for", nargs="*", metavar="COLUMN", help="categories of samples, such as sex (default: the batch)")
    add("--adjust-for-continuous", nargs="+", metavar="COLUMN", help="measurements of samples, such as age")


def _add_training(parser: ArgumentParser) -> Callable[..., Action]:
    add = parser.add_argument_group("training").add_argument
    add("--model", type=str.lower, choices=["scmgca", "zigacl"], default="scmgca", help="default: %(default)s")
    add("--preset", choices=["default", "paper"], default="default", help="our settings, or the published ones")
    about = "mark bad cells and keep them out of the fit (the default), only mark them, or do not look for them"
    add("--quality-control", choices=["exclude", "mark", "none"], default="exclude", help=about)
    add("--n-clusters", type=_whole_number(1), metavar="N", help="default: the model chooses")
    add("--max-epochs", type=_whole_number(1), metavar="N", help="cap on the epochs of both phases together")
    add("--seed", type=_whole_number(0, 2**31 - 1), default=0, metavar="N", help="default: %(default)s")
    return add


def _add_output(parser: ArgumentParser, default: Path | None = None) -> None:
    add = parser.add_argument_group("output").add_argument
    about = "folder for the results" + (" (default: %(default)s)" if default else "")
    add("--out", type=Path, required=default is None, default=default, metavar="DIR", help=about)
    add("--level", choices=_LEVELS, default="type", help="which level is `cluster` (default: %(default)s)")
    add("--gene-sets", type=Path, metavar="FILE", help="GMT file or table, to test the markers for enrichment")
    add("--overwrite", action="store_true", help="replace earlier results in the folder")
    _add_verbosity(add)


def _add_verbosity(add: Callable[..., object]) -> None:
    add("--quiet", action="store_true", help="print only the result and errors")
    add("--traceback", action="store_true", help="show where an error arose")


def _whole_number(lowest: int, highest: int | None = None) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < lowest or (highest is not None and int(text) > highest):
            bounds = f"{lowest} or more" if highest is None else f"{lowest} to {highest}"
            raise ArgumentTypeError(f"{text!r} is not a whole number of {bounds}")
        return int(text)

    return parse
