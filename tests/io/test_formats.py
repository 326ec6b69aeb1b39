import anndata
import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import io, sparse

from scvi_graph import read
from scvi_graph.io import read_sample_sheet

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*names are not unique")

COUNTS = np.array([[0, 3, 1, 9], [12, 0, 0, 2], [15, 1, 7, 0]])
CELLS, GENES = ["AAAC-1", "AAAG-1", "AAAT-1"], ["CD3E", "NA", "a/b", "LYZ"]


def contents(adata):
    return adata.obs_names.tolist(), adata.var_names.tolist(), sparse.csr_matrix(adata.X).toarray().tolist()


def cells(counts=COUNTS, genes=GENES, **obs):
    return AnnData(counts.astype(np.float32), obs=pd.DataFrame(obs, index=CELLS), var=pd.DataFrame(index=genes))


def saved(adata, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    adata.write(path)
    return path


def write_mtx(folder, genes=GENES, kinds=None, prefix="", zipped=""):
    folder.mkdir(parents=True, exist_ok=True)
    io.mmwrite(folder / f"{prefix}matrix.mtx", sparse.coo_matrix(COUNTS.T))
    features = pd.DataFrame(
        {"id": [f"id_{gene}" for gene in genes], "name": genes, **({"kind": kinds} if kinds else {})}
    )
    for name, table in {"features" if kinds else "genes": features, "barcodes": pd.Series(CELLS)}.items():
        table.to_csv(folder / f"{prefix}{name}.tsv{zipped}", sep="\t", header=False, index=False)
    return folder


def write_h5_group(group, arrays):
    matrix = sparse.csr_matrix(COUNTS.astype(np.int32))
    for name, values in {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}.items():
        group[name] = values
    group["shape"] = COUNTS.shape[::-1]
    for name, texts in {"barcodes": CELLS, **arrays}.items():
        group[name] = np.array(texts, dtype="S")


def write_h5(path, **features):
    with h5py.File(path, "w") as file:
        write_h5_group(file.create_group("matrix"), {f"features/{key}": texts for key, texts in features.items()})
    return path


@pytest.mark.parametrize("options", [{}, {"kinds": ["Gene Expression"] * 4, "zipped": ".gz", "prefix": "GSM1_"}])
def test_mtx_folder_or_file(tmp_path, options):
    folder = write_mtx(tmp_path / "sample", **options)
    for path in (folder, *folder.glob("*.mtx")):
        assert contents(read(path)) == (CELLS, GENES, COUNTS.tolist())


def test_only_genes_are_counted_and_antibodies_are_kept(tmp_path):
    kinds = ["Gene Expression", "CRISPR Guide Capture", "Antibody Capture", "Gene Expression"]
    h5 = write_h5(tmp_path / "v3.h5", id=GENES, name=GENES, feature_type=kinds, genome=["hg", "", "", "hg"])
    adata = cells()
    adata.var["feature_types"] = kinds
    for path in (write_mtx(tmp_path / "v3", kinds=kinds), h5, saved(adata, tmp_path / "v3.h5ad")):
        adata = read(path)
        assert contents(adata) == (CELLS, ["CD3E", "LYZ"], COUNTS[:, [0, 3]].tolist())
        assert adata.uns["protein_names"].tolist() == ["a/b"]
        assert adata.obsm["protein_counts"].tolist() == COUNTS[:, [2]].tolist()


def test_genomes_are_joined_or_chosen(tmp_path):
    names = {genome: [f"{genome}_{gene}" for gene in GENES] for genome in ("hg", "mm")}
    with h5py.File(tmp_path / "v2.h5", "w") as file:
        for genome, genes in names.items():
            write_h5_group(file.create_group(genome), {"genes": genes, "gene_names": genes})
            write_mtx(tmp_path / "v2" / genome, genes)
    for path in (tmp_path / "v2.h5", tmp_path / "v2"):
        assert contents(read(path)) == (CELLS, names["hg"] + names["mm"], np.tile(COUNTS, 2).tolist())
        assert contents(read(path, genome="mm")) == (CELLS, names["mm"], COUNTS.tolist())
        with pytest.raises(ValueError, match="`genome` can be: 'hg', 'mm'"):
            read(path, genome="rat")


def test_unclear_folders_are_refused(tmp_path):
    for sample, genes in (("a", GENES), ("b", ["CD4", *GENES[1:]])):
        write_mtx(tmp_path / "nested" / sample, genes)
    for state in ("spliced", "unspliced"):
        write_mtx(tmp_path / "states", prefix=f"{state}.")
    (write_mtx(tmp_path / "nameless") / "barcodes.tsv").unlink()
    (write_mtx(tmp_path / "mixed") / "barcodes.tsv").write_text("AAAC-1\n")
    (tmp_path / "empty").mkdir()
    causes = {"nested": "if they are samples", "states": "of the same cells", "nameless": "needs its names"}
    for folder, cause in {**causes, "mixed": "1 barcodes", "empty": "no matrix", "absent": "no such file"}.items():
        with pytest.raises(ValueError, match=cause):
            read(tmp_path / folder)


@pytest.mark.parametrize("name", ["x.h5ad", "x.h5mu", "x.h5", "x.loom", "x.mtx", "x.rds", "x.csv.gz"])
def test_files_that_are_not_what_they_are_called(tmp_path, name):
    (tmp_path / name).write_text("<html>Not found</html>")
    with pytest.raises(ValueError, match=f"{name}: "):
        read(tmp_path / name)


def test_loom(tmp_path):
    with h5py.File(path := tmp_path / "cells.loom", "w") as file:
        file["matrix"], file["layers/spliced"] = COUNTS.T, 2 * COUNTS.T
        file["row_attrs/Gene"], file["col_attrs/CellID"] = GENES, np.array(CELLS, dtype="S")
        file["col_attrs/type"], file["col_attrs/umap"] = np.array(["&#945;", "B", "T"], dtype="S"), np.ones((3, 2))
    adata = read(path, layer="spliced")
    assert contents(adata) == (CELLS, GENES, COUNTS.tolist())
    assert adata.layers["spliced"].toarray().tolist() == (2 * COUNTS).tolist()
    assert adata.obs.to_dict("list") == {"type": ["\N{GREEK SMALL LETTER ALPHA}", "B", "T"]}


def test_counts_in_a_layer_or_in_raw(tmp_path):
    adata = cells()
    adata.raw, adata.layers["counts"], adata.uns["log1p"] = adata.copy(), adata.X.copy(), {"base": 2}
    adata.X = np.log1p(adata.X)
    path = saved(adata, tmp_path / "cells.h5ad")
    assert read(path, layer="counts").layers["counts"].tolist() == COUNTS.tolist()
    assert contents(read(path, use_raw=True))[2] == COUNTS.tolist()
    with pytest.raises(ValueError, match="log-normalised"):
        read(path)
    with pytest.raises(ValueError, match="`layer` can be: 'counts'"):
        read(path, layer="raw")


def test_mudata_is_aligned_by_cell(tmp_path):
    mdata = mudata.MuData({"ADT": cells(COUNTS[:, :2], ["p", "q"])[::-1].copy(), "expression": cells()[:2].copy()})
    mdata.obs["donor"] = pd.Series(["x", "y", "z"], index=CELLS)
    path = saved(mdata, tmp_path / "cells.h5mu")
    with pytest.raises(ValueError, match="`modality` which of 'ADT', 'expression'"):
        read(path)
    adata = read(path, modality="expression")
    assert contents(adata) == (CELLS[:2], GENES, COUNTS[:2].tolist())
    assert adata.obs["donor"].tolist() == ["x", "y"]
    assert adata.obsm["protein_counts"].tolist() == COUNTS[:2, :2].tolist()


def test_several_inputs_are_matched_by_gene_and_can_be_written(tmp_path):
    first = saved(cells(plate=[1, 2, 3], kept=[True, False, True], input=list("abc")), tmp_path / "NA.h5ad")
    second = saved(cells(COUNTS, ["LYZ", "other", "CD3E", "NA"], plate=list("xyz")), tmp_path / "b.h5ad")
    adata = anndata.read_h5ad(saved(read(first, second), tmp_path / "both.h5ad"))
    assert contents(adata) == (
        [f"{cell}_{name}" for name in ("NA", "b") for cell in CELLS],
        ["CD3E", "NA", "LYZ"],
        COUNTS[:, [0, 1, 3]].tolist() + COUNTS[:, [2, 3, 0]].tolist(),
    )
    assert adata.obs["input"].tolist() == ["NA"] * 3 + ["b"] * 3
    assert adata.obs["plate"].tolist() == list("123xyz")
    assert adata.obs["input_original"].tolist()[:3] == list("abc")


def test_repeated_genes_are_matched_only_by_position(tmp_path):
    repeats = saved(cells(genes=list("aabc")), tmp_path / "a.h5ad")
    assert read(repeats, saved(cells(genes=list("aabc")), tmp_path / "b.h5ad")).var_names.tolist() == list("aabc")
    assert contents(read(repeats, saved(cells(genes=list("cbaa")), tmp_path / "c.h5ad")))[1:] == (
        ["b", "c"],
        COUNTS[:, [2, 3]].tolist() + COUNTS[:, [1, 0]].tolist(),
    )
    with pytest.raises(ValueError, match="share only 0 genes"):
        read(repeats, saved(cells(), tmp_path / "d.h5ad"))


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["x/ctrl.csv.gz", "x/stim.h5ad"], ["ctrl", "stim"]),
        (["a/outs/filtered_feature_bc_matrix", "b/outs/filtered_feature_bc_matrix.h5"], ["a", "b"]),
        (["GSM1_matrix.mtx", "GSM2_filtered_feature_bc_matrix.h5"], ["GSM1", "GSM2"]),
        (["a/counts.csv", "b/counts.csv"], ["a/counts", "b/counts"]),
    ],
)
def test_inputs_are_named_by_what_tells_them_apart(tmp_path, paths, names):
    for path in (tmp_path / path for path in paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if ".csv" in path.suffixes:
            cells().to_df().to_csv(path)
        elif path.suffix == ".h5ad":
            saved(cells(), path)
        elif path.suffix == ".h5":
            write_h5(path, id=GENES, name=GENES, feature_type=["Gene Expression"] * 4)
        elif path.suffix == ".mtx":
            write_mtx(path.parent, prefix="GSM1_")
        else:
            write_mtx(path)
    obs = read([tmp_path / path for path in paths]).obs
    assert obs[["input", "input_number"]].drop_duplicates().to_numpy().tolist() == [[names[0], 1], [names[1], 2]]


def test_the_same_input_twice_is_refused(tmp_path):
    with pytest.raises(ValueError, match="twice"):
        read(tmp_path / "a.csv", tmp_path / "b" / ".." / "a.csv")


def test_empty_droplets_are_kept_unless_a_least_count_is_given(tmp_path):
    counts = sparse.vstack([100 * sparse.csr_matrix(COUNTS), sparse.csr_matrix((20_000, 4), dtype=int)])
    path = saved(AnnData(counts.tocsr()), tmp_path / "raw.h5ad")
    assert [read(path, min_counts=n).n_obs for n in (None, 0, 1400)] == [20_003, 20_003, 2]


def test_metadata_is_matched_by_name(tmp_path):
    path, table = saved(cells(), tmp_path / "cells.h5ad"), tmp_path / "about.tsv"
    table.write_text("cell\tdose mg/kg\ttype\nAAAT-1\t5\tNA\nelse\t1\tB\nAAAC-1\t2.5\ta/b\n")
    obs = anndata.read_h5ad(saved(read(path, metadata=table), tmp_path / "both.h5ad")).obs
    assert obs["type"].astype(object).fillna("missing").tolist() == ["a/b", "missing", "NA"]
    np.testing.assert_array_equal(obs["dose mg_kg"], [2.5, np.nan, 5])
    table.write_text("cell\ttype\nAAAT.1\tB\n")
    with pytest.raises(ValueError, match="names none of the cells"):
        read(path, metadata=table)


@pytest.mark.parametrize(
    ("identifier", "name"),
    [("x", "Hashtag_1"), ("HTO3", "donor 3"), ("x", "HTO-A"), ("TotalSeq-C0251", "treated"), ("x", "SampleTag01_hs")],
)
def test_hashtags_are_kept_apart_from_the_proteins(tmp_path, identifier, name):
    kinds = ["Gene Expression"] * 2 + ["Antibody Capture"] * 2
    features = {"id": ["g1", "g2", identifier, "A0034"], "name": ["LYZ", "CD4", name, "CD4"], "feature_type": kinds}
    adata = read(write_h5(tmp_path / "a.h5", **features), write_h5(tmp_path / "b.h5", **features))
    assert (adata.uns["protein_names"].tolist(), adata.uns["hashtag_names"].tolist()) == (["CD4"], [name])
    assert adata.var_names.tolist() == ["LYZ", "CD4"]
    assert adata.obsm["protein_counts"].tolist() == COUNTS[:, [3]].tolist() * 2
    assert adata.obsm["hashtag_counts"].tolist() == COUNTS[:, [2]].tolist() * 2


def test_flex_probes_are_not_taken_for_genes(tmp_path):
    probes = [f"ENSG00000187608|ISG15|{number}b560b9" for number in range(4)]
    features = {"id": probes, "name": probes, "feature_type": ["Gene Expression"] * 4}
    for extra in ({}, {"gene_id": ["ENSG00000187608"] * 4}):
        with pytest.raises(ValueError, match="counts probes, not genes"):
            read(write_h5(tmp_path / "raw_probe_bc_matrix.h5", **features, **extra))


def test_seuratdisk_has_its_gene_names_in_a_bare_data_set(tmp_path):
    adata = cells()
    adata.raw, adata.uns["log1p"] = adata.copy(), {"base": 2}
    adata.X = np.log1p(adata.X)
    with h5py.File(path := saved(adata, tmp_path / "seurat.h5ad"), "r+") as file:
        del file["raw/var"], file["raw/varm"]
        file["raw/var/_index"] = GENES
        file["raw"].attrs.clear()
        file.attrs.clear()
    assert contents(read(path, use_raw=True)) == (CELLS, GENES, COUNTS.tolist())
    with pytest.raises(ValueError, match="pass `use_raw=True`"):
        read(path)


def test_symbols_replace_identifiers_but_not_other_names(tmp_path):
    identifiers = [f"ENSG{number:011}" for number in range(4)]
    for names, expected in ((identifiers, GENES), (list("wxyz"), list("wxyz"))):
        adata = cells(genes=names)
        adata.var["feature_name"] = pd.Categorical(GENES)
        var = read(saved(adata, tmp_path / "cellxgene.h5ad")).var
        assert (var.index.tolist(), list(var.get("gene_ids", names))) == (expected, names)


def test_kallisto_and_parse_have_cells_in_rows_even_if_the_matrix_is_square(tmp_path):
    counts, identifiers = COUNTS[:, :3], [f"ENSG{number:011}" for number in range(3)]
    io.mmwrite(tmp_path / "cells_x_genes.mtx", sparse.coo_matrix(counts))
    (tmp_path / "cells_x_genes.genes.txt").write_text("".join(f"{gene}.5\n" for gene in identifiers))
    (tmp_path / "cells_x_genes.barcodes.txt").write_text("\n".join(CELLS))
    assert contents(read(tmp_path)) == (CELLS, identifiers, counts.tolist())

    (parse := tmp_path / "parse").mkdir()
    io.mmwrite(parse / "count_matrix.mtx", sparse.coo_matrix(counts))
    pd.DataFrame({"gene_id": identifiers, "gene_name": GENES[:3]}).to_csv(parse / "all_genes.csv", index=False)
    pd.DataFrame({"bc_wells": CELLS, "sample": list("aab")}).to_csv(parse / "cell_metadata.csv", index=False)
    assert contents(read(parse)) == (CELLS, GENES[:3], counts.tolist())
    assert read(parse).obs["sample"].tolist() == list("aab")


def test_metadata_as_spreadsheets_save_it(tmp_path):
    path, table = saved(cells(), tmp_path / "cells.h5ad"), tmp_path / "about.csv"
    table.write_text("type;reads;cell\nT cell;1.200;AAAC-1\nT\xa0cell;800;AAAG-1\nB;35.000;AAAT-1\n", encoding="utf-8")
    obs = read(path, metadata=table).obs
    assert obs.to_dict("list") == {"type": ["T cell", "T cell", "B"], "reads": ["1.200", "800", "35.000"]}


def write_lists(folder, **lists):
    folder.mkdir(parents=True, exist_ok=True)
    for name, lines in lists.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))


