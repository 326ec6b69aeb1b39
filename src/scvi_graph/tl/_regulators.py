"""Transcription factors whose targets move together."""

import numpy as np
import pandas as pd
from scipy import sparse, stats

from scvi_graph.tl._arguments import check_range
from scvi_graph.tl._gene_lists import Scores, as_rankings, check_overlap
from scvi_graph.tl._results import stack_groups
from scvi_graph.tl._tables import Table, read_columns

__all__ = ["tf_activity"]

_NAMES = {"tf": ["tf", "source", "regulator"], "target": ["target", "gene"]}
_NUMBERS = {"weight": ["weight", "mor"]}


def tf_activity(scores: Scores, regulons: Table, *, min_targets: int = 5) -> pd.DataFrame:
    """Estimate each transcription factor's activity in each group from the scores of its targets.

    This is decoupler's univariate linear model: genes' scores are regressed on the factor's weights, which
    are zero outside its regulon. Factors that share targets get similar activities.

    Parameters
    ----------
    scores
        A signed score for every gene, as for :func:`gsea`.
    regulons
        A table or text file, such as DoRothEA's or CollecTRI's, with the columns `tf` (or `source`), `target`
        and optionally `weight` (or `mor`), which is negative for repression. Repeated pairs are averaged.
    min_targets
        Fewest scored targets of a factor that is tested.

    Returns
    -------
    A row for each group and factor, most active first: `group`, `tf`, `score` (the t-value of the slope),
    `n_targets`, `p_value` and `fdr` (Benjamini-Hochberg).
    """
    check_range("min_targets", min_targets, 1)
    edges = read_columns(regulons, "regulons", _NAMES, _NUMBERS).groupby(["tf", "target"], as_index=False).mean()
    edges = edges[edges["weight"] != 0]
    tables = {}
    for group, ranking in as_rankings(scores).items():
        check_overlap(ranking.index, edges["target"].unique(), "regulons")
        scored = edges[edges["target"].isin(ranking.index)]
        n_targets = scored.groupby("tf").size()
        n_targets = n_targets[n_targets >= min_targets]
        if n_targets.empty or len(ranking) < 3:
            raise ValueError(
                f"No factor has {min_targets} targets among the {len(ranking)} genes of the group {group!r}. "
                "Pass the scores of all genes, check the species, or lower min_targets."
            )
        scored = scored[scored["tf"].isin(n_targets.index)]
        places = n_targets.index.get_indexer(scored["tf"]), ranking.index.get_indexer(scored["target"])
        weights = sparse.csr_array((scored["weight"], places), shape=(len(n_targets), len(ranking)))
        t_values = _slope_t_values(weights, ranking.to_numpy())
        p_values = 2 * stats.t.sf(np.abs(t_values), len(ranking) - 2)
        table = n_targets.reset_index(name="n_targets")
        table = table.assign(score=t_values, p_value=p_values, fdr=stats.false_discovery_control(p_values))
        tables[group] = table.sort_values("score", ascending=False, kind="stable")
    return stack_groups(tables, ["tf", "score", "n_targets", "p_value", "fdr"])


def _slope_t_values(predictors: sparse.csr_array, response: np.ndarray) -> np.ndarray:
    centered = response - response.mean()
    variation = predictors.power(2).sum(axis=1) - predictors.sum(axis=1) ** 2 / len(response)
    scale = np.sqrt(np.maximum(variation, 0) * (centered @ centered))
    correlation = predictors @ centered / np.where(scale > 0, scale, np.inf)
    return correlation * np.sqrt((len(response) - 2) / np.maximum(1 - correlation**2, np.finfo(float).eps))
