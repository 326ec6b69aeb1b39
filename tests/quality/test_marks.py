import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import roc_auc_score

from scvi_graph import datasets
from scvi_graph.preprocessing import Cells, Counts
from scvi_graph.quality import mark_cells

ADATA = datasets.simulate(600, 300, 4, marker_fraction=0.2, depth=1500)
COUNTS, TYPES = ADATA.X.toarray(), ADATA.obs["cell_type"].cat.codes.to_numpy()
IS_MITOCHONDRIAL = np.arange(300) < 5


def mark(*parts, samples=0, **options):
    counts = np.vstack(parts)
    covariates = np.broadcast_to(samples, len(counts))[:, None]
    return mark_cells(Cells(Counts(counts), np.arange(counts.shape[1]), covariates, (1,), counts[:, :0], **options))


def droplets(counts, n_droplets, depth):
    rng, ambient = np.random.default_rng(0), counts.sum(axis=0, dtype=float)
    return rng.multinomial(rng.lognormal(np.log(depth), 0.6, n_droplets).astype(int), ambient / ambient.sum())


def thinned(counts, share):
    return np.random.default_rng(0).binomial(counts.astype(int), share)


def with_mitochondrial_share(counts, share):
    counts = counts * ~IS_MITOCHONDRIAL
    return counts + np.random.default_rng(0).poisson(
        np.outer(counts.sum(axis=1) * share / (1 - share) / 5, IS_MITOCHONDRIAL)
    )


def test_clean_cells_are_left_alone():
    assert mark(COUNTS).is_marked.mean() <= 0.01


@pytest.mark.parametrize("depth", [25, 400])
def test_droplets_are_found_also_where_no_threshold_on_counts_could(depth):
    added = droplets(COUNTS, 3000, depth)
    is_empty = mark(COUNTS, added).is_empty
    assert is_empty[600:].mean() >= 0.98
    assert is_empty[:600].mean() <= 0.01
    assert depth == 25 or np.quantile(added.sum(axis=1), 0.98) > np.quantile(COUNTS.sum(axis=1), 0.01)


def test_droplets_are_found_at_depths_where_most_barcodes_are_cells():
    added = droplets(COUNTS, 3000, 200)
    assert mark(COUNTS, added).is_empty[600:][added.sum(axis=1) > 700].mean() >= 0.8


def test_shallow_cells_that_are_half_ambient_rna_are_kept():
    own, ambient = thinned(COUNTS[:30], 0.15), COUNTS.sum(axis=0, dtype=float)
    shallow = own + np.random.default_rng(0).multinomial(own.sum(axis=1), ambient / ambient.sum())
    assert mark(shallow, COUNTS[30:], droplets(COUNTS, 3000, 300)).is_empty[:30].mean() <= 0.1


def test_droplets_are_found_around_one_kind_of_cell():
    cells = COUNTS[TYPES == 0]
    is_empty = mark(cells, droplets(cells, 3000, 25)).is_empty
    assert is_empty[len(cells) :].mean() >= 0.98
    assert not is_empty[: len(cells)].any()


def test_each_sample_has_its_own_ambient_rna():
    first, second = COUNTS[TYPES < 2], COUNTS[TYPES >= 2]
    parts = first, second, droplets(first, 1500, 25), droplets(second, 1500, 200)
    is_empty = mark(*parts, samples=np.repeat([1, 2, 1, 2], list(map(len, parts)))).is_empty
    assert is_empty[600:].mean() >= 0.98
    assert is_empty[:600].mean() <= 0.01


@pytest.mark.parametrize("shallow", [[0], [0, 1], [0, 1, 2, 3]])
def test_shallow_kinds_of_cells_are_neither_empty_nor_damaged(shallow):
    assert mark(thinned(COUNTS, np.where(np.isin(TYPES, shallow), 0.08, 1)[:, None])).is_marked.mean() <= 0.01


def test_a_shallow_sample_is_judged_by_itself():
    assert mark(COUNTS[:560], thinned(COUNTS[560:], 0.1), samples=np.arange(600) // 560).is_marked.mean() <= 0.01


def test_cells_that_lost_their_rna_are_of_low_quality():
    is_low_quality = mark(thinned(COUNTS[:20], 0.05), COUNTS[20:]).is_low_quality
    assert is_low_quality[:20].mean() >= 0.8
    assert not is_low_quality[20:].any()


def test_mitochondrial_counts_are_judged_within_each_kind():
    is_damaged = (np.arange(600) < 20) & (TYPES != 0)
    counts = with_mitochondrial_share(COUNTS, np.where(is_damaged | (TYPES == 0), 0.4, 0.03))
    assert np.array_equal(mark(counts, is_mitochondrial=IS_MITOCHONDRIAL).is_low_quality, is_damaged)


def test_no_cell_is_marked_for_want_of_companions():
    few = thinned(COUNTS[TYPES == 1][:3], 0.1)
    assert not mark(few, COUNTS[TYPES == 0]).is_marked.any()
    assert not mark(few[:1]).is_marked.any()


def test_pairs_of_two_kinds_are_doublets():
    marks = mark(COUNTS[:50] + COUNTS[50:100], COUNTS[100:])
    assert marks.is_doublet[:50][TYPES[:50] != TYPES[50:100]].mean() >= 0.8
    assert marks.is_doublet[50:].mean() <= 0.01
    assert roc_auc_score(np.arange(550) < 50, marks.doublet_score) > 0.95


def test_cells_on_a_path_between_two_kinds_are_no_doublets():
    rng = np.random.default_rng(0)
    ends = np.array([COUNTS[kind == TYPES].mean(axis=0) for kind in (0, 1)])
    places = np.append(rng.uniform(0, 1, 100), np.arange(500) % 2)[:, None]
    counts = rng.poisson(((1 - places) * ends[0] + places * ends[1]) * rng.lognormal(0, 0.3, (600, 1)))
    assert mark(counts).is_doublet[:100].mean() <= 0.05


@given(arrays(np.int32, st.tuples(st.sampled_from([1, 35, 70, 110]), st.integers(1, 5)), elements=st.integers(0, 300)))
@pytest.mark.filterwarnings("error")
def test_any_counts_get_at_most_one_mark(counts):
    marks = mark(counts)
    assert (np.sum(list(marks.flags.values()), axis=0) <= 1).all()
    assert marks.is_empty[~counts.any(axis=1)].all()
    assert ((marks.doublet_score >= 0) & (marks.doublet_score <= 1)).all()
