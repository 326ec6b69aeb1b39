import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from scvi_graph.data import GeneNames, gene_columns

pytestmark = pytest.mark.filterwarnings("ignore:Variable names")

IDS = [f"ENSG{number:011}" for number in range(6)]


def var(names, **columns):
    return pd.DataFrame(columns, index=list(names))


def match(ours, theirs):
    return GeneNames.of(ours).match(GeneNames.of(theirs))[0].tolist()


def columns(known, given, modelled):
    return gene_columns(GeneNames.of(known), AnnData(var=given), np.array(modelled)).tolist()


def test_names_are_matched_by_position_or_missing():
    assert match(var("abc"), var("cxa")) == [2, -1, 0]
    assert match(var("aab"), var("aab")) == [0, 1, 2]


@pytest.mark.parametrize(("known", "given"), [("aab", "ba"), ("acb", "baa")])
def test_a_repeated_name_is_refused_if_needed_and_otherwise_missing(known, given):
    assert columns(var(known), var(given), [2]) == [-1, -1, 0]
    with pytest.raises(ValueError, match="repeated: 'a'"):
        columns(var(known), var(given), [0, 2])


def layouts(genes, version):
    """The same genes as programs write them, each with the kinds of names that it has."""
    ids, symbols = [f"ENSG{gene:011}" for gene in genes], [f"S{gene}" for gene in genes]
    versioned = [f"{one}.{version}" for one in ids]
    yield var(symbols), {"symbol"}
    yield var(ids), {"id"}
    yield var(versioned), {"id"}
    yield var(ids, feature_name=pd.Categorical(symbols)), {"id", "symbol"}
    yield var(symbols, gene_ids=versioned, n_cells=genes), {"id", "symbol"}
    yield var(symbols, ensembl=ids, kind="protein_coding"), {"id", "symbol"}
    yield var(map(str, range(len(ids))), gene_symbols=symbols), {"symbol"}


@pytest.mark.parametrize("seed", range(2))
def test_genes_match_exactly_when_the_sides_share_a_kind_of_name(seed):
    ours, theirs = (np.random.default_rng([seed, side]).permutation(30)[:20].tolist() for side in range(2))
    expected = [theirs.index(gene) if gene in theirs else -1 for gene in ours]
    for first, kinds in layouts(ours, 3):
        for second, other_kinds in layouts(theirs, 12):
            assert match(first, second) == (expected if kinds & other_kinds else [-1] * 20)


def test_ids_overrule_symbols_that_were_renamed_swapped_or_repeated():
    assert match(var(["MARCH1", "a", "b"], gene_ids=IDS[:3]), var(["MARCHF1", "b", "a"], gene_ids=IDS[:3])) == [0, 1, 2]
    assert match(var("aa", gene_ids=IDS[:2]), var("aa", gene_ids=IDS[1::-1])) == [1, 0]
    assert match(var(["a", "a-1"], gene_ids=IDS[:2]), var("a", gene_ids=IDS[1:2])) == [-1, 0]
    assert columns(var("aab", gene_ids=IDS[:3]), var("ba", gene_ids=IDS[2:0:-1]), [0, 1, 2]) == [-1, 1, 0]


def test_the_copy_of_a_gene_on_the_y_chromosome_is_another_gene():
    assert match(var([f"{IDS[0]}.1", f"{IDS[0]}.1_PAR_Y"]), var([f"{IDS[0]}.2_PAR_Y", IDS[0]])) == [1, 0]


@pytest.mark.parametrize(
    "known", [var(IDS[:4], symbol=list("aabc")), var([f"a_{IDS[0]}", f"a_{IDS[1]}", "b", "c"], gene_ids=IDS[:4])]
)
def test_a_symbol_that_fits_two_genes_matches_neither_and_is_named(known):
    with pytest.warns(UserWarning, match=rf"2 of the model's 4 genes.*several genes: 'a_{IDS[0]}', 'a_{IDS[1]}'"):
        assert columns(known, var("cba"), range(4)) == [-1, -1, 1, 0]


def test_lists_are_looked_up_by_any_name_and_shown_as_symbols():
    genes = GeneNames.of(var([f"{one}.4" for one in IDS[:4]], feature_name=["a", "a", "NA", None]))
    assert genes.shown.tolist() == [f"a_{IDS[0]}", f"a_{IDS[1]}", "NA", f"{IDS[3]}.4"]
    assert genes.find(["a", f"a_{IDS[1]}", "NA", IDS[2], f"{IDS[2]}.9", "x", ""]) == [
        [0, 1],
        [1],
        [2],
        [2],
        [2],
        [],
        [],
    ]
    assert genes.translate(["a", IDS[0], f"{IDS[2]}.9", "x"]) == ["a", f"a_{IDS[0]}", "NA", "x"]
