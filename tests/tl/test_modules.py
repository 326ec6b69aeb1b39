from itertools import combinations

import networkx as nx
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scvi_graph import tl


@pytest.fixture
def network():
    strong = [*combinations("ABCDEF", 2), *combinations("GHIJ", 2), "FK", "KG", "AL", "AA", "BA"]
    rows = [(*pair, 900) for pair in strong] + [(*pair, 700) for pair in combinations("WXYZ", 2)]
    return pd.DataFrame(rows, columns=["protein1", "protein2", "combined_score"])


def members(table):
    return list(table.groupby("module")["gene"].agg("".join))


@pytest.mark.parametrize("scale", [1, 1000])
def test_cliques_are_found_without_their_bridges_and_tails(network, scale):
    network["combined_score"] /= scale
    table = tl.modules(list("ABCDEFGHIJKLWXYZ"), network)
    assert members(table) == ["ABCDEF", "GHIJ"]
    assert table.iloc[-1].tolist() == ["all", 2, 4, "J", 3, "G;H;I"]


def test_only_a_groups_own_genes_and_strong_links_count(network):
    assert members(tl.modules({"x": list("ABCK"), "y": list("GH")}, network)) == ["ABC"]
    assert members(tl.modules(list("WXYZ"), network, min_score=0.4)) == ["WXYZ"]
    assert members(tl.modules(list("WXYZ"), network.iloc[:, :2])) == ["WXYZ"]
    assert tl.modules(list("WXYZ"), network).empty
    with pytest.raises(ValueError, match="same species"):
        tl.modules(["9606.ENSP1"], network)


@given(st.integers(0, 1000))
def test_modules_are_disjoint_connected_cores_whatever_the_order(seed):
    graph = nx.relabel_nodes(nx.gnm_random_graph(14, 32, seed=seed), str)
    edges = nx.to_pandas_edgelist(graph)
    table = tl.modules(list(graph), edges)
    assert table["gene"].is_unique
    for _, rows in table.groupby("module"):
        module = graph.subgraph(rows["gene"])
        assert nx.is_connected(module)
        assert rows["degree"].min() >= 2
        assert rows["score"].iloc[0] == pytest.approx(2 * module.number_of_edges() / (len(module) - 1))
    pd.testing.assert_frame_equal(tl.modules(list(graph)[::-1], edges[::-1]), table)
