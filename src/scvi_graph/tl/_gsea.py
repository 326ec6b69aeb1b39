"""Enrichment of gene sets along a ranking of all genes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
from scipy import stats

from scvi_graph.tl._arguments import check_range
from scvi_graph.tl._gene_lists import Scores, as_rankings, measured_gene_sets
from scvi_graph.tl._results import stack_groups
from scvi_graph.tl._tables import GeneSets, read_gene_sets
from scvi_graph.utils.extras import require
from scvi_graph.utils.parallel import progress

__all__ = ["gsea"]

_RENAMED = {"Term": "term", "NES": "score", "ES": "enrichment_score", "NOM p-val": "p_value", "Lead_genes": "genes"}
_COLUMNS = ["term", "score", "enrichment_score", "n_term", "p_value", "fdr", "genes"]
_SMALLEST_P_VALUE = 1e-10  # Following the strongest sets further down would take most of the time.
_SMALLEST_WEIGHT = 1e-6  # of the largest


def gsea(
    scores: Scores,
    gene_sets: GeneSets,
    *,
    min_size: int = 10,
    max_size: int = 500,
    n_permutations: int = 1000,
    seed: int = 0,
) -> pd.DataFrame:
    """Test which gene sets gather at either end of each group's ranking (preranked GSEA).

    It runs GSEApy's version of fgsea, the method behind clusterProfiler, and needs the extra `tools`.

    Parameters
    ----------
    scores
        A signed score for every gene: the result of :func:`differential_expression`, a table with the
        columns `gene`, `score` and optionally `group`, or a Series indexed by gene.
    gene_sets
        Anything that :func:`read_gene_sets` takes.
    min_size
        Fewest ranked genes in a set that is tested.
    max_size
        Most ranked genes in a set that is tested.
    n_permutations
        Number of random sets that scores are normalised by. P-values can be below its inverse, down to 1e-10.
    seed
        Seed of the random sets.

    Returns
    -------
    A row for each group and set, highest score first: `group`, `term`, `score` (the normalised enrichment
    score, positive if the set is higher in the group), `enrichment_score`, `n_term`, `p_value`, `fdr`
    (Benjamini-Hochberg) and the leading-edge `genes`, joined by semicolons. A set has no `score` or `p_value` if
    too few random sets share its sign; more permutations help.
    """
    check_range("n_permutations", n_permutations, 10)
    gseapy = require("gseapy", "tools")
    all_sets = read_gene_sets(gene_sets)
    tables = {}
    for group, ranking in progress(list(as_rankings(scores).items()), "Testing gene sets"):
        sets = measured_gene_sets(all_sets, ranking.index, min_size, max_size)
        with _without_logged_warnings():
            result = gseapy.prerank(
                _off_zero(ranking).rename("score").reset_index(),
                dict(sets),
                min_size=min_size,
                max_size=max_size,
                permutation_num=n_permutations,
                method="multilevel",
                eps=_SMALLEST_P_VALUE,
                ascending=None,  # Keeps the order of ties.
                seed=seed,
                no_plot=True,
            )
        table = result.res2d.rename(columns=_RENAMED).infer_objects()
        table["n_term"] = [len(sets[term]) for term in table["term"]]
        table["fdr"] = stats.false_discovery_control(np.nan_to_num(table["p_value"], nan=1))
        tables[group] = table.sort_values(["score", "term"], ascending=[False, True])
    return stack_groups(tables, _COLUMNS)


def _off_zero(ranking: pd.Series) -> pd.Series:
    """Give every gene some weight. GSEApy crashes on a random set whose scores are all zero."""
    if not ranking.any():
        raise ValueError("All scores of a group are zero, so they rank no genes. Leave that group out.")
    return ranking.abs().clip(lower=_SMALLEST_WEIGHT * ranking.abs().max()) * np.where(ranking < 0, -1, 1)


@contextmanager
def _without_logged_warnings() -> Iterator[None]:
    """GSEApy warns of tied scores, which sparse counts always give, through a new logger at each call."""
    level = logging.root.manager.disable
    logging.disable(max(level, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(level)
