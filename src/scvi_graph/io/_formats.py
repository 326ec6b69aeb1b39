"""Read one file, of any format, as cells x genes."""

import logging
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mudata
from anndata import AnnData

from scvi_graph.io._columns import listed
from scvi_graph.io._companions import matrices_in
from scvi_graph.io._features import (
    GENE_TYPES,
    attach_antibodies,
    describe_rhapsody_features,
    keep_genes,
    name_genes,
    tell_repeated_genes_apart,
)
from scvi_graph.io._grid import WORKBOOK_ADVICE
from scvi_graph.io._loom import read_loom
from scvi_graph.io._matrices import read_h5, read_mtx
from scvi_graph.io._streaming import read_anndata
from scvi_graph.io._table import read_table

logger = logging.getLogger(__name__)

SUFFIX = re.compile(r"\.(h5ad|h5mu|h5|loom|zarr)$|\.(mtx|csv|tsv|txt|tab)(\.gz)?$", re.IGNORECASE)
_RNA_NAMES = {"rna", "gex", "gene expression", "gene_expression"}
_PROTEIN_NAMES = {"protein", "prot", "adt", "antibody capture"}
# The way down from a pipeline's output folder to its counts. Called cells come before raw droplets.
_PIPELINE_FOLDERS = (
    *("outs", "count", "filtered_feature_bc_matrix", "sample_filtered_feature_bc_matrix"),
    *("filtered_feature_bc_matrix.h5", "filtered_gene_bc_matrices"),
    *("raw_feature_bc_matrix", "raw_feature_bc_matrix.h5", "raw_gene_bc_matrices"),  # Cell Ranger
    *("Solo.out", "GeneFull", "GeneFull_Ex50pAS", "GeneFull_ExonOverIntron", "Gene", "filtered", "raw"),  # STARsolo
    *("counts_filtered", "counts_unfiltered"),  # kallisto|bustools
    *("af_quant", "alevin"),  # alevin-fry
    *("all-sample", "all-well", "DGE_filtered", "DGE_unfiltered"),  # Parse
    "*_RSEC_MolsPerCell.csv*",  # BD Rhapsody
)
_FROM_R = (
    "R's own files are not read. In R, load it and write its raw counts with "
    "`DropletUtils::write10xCounts('counts', m)`, where m is `LayerData(object, 'counts')` for Seurat or "
    "`counts(object)` for a SingleCellExperiment. Then pass that folder, and any table about the cells as `metadata`."
)
_HOW_TO_EXPORT = {
    r"\.(rds|rda|rdata|robj|qs2?|h5seurat)(\.gz)?$": _FROM_R,
    r"\.(xlsx?|xlsm|ods|numbers)$": WORKBOOK_ADVICE,
    r"\.(tar|tgz|zip|7z|rar|bz2|xz|tar\.gz)$": "it is an archive. Unpack it, and pass the folder.",
    r"\.(h5ad|h5mu|h5|loom)\.gz$": "HDF5 cannot be read while it is gzipped. Unpack it with `gunzip`.",
    r"\.(fastq|fq|bam|cram|sra|bus|rad)(\.gz)?$": "it holds reads. Count them first, as with Cell Ranger or STARsolo.",
    r"\.cloupe$": "Loupe's files are not read. Pass the filtered_feature_bc_matrix.h5 of the same run.",
    r"\.st(\.gz)?$": "this list of molecules is not read. Pass the RSEC_MolsPerCell table of the same run.",
    r"": "this format is not read. Pass .h5ad, .h5mu, .zarr, .loom, Cell Ranger's .h5, a matrix folder, or a .csv, "
    ".tsv or .txt table, which may be gzipped.",
}


def is_zarr(folder: Path) -> bool:
    """Tell whether a folder is a Zarr store, of either version."""
    return (folder / "zarr.json").is_file() or (folder / ".zgroup").is_file()


