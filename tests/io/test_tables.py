import csv
import gzip

import numpy as np
import pandas as pd
import pytest

import scvi_graph

CLEAN = "gene,c1,c2,c3\nCD3E,0,12,1500\nNA,3,0,1\nLYZ,1,0,7\nNKG7,0,2,0\n"
GENES, CELLS = ["CD3E", "NA", "LYZ", "NKG7"], ["c1", "c2", "c3"]
COUNTS = [[0, 3, 1, 0], [12, 0, 0, 2], [1500, 1, 7, 0]]


@pytest.fixture
def read(tmp_path):
    def read(text, name="counts.csv", **options):
        data = text if isinstance(text, bytes) else text.encode()
        (tmp_path / name).write_bytes(data)
        return scvi_graph.read(tmp_path / name, **options)

    return read


def assert_clean(adata):
    assert (adata.obs_names.tolist(), adata.var_names.tolist(), adata.X.toarray().tolist()) == (CELLS, GENES, COUNTS)


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", "  "),
    "space after commas": CLEAN.replace(",", ", "),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "quotes": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "quotes after spaces": each_line(lambda line: '"' + line.replace(",", '", "') + '"'),
    "a note of two lines": each_line(lambda line: line + ',"one; two,\nthree"'),
    "short header": CLEAN.removeprefix("gene,"),
    "empty corner": CLEAN.removeprefix("gene"),
    "trailing separators": each_line(lambda line: line + ",,"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("c3,", "c3"),
    "short header and trailing separators": each_line(lambda line: line + ",", CLEAN.removeprefix("gene,")),
    "blank rows": CLEAN.replace("LYZ", "\n,,,\n  \nLYZ") + ",,,\n\n",
    "title": "Counts,,,\n,,,\n" + CLEAN,
    "comments": "# made by a pipeline\n# on Monday\nsep=,\n" + CLEAN,
    "totals": CLEAN + "__no_feature,5,5,5\nTotal,4,14,1508\n",
    "floats": CLEAN.replace(",0", ",0.0").replace("1500", "1.5e3"),
    "row numbers": "," + CLEAN.replace("\n", "\n{},").format(1, 2, 3, 4, "").removesuffix(","),
    "names last": each_line(lambda line: "{2},{0}".format(*line.partition(","))),
    "featureCounts": each_line(lambda line: line + ",900").replace("c3,900", "c3,Length"),
    "transposed": "gene,CD3E,NA,LYZ,NKG7\nc1,0,3,1,0\nc2,12,0,0,2\nc3,1500,1,7,0\n",
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_way_of_saving_gives_the_same_counts(read, form):
    assert_clean(read(SAME_TABLE[form]))


def test_gzip_and_capital_endings(read):
    assert_clean(read(gzip.compress(CLEAN.encode()), "COUNTS.TXT.GZ"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("gene,c1,c2\n", "no rows"),
        (CLEAN.replace("12", ""), "line 2 has '' under 'c2'"),
        (CLEAN.replace("12", "#DIV/0!"), "line 2 has '#DIV/0!' under 'c2'"),
        (CLEAN.replace("12", "twelve"), "line 2 has 'twelve'"),
        (CLEAN.replace("12", "inf"), "line 2 has 'inf'"),
        (CLEAN.replace("12", "-0.5"), "never negative"),
        (CLEAN.replace("1500", "1,500"), "line 2 has 5 fields"),
        (CLEAN.replace("LYZ", '"LYZ'), "line 4 never ends"),
        (CLEAN[:-4], "line 5 has 3 fields"),
        (CLEAN.replace("LYZ", ""), "line 4 has no name"),
        (CLEAN.replace("LYZ", "LYZ\0"), "line 4 holds the control character"),
        (CLEAN.replace("c2", ""), "no name for column 3"),
        ("CD3E,0,0,1\nLYZ,1,0,7\n", "Add a header"),
        ("cell_1,cell_2\n0,1\n3,0\n", "genes have no names"),
        (CLEAN.replace(",", "|"), "no column holds numbers"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (",a,b\nx,1,0\ny,0,2\n", "`genes_in='rows'` or `genes_in='columns'`"),
        (",reads,type\ncell_1,100,T\ncell_2,200,B\n", "`metadata`"),
    ],
)
def test_unclear_tables_are_refused_with_the_cause(read, text, message):
    with pytest.raises(ValueError, match=f"counts.csv: .*{message}"):
        read(text)


def test_a_download_cut_short_is_refused(read):
    with pytest.raises(ValueError, match="cannot be read"):
        read(gzip.compress(CLEAN.encode())[:-12], "counts.csv.gz")


@pytest.mark.parametrize(
    ("written", "decimal", "value"),
    [("1,500", "point", 1500), ("1,500", "comma", 1.5), ("1.500", "point", 1.5), ("1.500", "comma", 1500)],
)
def test_marks_in_numbers_are_never_guessed(read, written, decimal, value):
    text = CLEAN.replace(",", ";").replace("1500", written)
    with pytest.raises(ValueError, match="`decimal="):
        read(text)
    assert read(text, decimal=decimal).X[2, 0] == value


def test_fractional_counts_settle_the_decimal_point(read):
    text = CLEAN.replace("1500", "1.500").replace(",7", ",0.25")
    assert read(text).X[2].toarray().tolist() == [[1.5, 1, 0.25, 0]]
    with pytest.raises(ValueError, match=r"line 4 has '0\.25'"):
        read(text, decimal="comma")


@pytest.mark.parametrize(("genes_in", "genes"), [("rows", ["x", "y", "z"]), ("columns", ["a", "b"])])
def test_the_user_settles_the_orientation(read, genes_in, genes):
    assert read(",a,b\nx,1,0\ny,0,2\nz,4,4\n", genes_in=genes_in).var_names.tolist() == genes


def test_text_and_named_columns_describe_the_cells(read):
    adata = read(",type,plate,CD3E,LYZ\nc1,NA,01,1,0\nc2,=SUM(A1),1,0,2\nc3,<script>,2,5,0\n", batch_key="plate")
    assert adata.obs.to_dict("list") == {"type": ["NA", "=SUM(A1)", "<script>"], "plate": ["01", "1", "2"]}
    assert adata.X.toarray().tolist() == [[1, 0], [0, 2], [5, 0]]


def test_symbols_name_the_genes_and_identifiers_tell_repeats_apart(read):
    adata = read("gene_id,symbol,c1\nG1,TBCE,1\nG2,TBCE,2\nG3,,3\nG4,LYZ,4\n")
    assert adata.var_names.tolist() == ["TBCE_G1", "TBCE_G2", "G3", "LYZ"]


@pytest.mark.parametrize("seed", range(20))
def test_reads_back_whatever_pandas_writes(tmp_path, seed):
    rng = np.random.default_rng(seed)
    n_cells, n_genes = rng.integers(2, 90, size=2)
    counts = rng.poisson(rng.uniform(0.05, 20), (n_cells, n_genes)) / rng.choice([1, 4])
    frame = pd.DataFrame(counts, [f"well {i}" for i in range(n_cells)], [f"ENSG{i:011}" for i in range(n_genes)])
    frame = frame.rename(columns={frame.columns[-1]: rng.choice(["<script>", "=SUM(A1)", "a/b", "NA", 'a,"b";é'])})
    path = tmp_path / rng.choice(["counts.csv", "counts.tsv.gz"])
    (frame.T if rng.random() < 0.5 else frame).to_csv(
        path,
        sep=rng.choice([",", ";", "\t"]),
        quoting=int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        index_label=[None, False][rng.integers(2)],
        float_format="%g",
    )
    adata = scvi_graph.read(path)
    assert (adata.obs_names.tolist(), adata.var_names.tolist()) == (frame.index.tolist(), frame.columns.tolist())
    np.testing.assert_array_equal(adata.X.toarray(), counts)


@pytest.fixture
def frame():
    counts = np.random.default_rng(0).poisson(1, (20, 200))
    return pd.DataFrame(counts, [f"cell_{row}" for row in range(20)], [f"ZNF{column}" for column in range(200)])


@pytest.mark.parametrize("transposed", [False, True])
def test_numeric_annotations_at_either_end_are_not_genes(read, frame, transposed):
    table = frame.assign(leiden=np.arange(20) % 3, Purity=np.arange(20) / 32, section=2, FOV=1)
    table.insert(0, "ncycles", 12)
    adata = read((table.T if transposed else table).to_csv())
    assert adata.var_names.tolist() == frame.columns.tolist()
    np.testing.assert_array_equal(adata.X.toarray(), frame)
    assert adata.obs.to_dict("list") == table.drop(columns=frame.columns).to_dict("list")


def test_genes_in_lower_case_or_with_fractions_stay_genes(read, frame):
    for table in (frame.rename(columns=str.lower), frame * 0.75, frame.rename(columns={"ZNF90": "a"})):
        assert read(table.to_csv()).var_names.tolist() == table.columns.tolist()


def test_rhapsody_names_its_cells_by_numbers(read, frame):
    frame.index = pd.Index(range(77, 97), name="Cell_Index")
    adata = read("####\n## Pipeline Version 1.9\n####\n" + frame.to_csv())
    assert adata.obs_names.tolist() == list(map(str, frame.index))
    np.testing.assert_array_equal(adata.X.toarray(), frame)


def test_a_long_table_is_joined_from_its_chunks_and_a_late_error_names_its_line(read):
    counts = np.random.default_rng(0).poisson(0.2, (1100, 2000))
    lines = [",".join(["gene", *(f"cell_{column}" for column in range(2000))])]
    lines += [",".join([f"ZNF{row}", *map(str, values)]) for row, values in enumerate(counts.tolist())]
    np.testing.assert_array_equal(read("\n".join(lines) + ".0").X.toarray(), counts.T)
    with pytest.raises(ValueError, match=r"line 1101 has '\dx' under 'cell_1999'"):
        read("\n".join(lines) + "x")