def test_starsolo_gives_its_called_cells_with_introns(tmp_path):
    solo = tmp_path / "Solo.out"
    for other in ("Gene/filtered", "GeneFull/raw", "Velocyto/filtered"):
        write_mtx(solo / other, list("wxyz"))
    folder = write_mtx(solo / "GeneFull/filtered", kinds=["Gene Expression"] * 4)
    io.mmwrite(folder / "UniqueAndMult-EM.mtx", sparse.coo_matrix(2 * COUNTS.T))
    for path in (tmp_path, solo, folder):
        assert contents(read(path)) == (CELLS, GENES, COUNTS.tolist())
    assert contents(read(folder / "UniqueAndMult-EM.mtx"))[2] == (2 * COUNTS).tolist()


@pytest.mark.parametrize("states", [[""], ["", "-U", "-A"]])
def test_alevin_fry_sums_the_splicing_states(tmp_path, states):
    folder, identifiers = tmp_path / "af_quant" / "alevin", [f"ENSG{number:011}" for number in range(4)]
    columns = [gene + state for state in states for gene in identifiers]
    write_lists(folder, **{"quants_mat_rows.txt": CELLS, "quants_mat_cols.txt": columns})
    write_lists(
        folder.parent, **{"gene_id_to_name.tsv": map("\t".join, zip(identifiers[::-1], GENES[::-1], strict=True))}
    )
    parts = [COUNTS, COUNTS[::-1], COUNTS[:, ::-1]][: len(states)]
    io.mmwrite(folder / "quants_mat.mtx", sparse.coo_matrix(np.hstack(parts)))
    assert contents(read(tmp_path)) == (CELLS, GENES, sum(parts).tolist())


