"""One calling convention: any earlier result becomes lists or rankings of genes, and results share a shape."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from scvi_graph.tl._arguments import as_names, check_range
from scvi_graph.tl._tables import GeneSets, read_gene_sets
from scvi_graph.utils.arrays import notice

type Genes = pd.DataFrame | Mapping[str, Iterable[str]] | Iterable[str]
type Scores = pd.DataFrame | pd.Series

_UNGROUPED = "all"


def as_gene_lists(genes: Genes, n_genes: int | None = None, sign: int = 1) -> dict[str, list[str]]:
    """Return each group's first genes. Of a differential test, these are the genes called in one direction."""
    check_range("n_genes", n_genes, 1)
    if isinstance(genes, pd.DataFrame):
        if (called := get_calls(genes)) is not None:
            genes = genes[called & (sign * genes.filter(["lfc_mean", "log2_fold_change"]).iloc[:, 0].to_numpy() > 0)]
        genes = dict(iter(_as_long(genes).groupby("group", sort=False)["gene"]))
    elif isinstance(genes, pd.Series) and pd.api.types.is_numeric_dtype(genes):
        raise ValueError("genes holds numbers. Pass gene names, such as scores.nlargest(200).index.")
    lists = genes if isinstance(genes, Mapping) else {_UNGROUPED: genes}
    return {str(group): as_names(names)[:n_genes] for group, names in lists.items()}


def get_calls(table: pd.DataFrame) -> np.ndarray | None:
    """Return which rows of a differential test are called, or None for any other table."""
    calls = table.filter(regex="^is_de_fdr_")
    return calls.iloc[:, 0].to_numpy(dtype=bool) if calls.shape[1] else None


def tested_genes(table: Genes) -> dict[str, list[str]]:
    """Return the genes that a differential test could have called in each group."""
    if not isinstance(table, pd.DataFrame) or (called := get_calls(table)) is None or (len(table) and called.all()):
        raise ValueError(
            "Pass background, the genes that could have been selected, such as tl.expressed_genes(adata) for markers. "
            "Only the whole table of a differential test brings its own."
        )
    return as_gene_lists(_as_long(table[_is_detected(table) & table["fdr"].notna().to_numpy()]))


def as_gene_list(genes: Genes, n_genes: int | None = None) -> list[str]:
    """Return the first genes of all groups together, each once."""
    names = list(dict.fromkeys(gene for group in as_gene_lists(genes, n_genes).values() for gene in group))
    if not names:
        raise ValueError("genes is empty. Pass at least one gene.")
    return names


def as_rankings(scores: Scores) -> dict[str, pd.Series]:
    """Return each group's signed scores, indexed by gene, highest first."""
    table = scores.to_frame("score") if isinstance(scores, pd.Series) else scores
    if not isinstance(table, pd.DataFrame) or "score" not in table:
        raise ValueError("Pass the result of differential_expression, a Series of scores, or a table with 'score'.")
    values = pd.to_numeric(table["score"], errors="coerce").to_numpy(dtype=float)
    if not np.isfinite(values).all():
        raise ValueError(f"{np.sum(~np.isfinite(values))} scores are not finite numbers. Drop those genes.")
    table = _as_long(table).assign(score=values)[_is_detected(table)]
    if len(repeated := table[table.duplicated(["group", "gene"])]):
        raise ValueError(
            f"The gene {repeated['gene'].iloc[0]!r} has several scores in the group {repeated['group'].iloc[0]!r}. "
            "Keep one, or call adata.var_names_make_unique() before the test."
        )
    if len(values) and values.min() > 0:
        notice("All scores are positive, as in a table of markers. This analysis needs a test's scores of all genes.")
    return {
        group: rows.set_index("gene")["score"].sort_values(ascending=False, kind="stable")
        for group, rows in table.groupby("group", sort=False)
    }


def check_overlap(genes: Collection[str], known: Collection[str], what: str) -> None:
    """Refuse two collections of names that have none in common, which means a mix-up of species or identifiers."""
    if len(genes) and set(genes).isdisjoint(known):
        raise ValueError(
            f"None of the genes, such as {sorted(genes)[:3]}, is in the {what}, whose genes look like "
            f"{sorted(known)[:3]}. Use the same species and kind of identifier in both."
        )


def measured_gene_sets(
    gene_sets: GeneSets, genes: Collection[str], min_size: int, max_size: int
) -> dict[str, list[str]]:
    """Cut each set down to `genes`, and keep those of a size in the range. One that holds all genes says nothing."""
    check_range("min_size", min_size, 1)
    sets, measured = read_gene_sets(gene_sets), set(genes)
    check_overlap(measured, set().union(*sets.values()), "gene sets")
    sets = {term: [gene for gene in members if gene in measured] for term, members in sets.items()}
    kept = {term: genes for term, genes in sets.items() if min_size <= len(genes) <= min(max_size, len(measured) - 1)}
    if not kept:
        raise ValueError(
            f"No gene set has between {min_size} and {max_size} of the {len(measured)} genes; the largest has "
            f"{max(map(len, sets.values()))}. Check the species and the identifiers, or change min_size or max_size."
        )
    return kept


def _as_long(table: pd.DataFrame) -> pd.DataFrame:
    if "gene" not in table and pd.api.types.is_numeric_dtype(table.index):
        raise ValueError(f"The table needs a column 'gene' or gene names as its index; it has {list(table.columns)}.")
    genes = table.get("gene", table.index)
    groups = next((table[name] for name in ("group", "group1") if name in table), [_UNGROUPED] * len(table))
    return pd.DataFrame({"group": list(groups), "gene": list(genes)}).astype(str)


def _is_detected(table: pd.DataFrame) -> np.ndarray:
    # Genes seen in neither population would form one large, arbitrarily ordered tie.
    shares = table.filter(regex=r"^non_zeros_proportion[12]$").to_numpy()
    return shares.any(axis=1) if shares.shape[1] else np.ones(len(table), dtype=bool)


def stack_groups(tables: Mapping[str, pd.DataFrame], columns: Sequence[str]) -> pd.DataFrame:
    """Stack each group's table under a first column `group`. Without any rows, the columns are still there."""
    filled = [table.assign(group=str(group)) for group, table in tables.items() if len(table)]
    return (pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()).reindex(columns=["group", *columns])
