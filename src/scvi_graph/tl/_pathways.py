"""Gene sets among selected genes, along a ranking, and in single profiles."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import stats

from scvi_graph.data import GeneNames
from scvi_graph.tl._arguments import check_choice, check_range
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.tl._expression import mean_profiles
from scvi_graph.tl._gene_lists import (
    Genes,
    Scores,
    as_gene_list,
    as_gene_lists,
    as_rankings,
    check_overlap,
    measured_gene_sets,
    stack_groups,
    tested_genes,
)
from scvi_graph.tl._tables import GeneSets, read_gene_sets
from scvi_graph.utils.extras import require
from scvi_graph.utils.parallel import progress

_ENRICH_COLUMNS = ["term", "n_shared", "n_term", "n_selected", "fold_enrichment", "p_value", "fdr", "genes"]
_RENAMED = {"Term": "term", "NES": "score", "ES": "enrichment_score", "NOM p-val": "p_value", "Lead_genes": "genes"}
_GSEA_COLUMNS = ["term", "score", "enrichment_score", "n_term", "p_value", "fdr", "genes"]
# Following p-values below `eps` would take most of the time. `ascending=None` keeps the order of ties.
_FGSEA = {"method": "multilevel", "eps": 1e-10, "ascending": None, "no_plot": True}
_SMALLEST_WEIGHT = 1e-6  # of the largest
_MIN_GSVA_PROFILES = 3


@with_shared_parameters
def enrich(
    genes: Genes,
    gene_sets: GeneSets,
    *,
    background: Iterable[str] | None = None,
    direction: Literal["up", "down"] = "up",
    n_genes: int | None = None,
    min_size: int = 5,
    max_size: int = 500,
) -> pd.DataFrame:
    """Test which gene sets hold more of each group's genes than chance would give.

    Parameters
    ----------
    genes
        The result of :func:`markers`, `model.rank_genes`, :func:`compare_expression` or
        :func:`differential_expression`; a list of genes; or a mapping from groups to lists.
    background
        The genes that could have been selected: :func:`expressed_genes` for markers, the model's genes for its
        ranking, and by default those that a differential test tested in each group. Against the whole genome,
        whatever the tissue expresses would look enriched.
    direction
        Of a differential test, whether to take the genes that it calls higher or lower.

    Returns
    -------
    A row for each group and set that share a gene, best first: `group`, `term`, `n_shared`, `n_term`,
    `n_selected`, `fold_enrichment`, the hypergeometric `p_value`, `fdr` (Benjamini-Hochberg over all sets
    tested for the group) and the shared `genes`, joined by semicolons.
    """
    check_choice("direction", direction, ["up", "down"])
    lists, all_sets = as_gene_lists(genes, n_genes, 1 if direction == "up" else -1), read_gene_sets(gene_sets)
    if background is None:
        backgrounds = {group: frozenset(names) for group, names in tested_genes(genes).items()}
    else:
        backgrounds = dict.fromkeys(lists, frozenset(as_gene_list(background)))
    sets_within = cache(lambda universe: measured_gene_sets(all_sets, universe, min_size, max_size))
    tables = {}
    for group, selected in lists.items():
        universe = backgrounds[group]
        if outside := sorted(set(selected) - universe):
            raise ValueError(
                f"{len(outside)} of the genes are not in the background, such as {outside[:5]}. "
                "Pass all the genes that they were selected from."
            )
        table = _overlaps(selected, sets_within(universe), len(universe))
        table = table[table["n_shared"] > 0].assign(n_selected=len(selected))
        table["fold_enrichment"] = table["n_shared"] / table["n_term"] * len(universe) / table["n_selected"]
        tables[group] = table.sort_values(["p_value", "fold_enrichment"], ascending=[True, False])
    return stack_groups(tables, _ENRICH_COLUMNS)


def _overlaps(selected: list[str], sets: Mapping[str, list[str]], n_background: int) -> pd.DataFrame:
    places = {gene: place for place, gene in enumerate(selected)}
    shared = [sorted(places.keys() & members, key=places.__getitem__) for members in sets.values()]
    table = pd.DataFrame({"term": list(sets), "n_shared": map(len, shared), "n_term": map(len, sets.values())})
    # The tail is slow, and sizes repeat.
    distinct, inverse = np.unique(table[["n_shared", "n_term"]], axis=0, return_inverse=True)
    p_values = stats.hypergeom.sf(distinct[:, 0] - 1, n_background, distinct[:, 1], len(selected)).clip(0, 1)[inverse]
    return table.assign(p_value=p_values, fdr=stats.false_discovery_control(p_values), genes=[*map(";".join, shared)])


@with_shared_parameters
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
        A signed score for every gene: the result of :func:`compare_expression` or :func:`differential_expression`,
        a table with the columns `gene`, `score` and optionally `group`, or a Series indexed by gene.
    n_permutations
        Number of random sets that scores are normalised by. P-values can be below its inverse, down to 1e-10.

    Returns
    -------
    A row for each group and set, highest score first: `group`, `term`, `score` (the normalised enrichment
    score, positive if the set is higher in the group), `enrichment_score`, `n_term`, `p_value`, `fdr`
    (Benjamini-Hochberg) and the leading-edge `genes`, joined by semicolons. A set has no `score` or `p_value` if
    too few random sets share its sign; more permutations help.
    """
    check_range("n_permutations", n_permutations, 10)
    prerank = partial(require("gseapy", "tools").prerank, permutation_num=n_permutations)
    all_sets = read_gene_sets(gene_sets)
    tables = {}
    for group, ranking in progress(list(as_rankings(scores).items()), "Testing gene sets"):
        sets = measured_gene_sets(all_sets, ranking.index, min_size, max_size)
        weights = _off_zero(ranking).rename("score").reset_index()
        with _without_logged_warnings():
            result = prerank(weights, dict(sets), min_size=min_size, max_size=max_size, seed=seed, **_FGSEA)
        table = result.res2d.rename(columns=_RENAMED).infer_objects()
        table["n_term"] = [len(sets[term]) for term in table["term"]]
        table["fdr"] = stats.false_discovery_control(np.nan_to_num(table["p_value"], nan=1))
        tables[group] = table.sort_values(["score", "term"], ascending=[False, True])
    return stack_groups(tables, _GSEA_COLUMNS)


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


