"""How well profiles of expression explain some barcodes' counts. A profile is a row of summed counts."""

import numpy as np
from scipy import sparse, special

from scvi_graph.preprocessing import sparse_product
from scvi_graph.utils.arrays import entry_rows, indicator, with_values


def sum_by_label(counts: sparse.csr_array, labels: np.ndarray, n_labels: int) -> np.ndarray:
    """Give labels x genes. The label -1 is left out."""
    return (indicator(labels + 1, n_labels + 1) @ counts).toarray()[1:]


def log_likelihoods(counts: sparse.csr_array, profiles: np.ndarray, own: np.ndarray | None = None) -> np.ndarray:
    """Give barcodes x profiles, under the multinomial and up to a constant for each barcode.

    `own` gives the profile that a barcode was summed into, or -1. It is taken out again, or it would vouch for itself.
    """
    totals = profiles.sum(axis=1)
    found = sparse_product(counts, np.log(profiles / totals[:, None]).T.astype(np.float32)).astype(float)
    if own is not None:
        members = np.flatnonzero(own >= 0)
        counts, own = counts[members], own[members]
        rest = profiles[own[entry_rows(counts)], counts.indices] - counts.data
        depths = counts.sum(axis=1)
        found[members, own] = special.xlogy(-depths, totals[own] - depths) + _row_sums(
            counts, counts.data * np.log(rest)
        )
    return found


def log_overdispersed(counts: sparse.csr_array, shares: np.ndarray, concentrations: np.ndarray) -> np.ndarray:
    """Give barcodes x concentrations: the Dirichlet-multinomial's log likelihood, less the multinomial's."""
    depths = counts.sum(axis=1).astype(float)
    repeated = with_values(counts, counts.data * (counts.data > 1)).copy()  # A single molecule fits both alike.
    repeated.eliminate_zeros()
    values = repeated.data.astype(float)
    columns = []
    for total in concentrations:
        weights = total * shares
        by_gene = special.gammaln(weights[repeated.indices] + values) - special.gammaln(weights)[repeated.indices]
        by_gene -= values * np.log(weights)[repeated.indices]
        whole = special.gammaln(total + depths) - special.gammaln(total) - depths * np.log(total)
        columns.append(_row_sums(repeated, by_gene) - whole)
    return np.column_stack(columns)


def excess_spread(counts: sparse.csr_array, shares: np.ndarray) -> float:
    """Give the barcodes' mean chi-squared distance from some shares, beyond what sampling adds."""
    depths = counts.sum(axis=1).astype(float)
    pairs = depths * (depths - 1)
    excess = _row_sums(counts, counts.data * (counts.data - 1) / shares[counts.indices]) - pairs
    return excess.sum() / max(pairs.sum(), 1)


def _row_sums(counts: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    return with_values(counts, values).sum(axis=1)
