"""Cell Ranger's HDF5 files, and the Matrix Market folders of Cell Ranger, kallisto|bustools and Parse."""

import re
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import io, sparse

from scvi_graph.io._columns import listed, read_columns

_MATRIX_NAME = re.compile(r"(?P<prefix>.*?)((count_)?matrix|DGE)?\.mtx(\.gz)?", re.IGNORECASE)
# What follows the prefix that a matrix shares with its lists, as on GEO.
_GENE_LISTS = ("features.tsv", "genes.tsv", ".genes.txt", "all_genes.csv")
_CELL_LISTS = ("barcodes.tsv", ".barcodes.txt", "cell_metadata.csv")


def read_h5(path: Path, genome: str | None) -> AnnData:
    """Read a feature-barcode HDF5 file."""
    from scanpy.io import read_10x_h5  # Seconds to import, and the other formats do without.

    with h5py.File(path) as file:
        groups = [name for name, group in file.items() if isinstance(group, h5py.Group) and "barcodes" in group]
    if not groups:
        raise ValueError("this HDF5 file is not a Cell Ranger matrix. If it is an h5ad, h5mu or loom file, name it so.")
    if "matrix" in groups:
        return read_10x_h5(path, gex_only=False)
    return _join_genomes({name: read_10x_h5(path, genome=name) for name in groups}, genome)


def read_mtx(path: Path, genome: str | None) -> AnnData:
    """Read a matrix file with its names beside it, or a folder that holds them."""
    matrices = _matrices_in(path) if path.is_dir() else [path]
    if len(matrices) > 1:
        names = listed(file.name for file in matrices)
        raise ValueError(f"the folder holds several matrices ({names}). Pass each .mtx file as an input of its own.")
    if matrices:
        return _read_matrix(matrices[0])
    # Cell Ranger 2 writes a folder for each genome.
    genomes = {file.parent.name: file for folder in sorted(path.glob("*/")) for file in _matrices_in(folder)}
    if not genomes:
        raise ValueError("the folder holds no matrix.mtx. Pass Cell Ranger's filtered_feature_bc_matrix, or a file.")
    if not all(_beside(file, _GENE_LISTS).name.startswith("genes") for file in genomes.values()):
        raise ValueError(f"the matrices are in its folders {listed(genomes)}. Pass each one that you want as an input.")
    return _join_genomes({name: _read_matrix(file) for name, file in genomes.items()}, genome)


def _matrices_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("[!.]*") if _MATRIX_NAME.fullmatch(file.name))


def _beside(matrix: Path, endings: tuple[str, ...]) -> Path:
    names = [_MATRIX_NAME.sub(r"\g<prefix>", matrix.name, count=1) + ending for ending in endings]
    for file in (matrix.with_name(name + zipped) for name in names for zipped in ("", ".gz")):
        if file.is_file():
            return file
    raise ValueError(f"{matrix.name} needs its names beside it, in one of {listed(names)}.")


def _read_list(path: Path, headings: list[str]) -> pd.DataFrame:
    if ".csv" in path.suffixes:
        return read_columns(path)
    table = pd.read_csv(path, sep="\t", header=None, dtype=str, na_filter=False).set_index(0).rename_axis(None)
    return table.iloc[:, : len(headings)].rename(columns=dict(enumerate(headings, 1)))


def _read_matrix(matrix: Path) -> AnnData:
    # scanpy's read_10x_mtx reads a gene named NA as missing, and knows only Cell Ranger's layout.
    gene_list = _beside(matrix, _GENE_LISTS)
    obs, var = _read_list(_beside(matrix, _CELL_LISTS), []), _read_list(gene_list, ["symbol", "feature_types"])
    counts = sparse.coo_matrix(io.mmread(matrix, spmatrix=False), dtype=np.float32)
    for oriented in (counts.T, counts) if ".tsv" in gene_list.suffixes else (counts, counts.T):
        if oriented.shape == (len(obs), len(var)):
            return AnnData(oriented.tocsr(), obs, var)
    raise ValueError(
        f"the matrix is {counts.shape[0]} x {counts.shape[1]}, but {len(var)} features and {len(obs)} barcodes "
        "are listed. The three files must be of one sample, and Cell Ranger's lists must have no header."
    )


def _join_genomes(parts: dict[str, AnnData], genome: str | None) -> AnnData:
    """Put Cell Ranger 2's genomes side by side, as later versions store them."""
    for name, part in parts.items():
        part.var["genome"] = name
    if genome is not None and genome not in parts:
        raise ValueError(f"it has no genome {genome!r}. `genome` can be: {listed(parts)}.")
    first, *others = parts.values() if genome is None else [parts[genome]]
    if any(not first.obs_names.equals(part.obs_names) or part.var_names.isin(first.var_names).any() for part in others):
        raise ValueError(
            f"{listed(parts)} are not different genes of the same cells. If they are genomes, choose one with "
            "`genome`; if they are samples, pass each as an input."
        )
    return anndata.concat([first, *others], axis="var") if others else first
