"""Differences between populations, with cells as the units."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from scvi_graph.preprocessing import Counts
from scvi_graph.tl._expression import DEPTH, sum_by_group
from scvi_graph.tl._rank_sum import count_cells, rank_sum_scores

# The codes to test against all other codes, each with the names of its two sides.
type Tested = dict[int, tuple[str, str]]
type Tests = Iterator[tuple[int, pd.DataFrame]]

_PSEUDOCOUNT = 0.01  # One count per million.
_DEPTH_DIFFERS = 2  # The z-score from which a difference in depth is not taken for chance.


def compare_cells(
    counts: Counts, strata: np.ndarray, codes: np.ndarray, tested: Tested, n_detected: np.ndarray
) -> Tests:
    """Yield each tested code with every gene's `score`, `lfc_mean`, `p_value` and `fdr`."""
    n_groups = int(codes.max()) + 1
    sizes = count_cells(codes, n_groups, strata).T[..., None]  # Like all sums here: groups x strata x genes.
    places = np.where(codes < 0, -1, codes * sizes.shape[1] + strata)
    moments = sum_by_group(counts, places, sizes.size, ["normalized", "squared"])
    # A cell's unit is what one of its counts is worth per 10,000.
    units = DEPTH / np.where(counts.totals > 0, counts.totals, np.inf)[codes >= 0]
    moments += [np.bincount(places[codes >= 0], units**power, sizes.size) for power in (1, 2)]
    moments = [moment.reshape(*sizes.shape[:2], -1) for moment in moments]
    scores = rank_sum_scores(counts, codes, n_groups, n_detected, strata)

    for code, (name1, name2) in tested.items():
        n, sums, squares, unit_sums, unit_squares = (split_sides(values, code) for values in (sizes, *moments))
        if not n.prod(axis=0).any():
            raise ValueError(
                f"No batch holds cells of both {name1} and {name2}, so their difference cannot be told from a batch "
                "effect. Pass batch_key=None to compare them across batches."
            )
        score = scores[code]
        if abs(_compare_means(n, unit_sums, unit_squares)[1]) > _DEPTH_DIFFERS:
            # A gene unseen in a few shallow cells is not thereby known: Poisson noise is its least variance.
            noise = unit_sums * sums.sum(axis=0) / np.maximum(n.sum(axis=0), 1)
            bound = _compare_means(n, sums, np.maximum(squares, noise + sums**2 / np.maximum(n, 1)))[1]
            score = score.clip(np.minimum(bound, 0), np.maximum(bound, 0))
        mean1, mean2 = _compare_means(n, sums, squares)[0] + _PSEUDOCOUNT
        p_values, fdr = 2 * stats.norm.sf(np.abs(score)), np.ones(len(score))
        fdr[n_detected > 0] = stats.false_discovery_control(p_values[n_detected > 0])
        yield code, pd.DataFrame({"score": score, "lfc_mean": np.log2(mean1 / mean2), "p_value": p_values, "fdr": fdr})


def split_sides(sums: np.ndarray, code: int) -> np.ndarray:
    """Reduce the first axis, of groups, to one group and the sum of all others."""
    return np.array([sums[code], sums.sum(axis=0) - sums[code]])


def _compare_means(n: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means of both sides, and Welch's z-score for their difference."""
    # Both means weigh each stratum by n1 * n2 / n (Mantel-Haenszel), so the strata's own levels cancel.
    weights = n[::-1] / np.maximum(n.sum(axis=0), 1)
    weights /= (weights * n)[0].sum()
    means = (weights * sums).sum(axis=1)
    variance = (weights**2 * np.maximum(squares - sums**2 / np.maximum(n, 1), 0)).sum(axis=(0, 1))
    return means, (means[0] - means[1]) / (np.sqrt(variance) + 1e-12)
