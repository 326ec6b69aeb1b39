"""Over-representation of gene sets among selected genes."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pandas as pd
from scipy import stats

from scvi_graph.tl._gene_lists import Genes, as_gene_list, as_gene_lists, measured_gene_sets
from scvi_graph.tl._results import stack_groups
from scvi_graph.tl._tables import GeneSets

__all__ = ["enrich", "overlaps"]

_COLUMNS = ["term", "n_shared", "n_term", "n_selected", "fold_enrichment", "p_value", "fdr", "genes"]


def enrich(
    genes: Genes,
    gene_sets: GeneSets,
    *,
    background: Iterable[str],
    n_genes: int | None = None,
    min_size: int = 5,
    max_size: int = 500,
) -> pd.DataFrame:
    """Test which gene sets hold more of each group's genes than chance would give.

    Parameters
    ----------
    genes
        The result of :func:`markers`, of `model.rank_genes` or of :func:`differential_expression` (its
        genes called higher in `group1`); a list of genes; or a mapping from groups to lists.
    gene_sets
        Anything that :func:`read_gene_sets` takes.
    background
        The genes that could have been selected: :func:`expressed_genes` for markers, the model's genes for
        its ranking. Against the whole genome, whatever the tissue expresses would look enriched.
    n_genes
        How many of each group's first genes to use; all by default.
    min_size
        Fewest background genes in a set that is tested.
    max_size
        Most background genes in a set that is tested.

    Returns
    -------
    A row for each group and set that share a gene, best first: `group`, `term`, `n_shared`, `n_term`,
    `n_selected`, `fold_enrichment`, the hypergeometric `p_value`, `fdr` (Benjamini-Hochberg over all sets
    tested for the group) and the shared `genes`, joined by semicolons.
    """
    lists, universe = as_gene_lists(genes, n_genes), set(as_gene_list(background))
    if outside := sorted(set().union(*lists.values()) - universe):
        raise ValueError(
            f"{len(outside)} of the genes are not in the background, such as {outside[:5]}. "
            "Pass all the genes that they were selected from."
        )
    sets = measured_gene_sets(gene_sets, universe, min_size, max_size)
    tables = {}
    for group, selected in lists.items():
        table = overlaps(selected, sets, len(universe))
        table["fdr"] = stats.false_discovery_control(table["p_value"])
        table = table[table["n_shared"] > 0].assign(n_selected=len(selected))
        table["fold_enrichment"] = table["n_shared"] / table["n_term"] * len(universe) / table["n_selected"]
        tables[group] = table.sort_values(["p_value", "fold_enrichment"], ascending=[True, False])
    return stack_groups(tables, _COLUMNS)


def overlaps(selected: Collection[str], sets: Mapping[str, Collection[str]], n_background: int) -> pd.DataFrame:
    """Return what each set shares with the selected genes, and the chance of sharing at least as many."""
    places = {gene: place for place, gene in enumerate(selected)}
    shared = [sorted(places.keys() & members, key=places.__getitem__) for members in sets.values()]
    sizes = np.array([(len(genes), len(members)) for genes, members in zip(shared, sets.values(), strict=True)])
    distinct, inverse = np.unique(sizes, axis=0, return_inverse=True)  # The tail is slow, and sizes repeat.
    p_values = stats.hypergeom.sf(distinct[:, 0] - 1, n_background, distinct[:, 1], len(selected))
    return pd.DataFrame(
        {
            "term": list(sets),
            "n_shared": sizes[:, 0],
            "n_term": sizes[:, 1],
            "p_value": np.clip(p_values[inverse.ravel()], 0, 1),
            "genes": [";".join(genes) for genes in shared],
        }
    )
