"""What regulates a group: transcription factors by their targets, and motifs by their rankings."""

import numpy as np
import pandas as pd
from scipy import sparse, stats

from scvi_graph.tl._arguments import check_range
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.tl._gene_lists import Genes, Scores, as_gene_lists, as_rankings, check_overlap, stack_groups
from scvi_graph.tl._tables import Table, read_columns

_REGULON_NAMES = {"tf": ["tf", "source", "regulator"], "target": ["target", "gene"]}
_WEIGHT = {"weight": ["weight", "mor"]}
_MOTIF_COLUMNS = ["motifs", "motif", "features", "tracks"]
_ANNOTATION_NAMES = {"motif": ["motif", "motif_id"], "tf": ["tf", "gene_name"]}
_MOTIF_RESULTS = ["motif", "score", "auc", "tfs", "genes"]


@with_shared_parameters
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
    edges = read_columns(regulons, "regulons", _REGULON_NAMES, _WEIGHT)
    edges = edges.groupby(["tf", "target"], as_index=False).mean().query("weight != 0")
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


@with_shared_parameters
def motif_enrichment(
    genes: Genes,
    rankings: pd.DataFrame,
    *,
    annotations: Table | None = None,
    n_genes: int | None = None,
    top_fraction: float = 0.03,
    min_score: float = 3.0,
) -> pd.DataFrame:
    """Find the motifs that rank each group's genes unusually high, as RcisTarget does.

    A motif's AUC is the area under the curve of genes recovered within its top ranks, as a share of the
    whole rectangle. Its score is the AUC standardised over all motifs.

    Parameters
    ----------
    rankings
        Motifs x genes, each row ranking all genes from 0 or 1 (best): a cisTarget database, as
        `pandas.read_feather` gives it. Motif names are the index, or a column `motifs` or `features`.
    annotations
        A table or text file that links motifs to factors, with the columns `motif` (or `#motif_id`) and `tf`
        (or `gene_name`).
    top_fraction
        Share of each ranking that the curve covers.
    min_score
        Smallest score of a motif that is reported.

    Returns
    -------
    A row for each group and enriched motif, best first: `group`, `motif`, `score`, `auc`, the annotated `tfs`
    and the `genes` within the top ranks, both joined by semicolons.
    """
    check_range("top_fraction", top_fraction, 0, 1)
    lists = as_gene_lists(genes, n_genes)
    motifs, ranks = _split_rankings(rankings)
    check_overlap(set().union(*lists.values()), ranks.columns.astype(str), "rankings' columns")
    first_rank = int(ranks.iloc[0].min())
    n_top = max(1, round(top_fraction * ranks.shape[1]))
    factors: dict[str, str] = {}
    if annotations is not None:
        links = read_columns(annotations, "motif annotations", _ANNOTATION_NAMES).drop_duplicates()
        factors = links.groupby("motif")["tf"].agg(";".join).to_dict()

    tables = {}
    for group, selected in lists.items():
        ranked = np.array([gene for gene in selected if gene in ranks.columns], dtype=object)
        if not len(ranked):
            continue
        lead = np.maximum(n_top + first_rank - ranks[ranked].to_numpy(dtype=np.int64), 0)
        auc = lead.mean(axis=1) / n_top
        scores = (auc - auc.mean()) / (auc.std(ddof=1) or np.inf)
        rows = [
            (motifs[i], scores[i], auc[i], factors.get(motifs[i], ""), ";".join(ranked[lead[i] > 0]))
            for i in np.argsort(-scores, kind="stable")
            if scores[i] >= min_score
        ]
        tables[group] = pd.DataFrame(rows, columns=_MOTIF_RESULTS)
    return stack_groups(tables, _MOTIF_RESULTS)


def _split_rankings(rankings: pd.DataFrame) -> tuple[list[str], pd.DataFrame]:
    if not isinstance(rankings, pd.DataFrame) or len(rankings) < 2:
        raise ValueError("rankings must be a DataFrame with two motifs or more. Read it with pandas.read_feather.")
    if names := [name for name in _MOTIF_COLUMNS if name in rankings]:
        rankings = rankings.set_index(names[0])
    if rankings.columns.has_duplicates:
        raise ValueError("rankings repeats a gene. Keep one column for each.")
    is_whole = all(dtype.kind in "iu" for dtype in rankings.dtypes)
    if not is_whole or rankings.iloc[0].min() not in (0, 1) or rankings.iloc[0].max() > rankings.shape[1]:
        raise ValueError(
            "Each row of rankings must rank all its columns with integers from 0 or 1. Pass the whole database of "
            "rankings, motifs x genes, and not that of scores."
        )
    return list(rankings.index.astype(str)), rankings
