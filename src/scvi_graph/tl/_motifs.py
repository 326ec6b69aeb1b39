"""Motif enrichment from genome-wide rankings, as in cisTarget."""

import numpy as np
import pandas as pd

from scvi_graph.tl._arguments import check_range
from scvi_graph.tl._gene_lists import Genes, as_gene_lists, check_overlap
from scvi_graph.tl._results import stack_groups
from scvi_graph.tl._tables import Table, read_columns

__all__ = ["motif_enrichment"]

_MOTIF_COLUMNS = ["motifs", "motif", "features", "tracks"]
_ANNOTATION_NAMES = {"motif": ["motif", "motif_id"], "tf": ["tf", "gene_name"]}
_COLUMNS = ["motif", "score", "auc", "tfs", "genes"]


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
    genes
        Each group's genes, as for :func:`enrich`.
    rankings
        Motifs x genes, each row ranking all genes from 0 or 1 (best): a cisTarget database, as
        `pandas.read_feather` gives it. Motif names are the index, or a column `motifs` or `features`.
    annotations
        A table or text file that links motifs to factors, with the columns `motif` (or `#motif_id`) and `tf`
        (or `gene_name`).
    n_genes
        How many of each group's first genes to use; all by default.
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
        tables[group] = pd.DataFrame(rows, columns=_COLUMNS)
    return stack_groups(tables, _COLUMNS)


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