def test_kallisto_gives_its_total_counts_by_symbol(tmp_path):
    lists = {"barcodes": CELLS, "genes": list("wxyz"), "genes.names": GENES}
    write_lists(folder := tmp_path / "counts_unfiltered", **{f"cells_x_genes.{key}.txt": lists[key] for key in lists})
    for kind, counts in {"mature": COUNTS // 2, "nascent": COUNTS - COUNTS // 2, "total": COUNTS}.items():
        io.mmwrite(folder / f"cells_x_genes.{kind}.mtx", sparse.coo_matrix(counts))
    assert contents(read(tmp_path)) == (CELLS, GENES, COUNTS.tolist())


def test_rhapsody_has_its_antibodies_among_the_genes(tmp_path):
    names = ["CD3E|NM_000733.3|Reference_end", "LYZ|NM_000239.2|PolyA_1", "CD4:SK3|CD4|AHS0032|pAbO", "NKG7"]
    table = pd.DataFrame(COUNTS, pd.Index([7, 19, 4], name="Cell_Index"), names)
    (tmp_path / "s1_RSEC_MolsPerCell.csv").write_text("####\n## BD Targeted Pipeline\n####\n" + table.to_csv())
    adata = read(tmp_path, genes_in="columns")
    assert contents(adata) == (["7", "19", "4"], ["CD3E", "LYZ", "NKG7"], COUNTS[:, [0, 1, 3]].tolist())
    assert (adata.uns["protein_names"].tolist(), adata.obsm["protein_counts"].tolist()) == (
        ["CD4:SK3"],
        [[1], [0], [7]],
    )


def test_zarr(tmp_path):
    cells(kind=list("abc")).write_zarr(tmp_path / "cells.zarr")
    adata = read(tmp_path / "cells.zarr")
    assert (contents(adata), adata.obs["kind"].tolist()) == ((CELLS, GENES, COUNTS.tolist()), list("abc"))


def test_a_download_from_geo_gives_each_sample_once(tmp_path):
    write_mtx(tmp_path, prefix="GSM1_ctrl_", zipped=".gz")
    write_mtx(tmp_path, prefix="GSM2.")
    (tmp_path / "GSM2.genes.tsv").rename(tmp_path / "GSE9_genes.tsv")
    for state in ("raw", "filtered"):
        path = tmp_path / f"GSM3_{state}_feature_bc_matrix.h5"
        write_h5(path, id=GENES, name=GENES, feature_type=["Gene Expression"] * 4)
    cells().to_df().to_csv(tmp_path / "GSM4.dem.txt.gz", sep="\t")
    write_lists(tmp_path, **{"GSM4.anno.txt": ["cell,type", "AAAC-1,T"], "filelist.txt": ["GSM1"]})
    adata = read(tmp_path)
    assert adata.obs["input"].unique().tolist() == ["GSM1_ctrl", "GSM2", "GSM3", "GSM4.dem"]
    assert contents(adata)[1:] == (GENES, COUNTS.tolist() * 4)


@pytest.mark.parametrize("inner", [".", "outs/filtered_feature_bc_matrix", "DGE_filtered"])
def test_a_folder_of_samples_folders(tmp_path, inner):
    for sample in "ab":
        write_mtx(tmp_path / sample / inner)
    assert read(tmp_path).obs["input"].tolist() == list("aaabbb")


@pytest.mark.parametrize(
    ("name", "advice"),
    [("a.RDS", "write10xCounts"), ("a.xlsx", "CSV UTF-8"), ("GSE1_RAW.tar", "Unpack"), ("a.h5ad.gz", "gunzip")],
)
def test_other_formats_get_the_way_to_export_them(tmp_path, name, advice):
    (tmp_path / name).touch()
    with pytest.raises(ValueError, match=advice):
        read(tmp_path / name)


def test_a_sample_sheet_describes_its_inputs(tmp_path):
    for name in "ab":
        saved(cells(), tmp_path / "data" / f"{name}.h5ad")
    sheet = tmp_path / "sheet.csv"
    sheet.write_bytes(
        "\ufeffSample;Path;condition;age\r\n01;data\\b.h5ad;NA;30\r\n;;;\r\n1;data/a.h5ad;x;41\r\n".encode()
    )
    obs = read(read_sample_sheet(sheet)).obs[["input", "sample", "condition", "age"]]
    assert obs.to_numpy().tolist() == [["b", "01", "NA", 30]] * 3 + [["a", "1", "x", 41]] * 3
    refused = {"sample,path\n,a.h5ad\n": "line 2 has no sample", "a,b\n1,2\n": "the column 'path'"}
    refused["path,batch\na.h5ad,Monday\nb.h5ad,monday\n"] = "'Monday', 'monday' look like one"
    for text, message in refused.items():
        sheet.write_text(text)
        with pytest.raises(ValueError, match=message):
            read_sample_sheet(sheet)
