import pytest

from scvi_graph.io import read_cluster_names


@pytest.mark.parametrize(
    "text",
    [
        'cluster,name\n0,"T; naïve, CD4, resting"\n1,\n2,NA\n',
        '\ufeffCluster;Name;\r\n0;"T; naïve, CD4, resting";\r\n;;\r\n2;NA ;\r\n',
        '"","cluster","name"\n"1",0,"T; naïve, CD4, resting"\n"2",2,"NA"\n',
        "name\tcluster\nT; naïve, CD4, resting\t0\nNA\t2\n",
        'sep=,\nBlood of 2026\n\ncluster,name\n0,"T; naïve, CD4, resting"\n1,\n2,NA\n',
    ],
)
def test_names_as_the_report_spreadsheets_and_r_save_them(tmp_path, text):
    (tmp_path / "names.csv").write_bytes(text.encode())
    assert read_cluster_names(tmp_path / "names.csv") == {"0": "T; naïve, CD4, resting", "2": "NA"}


def test_a_space_counts_within_quotes_and_not_before_them(tmp_path):
    (tmp_path / "names.csv").write_text('cluster, name\n0, "T, ""naive"""\n1,"B, "\n')
    assert read_cluster_names(tmp_path / "names.csv") == {"0": 'T, "naive"', "1": "B,"}


@pytest.mark.parametrize(
    ("text", "message"),
    [("0,T\n1,B\n", "headings"), ("cluster,name\n0,\n", "names no cluster"), ("cluster,name\n0,T\n0,B\n", "line 3")],
)
def test_unclear_names_are_refused(tmp_path, text, message):
    (tmp_path / "names.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_cluster_names(tmp_path / "names.csv")
