import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from scvi_graph.preprocessing import Counts
from scvi_graph.tl import _rank_sum

LIMITS = ["_PASS_ENTRIES", "_BLOCK_ENTRIES", "_MAX_TABLE_SIZE", "_MAX_PASSES"]


def plain_van_elteren(values, inside, strata):
    excess = variance = 0
    for stratum in np.unique(strata):
        ranks, chosen = stats.rankdata(values[strata == stratum]), inside[strata == stratum]
        if (n := len(ranks)) > 1:
            excess += (ranks[chosen] - ranks.mean()).sum() / (n + 1)
            variance += chosen.sum() * (~chosen).sum() / (n - 1) * ranks.var() / (n + 1) ** 2
    return excess / np.sqrt(variance) if variance else 0


@given(st.integers(0, 10_000), st.integers(2, 40), st.integers(1, 5), st.integers(1, 4), st.sampled_from(LIMITS))
def test_scores_match_a_plain_stratified_test(seed, n_cells, n_groups, n_strata, limit):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.choice([0, 0.2, 1, 8], size=6), (n_cells, 6))
    groups, strata = rng.integers(-1, n_groups, n_cells), rng.integers(n_strata, size=n_cells)
    with_stored_zeros = sparse.csr_array(counts + 1)
    with_stored_zeros.data -= 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_rank_sum, limit, 20)
        scores = _rank_sum.rank_sum_scores(Counts(with_stored_zeros), groups, n_groups, (counts > 0).sum(0), strata)
    shares, used = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), groups >= 0
    expected = [
        [plain_van_elteren(gene[used], groups[used] == group, strata[used]) for gene in shares.T]
        for group in range(n_groups)
    ]
    np.testing.assert_allclose(scores, expected, atol=1e-9)
