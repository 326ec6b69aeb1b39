"""Cell Ranger's HDF5 files and Matrix Market folders, of version 2 and of version 3 onwards."""

import logging
import re
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import io, sparse

from scvi_graph.cli.readers._annotations import attach_proteins, listed
from scvi_graph.cli.readers._options import ReadOptions

__all__ = ["read_h5", "read_mtx"]

logger = logging.getLogger(__name__)

_GENES = "Gene Expression"
_ANTIBODIES = "Antibody Capture"
_MATRIX_NAME = re.compile(r"(?P<prefix>.*?)(matrix)?\.mtx(\.gz)?", re.IGNORECASE)


def read_h5(path: Path, options: ReadOptions) -> AnnData:
    """Read the gene expression in a feature-barcode HDF5 file."""
    from scanpy import read_10x_h5  # Seconds to import, and the other formats do without.

    with h5py.File(path) as file:
        groups = [name for name, group in file.items() if isinstance(group, h5py.Group) and "barcodes" in group]
    if not groups:
        raise ValueError("this HDF5 file is not a Cell Ranger matrix. If it is an h5ad, h5mu or loom file, name it so.")
    if "matrix" in groups:
        adata = read_10x_h5(path, gex_only=False)
    else:
        adata = _join_genomes({name: read_10x_h5(path, genome=name) for name in groups}, options.genome)
    return _keep_genes(adata, options.genome)


def read_mtx(path: Path, options: ReadOptions) -> AnnData:
    """Read the gene expression in a matrix file with its names beside it, or in a folder that holds them."""
    matrices = _matrices_in(path) if path.is_dir() else [path]
    if len(matrices) > 1:
        raise ValueError(
            f"the folder holds several matrices ({listed(file.name for file in matrices)}). "
            "Pass each .mtx file as an input of its own."
        )
    if matrices:
        return _keep_genes(_read_matrix(matrices[0]), options.genome)
    # Version 2 writes a folder for each genome.
    genomes = {file.parent.name: file for folder in sorted(path.glob("*/")) for file in _matrices_in(folder)}
    if not genomes:
        raise ValueError("the folder holds no matrix.mtx. Pass Cell Ranger's filtered_feature_bc_matrix, or a file.")
    if not all(_beside(file, "features", "genes").name.startswith("genes") for file in genomes.values()):
        raise ValueError(f"the matrices are in its folders {listed(genomes)}. Pass each one that you want as an input.")
    parts = {name: _read_matrix(file) for name, file in genomes.items()}
    return _keep_genes(_join_genomes(parts, options.genome), options.genome)


def _matrices_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("[!.]*") if _MATRIX_NAME.fullmatch(file.name))


def _beside(matrix: Path, *kinds: str) -> Path:
    """Find a matrix's names. GEO puts a sample's name in front of all three files."""
    prefix = _MATRIX_NAME.sub(r"\g<prefix>", matrix.name, count=1)
    names = [f"{prefix}{kind}.tsv{zipped}" for kind in kinds for zipped in ("", ".gz")]
    for name in names:
        if matrix.with_name(name).is_file():
            return matrix.with_name(name)
    raise ValueError(f"{matrix.name} needs its names beside it, in one of {listed(names)}.")


def _read_matrix(matrix: Path) -> AnnData:
    # scanpy.read_10x_mtx reads a gene named NA as missing, and refuses version 3 files that were unzipped.
    features, barcodes = (
        pd.read_csv(_beside(matrix, *kinds), sep="\t", header=None, dtype=str, na_filter=False)
        for kinds in (("features", "genes"), ("barcodes",))
    )
    counts = sparse.coo_matrix(io.mmread(matrix, spmatrix=False), dtype=np.float32)
    shape = (len(barcodes), len(features))
    if counts.shape == shape[::-1]:
        counts = counts.T
    elif counts.shape != shape:
        raise ValueError(
            f"the matrix is {counts.shape[0]} x {counts.shape[1]}, but {shape[1]} features and {shape[0]} barcodes "
            "are listed. The three files must be of one sample, and the lists must have no header."
        )
    var = features.iloc[:, :3].rename(columns={0: "gene_ids", 1: "name", 2: "feature_types"})
    var.index = pd.Index(var.pop("name") if "name" in var else var["gene_ids"]).rename(None)
    return AnnData(counts.tocsr(), obs=pd.DataFrame(index=barcodes[0].tolist()), var=var)


def _join_genomes(parts: dict[str, AnnData], genome: str | None) -> AnnData:
    """Put version 2's genomes side by side, as later versions store them."""
    for name, part in parts.items():
        part.var["genome"] = name
    if genome is not None:
        _check_genome(genome, list(parts))
        return parts[genome]
    first, *others = parts.values()
    if not others:
        return first
    if any(not first.obs_names.equals(part.obs_names) or part.var_names.isin(first.var_names).any() for part in others):
        raise ValueError(
            f"{listed(parts)} are not different genes of the same cells. If they are genomes, choose one with "
            "--genome; if they are samples, pass each as an input."
        )
    return anndata.concat(list(parts.values()), axis="var")


def _check_genome(genome: str, genomes: list[str]) -> None:
    if genome not in genomes:
        raise ValueError(f"it has no genome {genome!r}. --genome can be: {listed(genomes)}.")


def _keep_genes(adata: AnnData, genome: str | None) -> AnnData:
    kinds = adata.var.get("feature_types", pd.Series(_GENES, adata.var_names))
    keep = kinds.isin([_GENES, "Gene"]).to_numpy()
    if not keep.any():
        raise ValueError(f"it holds no gene expression, only {listed(kinds.unique())}.")
    if not keep.all():
        logger.info(f"Not counted as genes: {(~keep).sum()} features of type {listed(kinds[~keep].unique())}.")
    genomes: pd.Series = adata.var.get("genome", pd.Series(None, adata.var_names))
    found = list(genomes[keep].dropna().unique())
    if genome is not None:
        _check_genome(genome, found)
        keep = keep & (genomes == genome).to_numpy()
    elif len(found) > 1:
        logger.info(f"The genes of {listed(found)} are all used. --genome chooses one.")

    genes = adata if keep.all() else adata[:, keep].copy()
    if (is_antibody := (kinds == _ANTIBODIES).to_numpy()).any():
        attach_proteins(genes, adata[:, is_antibody].X, adata.var_names[is_antibody])
    return genes
