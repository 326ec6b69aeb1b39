"""Cell Ranger's HDF5 files, and the Matrix Market folders of every pipeline."""

from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import io, sparse

from scvi_graph.io._columns import listed, read_columns
from scvi_graph.io._companions import CELL_WORDS, GENE_WORDS, list_beside, matrices_in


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
    matrices = matrices_in(path) if path.is_dir() else [path]
    if len(matrices) > 1:
        names = listed(file.name for file in matrices)
        raise ValueError(f"the folder holds several matrices ({names}). Pass the .mtx file that you want.")
    if matrices:
        return _read_matrix(matrices[0])
    if not holds_genomes(path):
        raise ValueError("the folder holds no matrix.mtx. Pass Cell Ranger's filtered_feature_bc_matrix, or a file.")
    return _join_genomes({file.parent.name: _read_matrix(file) for file in _matrices_below(path)}, genome)


def holds_genomes(folder: Path) -> bool:
    """Tell whether the folders within are Cell Ranger 2's, one for each genome, and not samples with the same genes."""
    lists = [file for matrix in _matrices_below(folder) for file in matrix.parent.glob("genes.tsv*")]
    return bool(lists) and len({frozenset(_read_list(file, []).index) for file in lists}) == len(lists)


def _matrices_below(folder: Path) -> list[Path]:
    return [file for inner in sorted(folder.glob("*/")) for file in matrices_in(inner)]


def _read_list(path: Path, headings: list[str]) -> pd.DataFrame:
    if ".csv" in path.suffixes:
        return read_columns(path)
    table = pd.read_csv(path, sep="\t", header=None, dtype=str, na_filter=False).set_index(0).rename_axis(None)
    return table.iloc[:, : len(headings)].rename(columns=dict(enumerate(headings, 1)))


def _read_matrix(matrix: Path) -> AnnData:
    # scanpy's read_10x_mtx reads a gene named NA as missing, and knows only Cell Ranger's layout.
    gene_list = list_beside(matrix, GENE_WORDS)
    obs, var = _read_list(list_beside(matrix, CELL_WORDS), []), _read_list(gene_list, ["symbol", "feature_types"])
    counts = sparse.coo_matrix(io.mmread(matrix, spmatrix=False), dtype=np.float32)
    if "quants_mat" in matrix.name:
        counts, var = _sum_splicing_states(counts, var)
    _add_symbols(var, gene_list)
    for oriented in (counts.T, counts) if ".tsv" in gene_list.suffixes else (counts, counts.T):
        if oriented.shape == (len(obs), len(var)):
            return AnnData(oriented.tocsr(), obs, var)
    raise ValueError(
        f"the matrix is {counts.shape[0]} x {counts.shape[1]}, but {len(var)} features and {len(obs)} barcodes "
        "are listed. The three files must be of one sample, and Cell Ranger's lists must have no header."
    )


def _sum_splicing_states(counts: sparse.coo_matrix, var: pd.DataFrame) -> tuple[sparse.coo_matrix, pd.DataFrame]:
    """Add up the spliced, unspliced and ambiguous thirds of alevin-fry's USA mode, as Cell Ranger counts introns."""
    genes = var.index[: counts.shape[1] // 3]
    if counts.shape[1] != 3 * len(var) and list(var.index) != [*genes, *(genes + "-U"), *(genes + "-A")]:
        return counts, var
    shape = counts.shape[0], len(genes)
    return sparse.coo_matrix((counts.data, (counts.row, counts.col % len(genes))), shape), var[: len(genes)].copy()


def _add_symbols(var: pd.DataFrame, gene_list: Path) -> None:
    """Add the symbols that kallisto|bustools and simpleaf keep in a file of their own."""
    in_order = gene_list.with_name(gene_list.name.replace(".genes.txt", ".genes.names.txt"))
    by_identifier = gene_list.absolute().parent.parent / "gene_id_to_name.tsv"
    if in_order != gene_list and in_order.is_file():
        var["symbol"] = _read_list(in_order, []).index
    elif "quants_mat" in gene_list.name and by_identifier.is_file():
        var["symbol"] = var.index.map(_read_list(by_identifier, ["symbol"])["symbol"].to_dict())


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