def counts_within(path: Path) -> Path:
    """Go down from a pipeline's output folder to the counts of its genes. Any other path is given back."""
    if not path.is_dir() or is_zarr(path) or matrices_in(path):
        return path
    for pattern in _PIPELINE_FOLDERS:
        if len(found := list(path.glob(pattern))) == 1:
            return counts_within(found[0])
    return path


def read_file(
    path: Path,
    layer: str | None,
    use_raw: bool,
    modality: str | None,
    genome: str | None,
    most_bytes: float,
    **table_options: Any,
) -> AnnData:
    """Read the gene expression in a file, whose ending names its format, or in a matrix folder."""
    path.stat()
    path = counts_within(path)
    suffix = SUFFIX.search(path.name.lower())
    match kind := ("zarr" if is_zarr(path) else "mtx") if path.is_dir() else suffix and (suffix[1] or suffix[2]):
        case "zarr" | "h5ad":
            adata = read_anndata(path, layer, use_raw, most_bytes)
        case "h5mu":
            adata = _read_h5mu(path, modality, layer)
        case "h5":
            adata = read_h5(path, genome)
        case "mtx":
            adata = read_mtx(path, genome)
        case "loom":
            adata = read_loom(path, layer)
        case None:
            raise ValueError(
                next(how for ending, how in _HOW_TO_EXPORT.items() if re.search(ending, path.name.lower()))
            )
        case _:
            adata = read_table(path, **table_options)
            describe_rhapsody_features(adata.var)
    if use_raw:
        if adata.raw is None:
            raise ValueError("it has no raw matrix. Leave out `use_raw`.")
        adata = adata.raw.to_adata()
        adata.uns.pop("log1p", None)  # It spoke of the matrix that was left behind.
    if layer is not None and layer not in adata.layers:
        raise ValueError(f"it has no layer {layer!r}. `layer` can be: {listed(filter(None, adata.layers))}.")
    name_genes(adata, prefer_symbols=kind not in ("h5ad", "h5mu", "zarr", "loom"))
    if kind in ("h5", "mtx") or not set(GENE_TYPES).isdisjoint(adata.var.get("feature_types", ())):
        adata = keep_genes(adata, genome, layer)
    tell_repeated_genes_apart(adata)
    return adata


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Say which of the inputs an error is about."""
    try:
        yield
    except ValueError as error:
        reason = re.sub(r"use `adata\.raw\.to_adata\(\)`.*", "pass `use_raw=True`.", str(error))
        raise ValueError(f"{path}: {reason}") from error
    except (OSError, EOFError, KeyError, TypeError, zlib.error) as error:
        reason = "there is no such file." if isinstance(error, FileNotFoundError) else f"it cannot be read ({error})."
        raise ValueError(f"{path}: {reason}") from error


def _read_h5mu(path: Path, modality: str | None, layer: str | None) -> AnnData:
    """Read the RNA of a MuData, with the cell annotations that all modalities share and any antibody counts."""
    mdata: Any = mudata.read_h5mu(path)
    usual = [name for name in mdata.mod if name.lower() in _RNA_NAMES or len(mdata.mod) == 1]
    name = modality or (usual[0] if len(usual) == 1 else None)
    if name not in mdata.mod:
        raise ValueError(f"say with `modality` which of {listed(mdata.mod)} holds the RNA counts.")
    rna = mdata.mod[name]
    cells = mdata.obsmap[name].ravel().argsort()[-rna.n_obs :]  # The map counts from 1, with 0 for absent cells.
    for column, values in mdata.obs.iloc[cells].items():
        if column not in rna.obs and not column.startswith(f"{name}:"):
            rna.obs[column] = values.array
    for other, protein in mdata.mod.items():
        if other != name and other.lower() in _PROTEIN_NAMES:
            if (rows := mdata.obsmap[other].ravel()[cells]).all():
                attach_antibodies(rna, protein.layers.get(layer, protein.X)[rows - 1], protein.var)
            else:
                logger.info(f"The modality {other!r} is left out: it lacks {(rows == 0).sum()} of the cells.")
    return rna
