"""From the paths that a user gives to one path and one name for each sample."""

import logging
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from scvi_graph.io._columns import listed, read_text_table, to_frame
from scvi_graph.io._companions import matrices_in
from scvi_graph.io._formats import SUFFIX, counts_within, is_zarr, naming_errors
from scvi_graph.io._matrices import holds_genomes

logger = logging.getLogger(__name__)

# Cell Ranger gives every sample's files the same names.
_GENERIC_NAME = re.compile(r"(^|[_.-])(outs|matrix|(sample_)?(filtered|raw)_(feature|gene)_bc_matri(x|ces)(_h5)?)$")
_SHEET_COLUMNS = ["path", "sample", "condition", "batch"]
_GEO_SAMPLE = re.compile(r"GSM\d+")
_NOT_COUNTS = re.compile(r"(?<![a-z])(meta(data)?|anno(t|tations?)?|molecule_info|contig)(?![a-z])", re.IGNORECASE)
# Words by which the names of two files of the same cells differ.
_VERSION = re.compile(r"(un)?filtered|raw|(un)?spliced|ambiguous")


def find_inputs(paths: Sequence[Path]) -> list[Path]:
    """Put its samples in the place of each folder that holds several, such as a download from GEO."""
    found = []
    for path in paths:
        with naming_errors(path):
            found += _samples_in(path) or [path]
    return found


def read_sample_sheet(path: str | PathLike[str]) -> pd.DataFrame:
    """Read a table with a row for each input, to pass to :func:`~scvi_graph.read`.

    Parameters
    ----------
    path
        A table with the column `path`, which is relative to the table's folder. Its other columns, such as `sample`,
        `condition` and `batch`, describe all cells of the input.
    """
    path = Path(path)
    with naming_errors(path):
        table = read_text_table(path, "path")
        table = table.rename(columns={name: name.lower() for name in table if name.lower() in _SHEET_COLUMNS})
        if "path" not in table or not table.columns.is_unique:
            raise ValueError(f"a sample sheet needs the column 'path', and none twice. It has {listed(table)}.")
        for name, column in table.filter(_SHEET_COLUMNS).items():
            if (column == "").any():
                raise ValueError(f"line {column.index[column == ''][0]} has no {name}. Fill it in, or remove the line.")
        for name, column in table.filter(["condition", "batch"]).items():
            values = column.drop_duplicates()
            is_twin = values.str.normalize("NFKC").str.casefold().duplicated(keep=False)
            if is_twin.any():
                raise ValueError(f"{listed(values[is_twin])} look like one {name}. Write it the same way each time.")
    files = [path.parent / Path(text.replace("\\", "/")).expanduser() for text in table.pop("path")]
    sheet = to_frame(map(str, table.index), table.items())
    # Samples and conditions that are numbered are still names.
    return sheet.assign(path=files, **{name: pd.Categorical(table[name]) for name in table.filter(_SHEET_COLUMNS)})


def name_inputs(paths: Sequence[Path]) -> list[str]:
    """Name each input by the shortest end of its path that tells it from the others."""
    if len({path.resolve() for path in paths}) < max(len(paths), 1):
        raise ValueError("The same input is given twice." if paths else "The list of inputs is empty.")
    steps = [_telling_steps(path.absolute()) for path in paths]
    for depth in range(1, max(map(len, steps)) + 1):
        names = ["/".join(path[-depth:]) for path in steps]
        if len(set(names)) == len(names):
            return names
    return [str(path) for path in paths]


def _telling_steps(path: Path) -> list[str]:
    steps = (_GENERIC_NAME.sub("", step) for step in (*path.parent.parts[1:], SUFFIX.sub("", path.name)))
    return [step for step in steps if step] or [path.name]


def _samples_in(folder: Path) -> list[Path]:
    if not folder.is_dir() or is_zarr(folder) or counts_within(folder) != folder or holds_genomes(folder):
        return []
    entries, matrices = sorted(folder.glob("[!.]*")), matrices_in(folder)
    if len(matrices) == 1 and not _GEO_SAMPLE.match(matrices[0].name):
        return []
    files = [entry for entry in entries if SUFFIX.search(entry.name) and not _NOT_COUNTS.search(entry.name)]
    samples = matrices + [entry for entry in entries if entry.is_dir() and _holds_counts(entry)]
    samples += [file for file in files if file.suffix == ".h5"]
    # Other files may be anything, such as stages of one analysis, unless GEO has named them as samples.
    taken = {found[0] for sample in samples if (found := _GEO_SAMPLE.match(sample.name))}
    samples += [file for file in files if (found := _GEO_SAMPLE.match(file.name)) and found[0] not in taken]
    samples = _one_of_each(sorted(samples))
    if samples:
        logger.info(f"{folder} holds {len(samples)} sample(s): {listed((path.name for path in samples), 30)}.")
    return samples


def _holds_counts(folder: Path) -> bool:
    return counts_within(folder) != folder or bool(matrices_in(folder))


def _one_of_each(samples: list[Path]) -> list[Path]:
    """Keep the filtered one of two files of a sample. Any other pair would count its cells twice."""
    versions: dict[str, list[Path]] = {}
    for path in samples:
        accession = _GEO_SAMPLE.match(path.name)
        key = accession[0] if accession else _VERSION.sub("", _GENERIC_NAME.sub("", SUFFIX.sub("", path.name)))
        versions.setdefault(key, []).append(path)
    chosen = []
    for paths in versions.values():
        best = [path for path in paths if re.search(r"(?<!un)filtered", path.name)] or paths
        if len(best) > 1:
            names = listed(path.name for path in best)
            raise ValueError(f"{names} seem to be of the same cells. Pass the files with the RNA counts as inputs.")
        chosen += best
    return chosen
