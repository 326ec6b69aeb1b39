"""Dense modules of interacting proteins, by MCODE (Bader and Hogue, 2003)."""

from collections.abc import Iterator

import networkx as nx
import pandas as pd

from scvi_graph.tl._arguments import check_range
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.tl._gene_lists import Genes, as_gene_lists, check_overlap, stack_groups
from scvi_graph.tl._tables import Table, read_columns

_NAMES = {
    "protein1": ["protein1", "gene1", "node1", "preferredName_A", "source"],
    "protein2": ["protein2", "gene2", "node2", "preferredName_B", "target"],
}
_NUMBERS = {"score": ["combined_score", "score", "weight"]}
_COLUMNS = ["module", "score", "gene", "degree", "partners"]
_STRING_SCALE = 1000


@with_shared_parameters
def modules(
    genes: Genes, network: Table, *, n_genes: int | None = None, min_score: float = 0.7, node_score_cutoff: float = 0.2
) -> pd.DataFrame:
    """Find densely interacting modules among each group's genes.

    As in Cytoscape's MCODE, a gene's weight is `k` times the density of the highest k-core of its
    neighbourhood. Modules grow from the heaviest genes, and then lose the genes with a single link.

    Parameters
    ----------
    network
        A table or text file, such as STRING's with gene symbols, with the columns `protein1` and `protein2`
        (or `gene1`, `node1`, `source` and their partners) and optionally `combined_score` (or `score`, `weight`).
        Scores run from 0 to 1, or to 1,000 if any exceeds 1.
    min_score
        Interactions count if their score, from 0 to 1, exceeds this.
    node_score_cutoff
        How far, as a share, a member's weight may fall below the seed's. Larger values give larger modules.

    Returns
    -------
    A row for each gene of each module, best module first: `group`, `module` (1, 2, ...), the module's `score`
    (density times size), `gene`, and its `degree` and `partners` in the module, joined by semicolons.
    """
    check_range("min_score", min_score, 0, 1)
    check_range("node_score_cutoff", node_score_cutoff, 0, 1)
    lists = as_gene_lists(genes, n_genes)
    edges = read_columns(network, "interactions", _NAMES, _NUMBERS)
    check_overlap(set().union(*lists.values()), {*edges["protein1"].unique(), *edges["protein2"].unique()}, "network")
    scores = edges["score"] / (_STRING_SCALE if edges["score"].max() > 1 else 1)
    edges = edges[(scores > min_score) & (edges["protein1"] != edges["protein2"])]

    tables = {}
    for group, selected in lists.items():
        among = edges[edges["protein1"].isin(selected) & edges["protein2"].isin(selected)]
        found = _mcode(nx.from_pandas_edgelist(among, "protein1", "protein2"), node_score_cutoff)
        rows = [
            (number, _module_score(module), gene, degree, ";".join(sorted(module[gene])))
            for number, module in enumerate(sorted(found, key=_module_score, reverse=True), start=1)
            for gene, degree in sorted(module.degree, key=lambda item: (-item[1], item[0]))
        ]
        tables[group] = pd.DataFrame(rows, columns=_COLUMNS)
    return stack_groups(tables, _COLUMNS)


def _mcode(graph: nx.Graph, node_score_cutoff: float) -> Iterator[nx.Graph]:
    weights = {gene: _core_weight(graph, gene) for gene in graph}
    free = set(graph)
    for seed in sorted(graph, key=lambda gene: (-weights[gene], gene)):
        if seed in free:
            heavy = {gene for gene in free if weights[gene] >= weights[seed] * (1 - node_score_cutoff)}
            members = nx.node_connected_component(graph.subgraph(heavy), seed)
            free -= members
            if module := nx.k_core(graph.subgraph(members).copy(), 2):
                yield module


def _core_weight(graph: nx.Graph, gene: str) -> float:
    if graph.degree[gene] < 2:
        return 0
    core = nx.k_core(graph.subgraph([gene, *graph[gene]]).copy())
    return min(degree for _, degree in core.degree) * nx.density(core)


def _module_score(module: nx.Graph) -> float:
    return nx.density(module) * len(module)