@with_shared_parameters
def score_gene_sets(
    data: AnnData | pd.DataFrame,
    gene_sets: GeneSets,
    groupby: str = "cluster",
    *,
    cohort: pd.DataFrame | None = None,
    method: Literal["ssgsea", "gsva"] = "ssgsea",
    min_size: int = 10,
    max_size: int = 500,
    layer: str | None = None,
) -> pd.DataFrame:
    """Score gene sets in each cluster's mean expression, or in bulk samples. It needs the extra `tools`.

    Parameters
    ----------
    data
        Raw counts of cells, or a bulk matrix, samples x genes, normalised and on a log scale.
    cohort
        A bulk matrix to compare with. Both sides are scored separately, on the genes that they share.
    method
        `"ssgsea"` scores each profile from its own ranking of the genes; the score is divided by the number
        of genes. `"gsva"` scores a profile relative to the others on its side, and needs three or more.

    Returns
    -------
    A row for each profile and set, highest first: `group` (the cluster or sample), `term` and `score`.
    """
    check_choice("method", method, ["ssgsea", "gsva"])
    if isinstance(data, AnnData):
        if isinstance(cohort, pd.DataFrame):
            cohort = cohort.set_axis(GeneNames.of(data.var).translate(list(cohort.columns)), axis=1)
        gene_sets, data = read_gene_sets(gene_sets, data), np.log1p(mean_profiles(data, groupby, layer))
    sides = [_checked(data, "data", method)]
    genes = sides[0].columns
    if cohort is not None:
        sides.append(_checked(cohort, "cohort", method))
        check_overlap(genes, sides[1].columns, "cohort's columns")
        genes = genes.intersection(sides[1].columns)
        if len(clashes := sides[0].index.intersection(sides[1].index)):
            raise ValueError(f"data and cohort both have profiles named {list(clashes[:5])}. Rename the samples.")
    # Tied genes are walked in the order given. A fixed shuffle keeps gene families from gathering in a tie.
    genes = genes.sort_values()[np.random.default_rng(0).permutation(len(genes))]
    sets = measured_gene_sets(gene_sets, genes, min_size, max_size)

    scorer = getattr(require("gseapy", "tools"), method)
    tables: dict[str, pd.DataFrame] = {}
    for profiles in sides:
        result = scorer(profiles[genes].T, dict(sets), min_size=min_size, max_size=max_size).res2d
        result = result.assign(term=result["Term"], score=result["ES"].astype(float))
        if method == "ssgsea":
            result["score"] /= len(genes)
        by_profile = result.sort_values(["score", "term"], ascending=[False, True]).groupby("Name")
        tables |= {name: by_profile.get_group(name) for name in profiles.index}
    return stack_groups(tables, ["term", "score"])


def _checked(profiles: pd.DataFrame, name: str, method: str) -> pd.DataFrame:
    if not isinstance(profiles, pd.DataFrame) or profiles.select_dtypes("number").shape != profiles.shape:
        raise ValueError(f"{name} must be a DataFrame of numbers, with samples as its index and genes as its columns.")
    if n_bad := int((~np.isfinite(profiles.to_numpy(dtype=float))).sum()):
        raise ValueError(f"{name} has {n_bad} missing or infinite values. Drop those genes or samples.")
    profiles = profiles.rename(index=str, columns=str).astype(float)
    for labels in profiles.axes:
        if labels.has_duplicates:
            raise ValueError(f"{name} repeats the name {labels[labels.duplicated()][0]!r}. Make the names unique.")
    if method == "gsva":
        if len(profiles) < _MIN_GSVA_PROFILES:
            raise ValueError(f"GSVA compares profiles with each other, but {name} has {len(profiles)}. Use 'ssgsea'.")
        return profiles.loc[:, profiles.max() > profiles.min()]
    return profiles.loc[:, (profiles != 0).any()]
