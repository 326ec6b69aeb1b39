import gzip

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scvi_graph import tl
from scvi_graph.tl._tables import read_columns

SETS = {"T cell": ["CD3E", "NA"], "β, =SUM(A1)": ["INS"]}
NETWORK = {"gene1": ["gene1"], "gene2": ["gene2"]}, {"score": ["score"]}
names = st.text("aB1 ,;\t\"'<=/β", min_size=1, max_size=6).map(str.strip).filter(bool)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("sets.gmt", "T cell\tna\tCD3E\tNA\nβ, =SUM(A1)\t\tINS"),
        (
            "sets.GMT",
            '\ufeffT\xa0cell\t\tCD3E,1.0\t\t\r\n\r\n"β, =SUM(A1)"\t\tINS \r\nT cell\t\tNA\tCD3E\r\nempty\t\r\n',
        ),
        ("sets.gmt.gz", "T cell\tna\tCD3E\tNA\nβ, =SUM(A1)\t\tINS\n"),
        ("sets.csv", 'term,gene\nT cell,CD3E\nT\xa0cell,NA\n"β, =SUM(A1)",INS\n'),
        ("excel.csv", "\ufeffGene;Cell type\r\nCD3E;T cell\r\n;\r\nNA ;T cell\r\nINS;β, =SUM(A1)\r\n"),
        (
            "r.tsv.gz",
            '"gs_name"\t"gene_symbol"\n"1"\t"T cell"\t"CD3E"\n"2"\t"T cell"\t"NA"\n"3"\t"β, =SUM(A1)"\t"INS"\n',
        ),
    ],
)
def test_files_as_people_save_them_give_the_same_sets(tmp_path, name, text):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    assert tl.read_gene_sets(tmp_path / name) == SETS


@given(
    st.dictionaries(names, st.lists(names, min_size=1, max_size=3, unique=True), min_size=1), st.sampled_from(",;\t")
)
def test_any_names_survive_a_table(tmp_path, sets, separator):
    table = pd.Series(sets, name="gene").explode().rename_axis("term").reset_index()
    table.to_csv(tmp_path / "sets.txt", sep=separator, index=False)
    assert tl.read_gene_sets(str(tmp_path / "sets.txt")) == tl.read_gene_sets(table) == tl.read_gene_sets(sets) == sets


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("sets.gmt", b"", "no genes"),
        ("sets.gmt", b"a\t\tA\nb,na,B\n", "Line 2"),
        ("sets.gmt", b"caf\xe9\t\tA\n", "UTF-8"),
        ("sets.gmt.gz", b"a\t\tA\n", "Cannot read"),
        ("sets.csv", b"", "Cannot read"),
        ("sets.csv", b"term,gene\n", "no rows"),
        ("sets.csv", b"My markers,\nterm,gene\na,A\n", "first line must hold"),
        ("sets.csv", b"term,gene\na,A\n,B\n", "Row 2 .* is incomplete"),
    ],
)
def test_broken_files_are_explained(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        tl.read_gene_sets(tmp_path / name)


def test_a_library_name_is_not_downloaded():
    with pytest.raises(ValueError, match="KEGG_2021_Human is not a file"):
        tl.read_gene_sets("KEGG_2021_Human")


def test_numbers_are_read_or_refused_but_never_lost_silently(tmp_path):
    path = tmp_path / "links.txt"
    path.write_text("gene1 gene2 score\nA B 900\n")
    assert read_columns(path, "links", *NETWORK).to_numpy().tolist() == [["A", "B", 900]]
    path.write_text("gene1;gene2;score\nA;B;1\nA;C;0,9\n")
    with pytest.raises(ValueError, match=r"Row 2 .* '0,9'"):
        read_columns(path, "links", *NETWORK)
    path.write_text("gene1,gene2,strength\nA,B,0.2\n")
    with pytest.warns(UserWarning, match="Every row has score 1"):
        assert list(read_columns(path, "links", *NETWORK)["score"]) == [1]


CELLMARKER_2 = """species\ttissue_type\tcell_type\tcell_name\tmarker\tSymbol
Human\tBlood\tNormal cell\tT cell\tCD3\tCD3E
Human\tLung\tCancer cell\tT cell\tCD3 epsilon\tCD3E
Human\tBlood\tNormal cell\tT cell\tCD45RA\t
Human\tBlood\tNormal cell\tT cell\tCD2\tCD2
Human\tPancreas\tNormal cell\tBeta cell\tInsulin\tINS
"""
CELLMARKER_1 = """speciesType\tcellType\tcellName\tcellMarker\tgeneSymbol
Human\tNormal cell\tT cell\tCD3, CD2\t[CD3E], CD2
Human\tNormal cell\tBeta cell\tInsulin\tINS
"""


@pytest.mark.parametrize("text", [CELLMARKER_1, CELLMARKER_2])
def test_cellmarkers_tables_give_the_types(tmp_path, text):
    (path := tmp_path / "markers.txt").write_text(text)
    for table in (path, pd.read_table(path)):
        assert tl.read_gene_sets(table) == {"T cell": ["CD3E", "CD2"], "Beta cell": ["INS"]}


def test_a_constant_type_beside_a_column_of_types_is_a_question():
    table = pd.DataFrame({"cell_type": "Normal cell", "population": ["T", "T", "B"], "gene": ["CD3E", "CD2", "CD19"]})
    with pytest.raises(ValueError, match=r"is it in \['population'\]"):
        tl.read_gene_sets(table)
    assert tl.read_gene_sets(table[:2]) == {"Normal cell": ["CD3E", "CD2"]}
