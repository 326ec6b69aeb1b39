"""AnnData and MuData files."""

import logging
from pathlib import Path

import anndata
import mudata
from anndata import AnnData

from scvi_graph.cli.readers._annotations import attach_proteins, listed
from scvi_graph.cli.readers._options import ReadOptions

__all__ = ["read_h5ad", "read_h5mu"]

logger = logging.getLogger(__name__)

_RNA_NAMES = {"rna", "gex", "gene expression", "gene_expression"}
_PROTEIN_NAMES = {"protein", "prot", "adt", "antibody capture"}


def read_h5ad(path: Path, options: ReadOptions) -> AnnData:
    """Read an AnnData with everything in it."""
    return anndata.read_h5ad(path)


def read_h5mu(path: Path, options: ReadOptions) -> AnnData:
    """Read the RNA of a MuData, with the cell annotations that all modalities share and any antibody counts."""
    mdata = mudata.read_h5mu(path)
    if options.modality is not None:
        candidates = [name for name in mdata.mod if name == options.modality]
    else:
        candidates = [name for name in mdata.mod if name.lower() in _RNA_NAMES or len(mdata.mod) == 1]
    if len(candidates) != 1:
        raise ValueError(f"say with --modality which of {listed(mdata.mod)} holds the RNA counts.")
    name = candidates[0]
    rna = mdata.mod[name]

    positions = mdata.obsmap[name].ravel()  # From 1, and 0 for cells that the modality lacks.
    cells = positions.argsort()[-rna.n_obs :]
    annotations = mdata.obs.iloc[cells]
    for column in annotations:
        if column not in rna.obs and not column.startswith(f"{name}:"):
            rna.obs[column] = annotations[column].array

    for other, protein in mdata.mod.items():
        if other != name and other.lower() in _PROTEIN_NAMES:
            rows = mdata.obsmap[other].ravel()[cells]
            if rows.all():
                counts = protein.layers.get(options.layer, protein.X)
                attach_proteins(rna, counts[rows - 1], protein.var_names)
            else:
                logger.info(f"The modality {other!r} is left out: it lacks {(rows == 0).sum()} of the cells.")
    return rna
