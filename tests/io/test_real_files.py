"""Files as users receive them, against scanpy, pandas and h5py told exactly how to read each."""

import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc

from scvi_graph import read

pytestmark = pytest.mark.slow


def loom(path):
    with h5py.File(path) as file:
        return pd.DataFrame(file["matrix"][:].T, file["col_attrs/CellID"].asstr()[:], file["row_attrs/Gene"].asstr()[:])


def both_genomes(path):
    return pd.concat(
        [sc.io.read_10x_h5(path, genome=name).to_df() for name in ("another_genome", "hg19_chr21")], axis=1
    )


EXPECTED = {
    "formats/cellranger_v3_filtered_feature_bc_matrix.h5": lambda path: sc.io.read_10x_h5(path).to_df(),
    "formats/cellranger_v2_filtered_gene_bc_matrices_h5.h5": lambda path: sc.io.read_10x_h5(path).to_df(),
    "formats/cellranger_v2_multiple_genomes.h5": both_genomes,
    **{f"formats/mtx_{kind}": lambda path: sc.io.read_10x_mtx(path).to_df() for kind in ("v2", "v3", "v3_antibody")},
    "formats/L1_DRG_20_example.loom": loom,
    "formats/GSM3587997_BM2.dem.txt.gz": lambda path: pd.read_csv(path, sep="\t", index_col=0).T,
    "formats/sc_dropseq.count.csv.gz": lambda path: pd.read_csv(path).T,
    "formats/GSM2230761_mouse1_umifm_counts.csv.gz": lambda path: pd.read_csv(path, index_col=0).iloc[:, 2:],
    "data/teaseq_pbmc.h5mu": lambda path: mudata.read_h5mu(path)["rna"].to_df(),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_counts_and_names(shared, name):
    found, expected = read(shared / name).to_df(), EXPECTED[name](shared / name)
    assert (found.index.tolist(), found.columns.tolist()) == (expected.index.tolist(), expected.columns.tolist())
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("counts", "annotations", "column"),
    [
        ("GSM3587997_BM2.dem.txt.gz", "GSM3587997_BM2.anno.txt.gz", "CellType"),
        ("sc_dropseq.count.csv.gz", "sc_dropseq.metadata.csv.gz", "cell_line"),
    ],
)
def test_annotations_are_metadata_and_never_counts(shared, counts, annotations, column):
    table = shared / "formats" / annotations
    obs = read(shared / "formats" / counts, metadata=table).obs
    assert (
        obs[column].to_dict()
        == pd.read_csv(table, sep="\t" if "txt" in annotations else ",", index_col=0)[column].to_dict()
    )
    with pytest.raises(ValueError, match="`metadata`"):
        read(table)


@pytest.mark.parametrize(
    "name",
    [
        "counts_with_annotations.csv.gz",
        "rhapsody_RSEC_MolsPerCell.csv.gz",
        "seuratdisk.h5ad",
        "cellxgene.h5ad",
        "parse",
        "kb",
    ],
)
def test_other_programs_layouts_give_the_same_counts(shared, name):
    folder = shared / "formats" / "reported"
    genes = pd.read_csv(folder / "parse" / "all_genes.csv")["gene_id" if name == "kb" else "gene_name"]
    adata = read(folder / name, use_raw=name.endswith(".h5ad"))
    assert adata.var_names.tolist() == genes.tolist()
    assert (adata.X != sc.io.read_mtx(folder / "parse" / "count_matrix.mtx").X).nnz == 0
