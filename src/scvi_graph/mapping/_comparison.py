"""Compare cells with a reference, gene by gene.

The embedding cannot tell a new type: an encoder puts every cell somewhere among those it knows. One shallow cell says
little, so the cells are first grouped by their own genes, and each is judged both with its group and alone.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from scvi_graph.clustering import pseudocount, root_communities
from scvi_graph.mapping._lone_cells import Expectation
from scvi_graph.mapping._matching import FAINT_MARKERS, Matches, in_logs, marker_agreement, match_batch
from scvi_graph.mapping._reference import Reference
from scvi_graph.preprocessing import Cells, GeneVariances, Moments, Preprocessor, Sample, log_normalise, sparse_product
from scvi_graph.utils.arrays import FEWEST_CELLS_AVERAGED, cross_table, group_rows, sample_of, unit_rows
from scvi_graph.utils.sparse_rows import sparse_block

_MOST_CELLS, _MOST_ENTRIES = 12_000, 25_000_000
_RESOLUTION = 3.0
_SAME_GROUPS = 0.5  # cosine of two batches' cells by group
_N_SORTING_GENES = 1000
_N_USUAL_CELLS = 1000
# The surprises at which novelty is 1. Groups of known types seldom reach 18, and foreign ones exceed 100.
_NOVEL_GROUP, _NOVEL_CELL = 22.0, 40.0
_BEYOND_USUAL = 6.0  # times the surprise of a batch's usual cell, which is high in protocols without UMIs
_STEEPNESS = 3  # One cell is noisy, so short of its bar it should not outrank a group.


@dataclass(frozen=True)
class Comparison:
    """Groups of a sample of some cells, each beside its best profile. Batches that mix count as one."""

    #: The genes that both sides have, and every cell's total.
    genes: np.ndarray
    totals: np.ndarray
    depth: float
    #: The sample's rows and their groups. It is empty if the cells are too few to group.
    rows: np.ndarray
    labels: np.ndarray
    #: Over `genes`.
    groups: Moments
    profiles: Moments
    #: Each group's batch, and the matches of each batch's groups.
    batches: np.ndarray
    matches: list[Matches]

    @classmethod
    def of(cls, cells: Cells, reference: Reference, preprocessor: Preprocessor) -> Self:
        """Group a sample of the cells, and match the groups."""
        rng, totals, depth = np.random.default_rng(0), preprocessor.totals(cells), preprocessor.scaler.depth
        genes = np.flatnonzero(reference.is_known & (cells.columns >= 0))
        profiles, usable = reference.profiles(genes), cells.usable[totals[cells.usable] > 0]
        if len(usable) < FEWEST_CELLS_AVERAGED:
            return cls(genes, totals, depth, usable[:0], usable[:0], profiles.take(slice(0)), profiles, usable[:0], [])
        rows = sample_of(usable, min(_MOST_CELLS, _MOST_ENTRIES * len(usable) // max(cells.n_usable_entries, 1)), rng)
        logged = log_normalise(cells.take(rows, genes), totals[rows], depth)
        weights, no_batches = (preprocessor.depth_weights, preprocessor.gene_shares), np.zeros_like(rows)
        sample = Sample(rows, genes, logged, depth, *weights, totals[rows], no_batches, cells.continuous[rows], None)
        labels = root_communities(sample, _RESOLUTION, rng)
        groups, batches = Moments.of(logged, labels), _mixing_batches(cells.covariates[rows], labels)
        matches = [match_batch(groups.take(own), profiles, pseudocount(depth)) for _, own in group_rows(batches)]
        return cls(genes, totals, depth, rows, labels, groups, profiles, batches, matches)

    def by_group(self, name: str) -> np.ndarray:
        """Give a field of the matches in the order of the groups."""
        found = np.concatenate([getattr(matches, name) for matches in self.matches])
        return found[np.argsort(np.argsort(self.batches, kind="stable"))]

    def matched_cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the rows of the sampled cells that are of a known kind, and their profiles."""
        if not self.matches:
            return self.rows, self.labels
        is_matched = self.by_group("is_matched")[self.labels]
        return self.rows[is_matched], self.by_group("profiles")[self.labels[is_matched]]

    def judge(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Give every cell's novelty, which exceeds 1 if the reference has nothing like it, and its group."""
        scales, genes, expectation = self.depth / np.maximum(self.totals, 1e-6), self.genes, self._expectation()
        if not self.matches:
            return self._judge_few(cells, expectation, scales), np.zeros(len(cells), dtype=np.int64)
        profiles, novelties = self.by_group("profiles"), self.by_group("surprises") / _NOVEL_GROUP
        bars, (sorting_genes, sorter), batches = self._bars(cells, expectation), self._sorter(), self.batches
        known = np.full(len(cells), -1)
        known[self.rows] = self.labels
        totals, depth = self.totals, self.depth

        def together(rows: slice, chunk: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
            counts = cells.select(chunk, genes)
            sorted_by = log_normalise(sparse_block(counts, None, sorting_genes), totals[rows], depth)
            scores = sparse_product(sorted_by, sorter)
            groups = np.where(known[rows] >= 0, known[rows], scores.argmax(axis=1))
            own_bars = bars[batches[groups]]
            # A cell whose group is novel needs no search for a better profile.
            searched = np.where(novelties[groups] > 1, np.inf, own_bars / 2)
            alone = expectation.surprises(counts, scales[rows], profiles[groups], batches[groups], searched)
            return np.maximum(novelties[groups], (alone / own_bars) ** _STEEPNESS).astype(np.float32), groups

        novelty, groups = cells.counts.collect(together, "Comparing cells")
        return novelty, groups

    def _judge_few(self, cells: Cells, expectation: Expectation, scales: np.ndarray) -> np.ndarray:
        """Judge cells that are too few to learn their batch from. One with a profile's markers is given the benefit."""
        novelty, rows = np.zeros(len(cells), dtype=np.float32), cells.usable
        counts, first = cells.take(rows, self.genes), np.zeros_like(rows)
        surprises = expectation.surprises(counts, scales[rows], first, first, np.zeros(len(rows)))
        values = np.log(counts.toarray() * scales[rows, None] + expectation.pseudocount)
        agreements = marker_agreement(values, expectation.values).max(axis=1)
        novelty[rows] = np.minimum(surprises / _NOVEL_CELL, FAINT_MARKERS / np.maximum(agreements, 1e-3))
        return novelty

    def _expectation(self) -> Expectation:
        effects = [(matches.shift, matches.doubt) for matches in self.matches] or np.zeros((1, 2, len(self.genes)))
        shifts, doubts = np.ascontiguousarray(np.swapaxes(effects, 0, 1), dtype=np.float32)
        floor = pseudocount(self.depth)
        return Expectation(in_logs(self.profiles, floor).values, shifts, doubts, floor)

    def _bars(self, cells: Cells, expectation: Expectation) -> np.ndarray:
        """Give, for each batch, the surprise beyond which one cell is novel."""
        some = sample_of(np.arange(len(self.rows)), _N_USUAL_CELLS, np.random.default_rng(0))
        rows, groups = self.rows[some], self.labels[some]
        parts = self.by_group("profiles")[groups], self.batches[groups], np.full(len(rows), np.inf)
        surprises = expectation.surprises(cells.take(rows, self.genes), self.depth / self.totals[rows], *parts)
        usual, is_matched = np.zeros(len(self.matches)), self.by_group("is_matched")[groups]
        for batch, own in group_rows(self.batches[groups[is_matched]]):
            usual[batch] = np.median(surprises[is_matched][own])
        return _NOVEL_CELL + _BEYOND_USUAL * usual

    def _sorter(self) -> tuple[np.ndarray, np.ndarray]:
        """Give some of `genes`, and a linear map from those whose argmax is the group that a cell is most like."""
        variances = GeneVariances.of(self.groups)
        genes = np.sort(variances.ranking()[:_N_SORTING_GENES])
        weights = variances.total[genes] ** -0.5
        return genes, (unit_rows(self.groups.means[:, genes] * weights) * weights).T.astype(np.float32)


def _mixing_batches(covariates: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Join the batches whose cells fall into the same groups, and give each group to the one with most of its cells."""
    table = cross_table(covariates[:, 0], labels).astype(np.float32)
    shares = unit_rows(np.sqrt(table))
    joined = connected_components(sparse.csr_array(shares @ shares.T > _SAME_GROUPS), directed=False)[1]
    return np.unique(cross_table(labels, joined[covariates[:, 0]]).argmax(axis=1), return_inverse=True)[1]
