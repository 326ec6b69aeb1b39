"""The fitted path from counts to principal components."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy import sparse

from scvi_graph.preprocessing._cells import Cells
from scvi_graph.preprocessing._components import balanced_rows, fit_components
from scvi_graph.preprocessing._correction import Correction
from scvi_graph.preprocessing._effects import fit_slopes
from scvi_graph.preprocessing._genes import rank_genes
from scvi_graph.preprocessing._moments import GeneVariances, Moments
from scvi_graph.preprocessing._pca import project
from scvi_graph.preprocessing._proteins import N_PROTEIN_PCS, ProteinProjection
from scvi_graph.preprocessing._sample import Sample
from scvi_graph.preprocessing._scaling import Scaled, Scaler, log_normalise
from scvi_graph.settings import PreprocessingSettings
from scvi_graph.utils.arrays import consecutive, unit_rows
from scvi_graph.utils.lazy import is_lazy
from scvi_graph.utils.parallel import map_pieces, slices

FEWEST_PCS, _MOST_PCS, _PCS_PER_GROUP = 30, 128, 0.75
_MOST_FAINT_GROUPS = 80  # Groups without a clear gap lie along each other's directions.
_RANGE_BOUNDS = 0.2, 0.4, 0.6, 0.8
_CORRECTION_CHUNK = 20_000
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Projected:
    """Cells after preprocessing."""

    #: Protein components, if any, then those of the genes.
    components: np.ndarray
    #: Sum over all genes of the reference, made up for missing ones.
    totals: np.ndarray
    #: Whether a cell has no counts in the model's genes.
    is_empty: np.ndarray


@dataclass(frozen=True)
class Preprocessor:
    """Genes, scaling, principal components and batch correction. It holds averages, and nothing of any one cell."""

    settings: PreprocessingSettings
    #: Every gene's share of the counts, by which the depth of cells with missing genes is made up.
    gene_shares: np.ndarray
    #: How much each gene counts toward a cell's depth.
    depth_weights: np.ndarray
    #: Positions of the genes that are modelled.
    genes: np.ndarray
    scaler: Scaler
    components: np.ndarray
    proteins: ProteinProjection | None
    #: One for each covariate, applied in turn.
    corrections: tuple[Correction, ...]

    @classmethod
    def fit(
        cls,
        cells: Cells,
        sample: Sample,
        groups: np.ndarray,
        is_clear: np.ndarray,
        settings: PreprocessingSettings,
        keep_all_genes: bool,
        rng: np.random.Generator,
        device: torch.device = _CPU,
    ) -> tuple[Self, Projected]:
        """Fit on a sample whose `groups` are known, and give also what `transform` gives for all cells."""
        follows_tree = settings.gene_selection == "tree"
        variances = GeneVariances.of(Moments.of(sample.logged, groups))
        chosen = np.arange(len(sample.genes))
        if len(chosen) > settings.n_genes and not keep_all_genes:
            if follows_tree:
                order = variances.ranking()
            else:
                counts, batches = cells.take(sample.rows, sample.genes), cells.covariates[sample.rows, 0]
                order = rank_genes(counts, sample.totals, batches, settings.gene_selection)
            chosen = np.sort(order[: settings.n_genes])
        genes = sample.genes[chosen]

        counts, depth = (
            cells.take(sample.rows, genes),
            sample.depth if follows_tree else float(np.median(sample.totals)),
        )
        scaler = Scaler.fit(counts, sample.totals, sample.continuous, depth, settings.gene_scaling)
        if follows_tree:  # By its deviation over all cells, the marker of a rare type would be clipped away.
            scaler = replace(scaler, deviations=np.sqrt(variances.total[None, chosen]))
        codes = _scaling_groups(cells.covariates[sample.rows], settings)
        if settings.batch_correction == "zscore":
            scaler = scaler.by_group(counts, sample.totals, codes, cells.n_categories[0])

        rows, weights = balanced_rows(groups, 0.5 * follows_tree, rng)
        parts = counts[rows], sample.totals[rows], codes[rows], sample.continuous[rows]
        scaled = scaler.transform(*parts, np.ones(len(genes), dtype=bool))
        values = scaled.dense(np.arange(len(rows)))
        if sample.continuous.shape[1]:
            scaler = replace(scaler, slopes=fit_slopes(values, scaled.continuous, groups[rows]))
            values -= scaled.continuous @ scaler.slopes
        n_groups = max(int(is_clear.sum()), min(len(is_clear), _MOST_FAINT_GROUPS))
        n_pcs = settings.n_pcs or int(np.clip(_PCS_PER_GROUP * n_groups, FEWEST_PCS, _MOST_PCS))
        explained = (variances.between / variances.total)[chosen]
        # A slope leaves what is curved, or differs between types. Cut into ranges, a covariate shows that as well.
        ranges = [np.digitize(column, np.quantile(column, _RANGE_BOUNDS)) for column in sample.continuous[rows].T]
        nuisances = [sample.batches[rows], *map(consecutive, ranges)]
        components = fit_components(
            values, weights, nuisances, groups[rows], is_clear & follows_tree, explained, settings, n_pcs, rng
        )

        proteins = None
        if sample.proteins is not None:
            proteins = ProteinProjection.fit(sample.proteins)
            # Both kinds of components then have the same root mean square length.
            leading = project(scaled, components[:, : settings.n_graph_pcs])
            weight = np.float32(np.sqrt(np.square(leading).sum(axis=1).mean()))
            proteins = replace(proteins, components=proteins.components * weight)

        fitted = cls(settings, sample.gene_shares, sample.depth_weights, genes, scaler, components, proteins, ())
        projected, corrections = fitted._project(cells, device), []
        # A reference of one batch still needs its groups, for new batches to be moved onto.
        for codes, n_codes in zip(cells.covariates.T, cells.n_categories, strict=True):
            if settings.batch_correction == "clusters":
                corrections.append(Correction.fit(projected.components, codes, n_codes, sample.rows, groups, rng))
                _correct(projected, corrections[-1], codes)
        return replace(fitted, corrections=tuple(corrections)), projected

    @property
    def n_graph_components(self) -> int:
        """Number of leading components in which neighbours are found."""
        return self.n_protein_pcs + (self.settings.n_graph_pcs or self.components.shape[1])

    @property
    def n_protein_pcs(self) -> int:
        """Number of leading components that come from proteins."""
        return 0 if self.proteins is None else N_PROTEIN_PCS

    @property
    def entries_per_cell(self) -> float:
        """About how many of the modelled genes a cell has counts of."""
        return _expected_entries(self.gene_shares[self.genes], self.scaler.depth)

    def adapt(self, cells: Cells, profiles: np.ndarray, centres: np.ndarray) -> Self:
        """Learn new batches from cells of known kinds, given each kind's modelled genes and corrected components."""
        if self.settings.batch_correction == "zscore":
            logged = log_normalise(cells.take(None, self.genes), self.totals(cells), self.scaler.depth)
            changes = logged.toarray() - profiles
            return replace(self, scaler=self.scaler.shifted(changes, cells.covariates[:, 0], cells.n_categories[0]))
        projected, corrections = self._project(cells, _CPU), []
        for known, codes, n_codes in zip(self.corrections, cells.covariates.T, cells.n_categories, strict=False):
            corrections.append(known.extended(unit_rows(projected.components), centres, codes, n_codes))
            _correct(projected, corrections[-1], codes)
        return replace(self, corrections=tuple(corrections))

    def transform(self, cells: Cells, device: torch.device = _CPU) -> Projected:
        """Give each cell's corrected components, which do not depend on the other cells."""
        projected = self._project(cells, device)
        for correction, codes in zip(self.corrections, cells.covariates.T, strict=False):
            _correct(projected, correction, codes)
        return projected

    def scale(self, cells: Cells, totals: np.ndarray) -> Scaled:
        """Give all cells' scaled genes, for an encoder that reads them."""
        return self._scaled(cells, cells.take(None, self.genes), totals, slice(None))

    def _scaled(self, cells: Cells, counts: sparse.csr_array, totals: np.ndarray, rows: slice) -> Scaled:
        groups = _scaling_groups(cells.covariates[rows], self.settings)
        return self.scaler.transform(counts, totals, groups, cells.continuous[rows], cells.columns[self.genes] >= 0)

    def totals(self, cells: Cells) -> np.ndarray:
        """Give each cell's depth over all genes of the reference, made up for missing ones."""
        present, totals = cells.columns >= 0, cells.counts.totals
        weights = np.zeros(cells.counts.shape[1], dtype=np.float32)
        weights[cells.columns[present]] = self.depth_weights[present]
        if (weights != 1).any():
            totals = np.concatenate(list(cells.counts.map(lambda _, chunk: chunk @ weights, "Measuring depth")))
        return totals if present.all() else totals / np.float32(self.gene_shares[present].sum())

    def _project(self, cells: Cells, device: torch.device) -> Projected:
        totals = self.totals(cells)
        device = _CPU if is_lazy(cells.counts.matrix) else device  # A cluster's workers may have no GPU.

        def components_of(rows: slice, chunk: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
            counts = cells.select(chunk, self.genes)
            found = project(self._scaled(cells, counts, totals[rows], rows), self.components, device)
            if self.proteins is not None and cells.proteins is not None:
                found = np.hstack([self.proteins.transform(cells.proteins[rows]), found])
            is_empty = counts @ np.ones(counts.shape[1], dtype=np.float32) == 0
            found = unit_rows(found) if self.settings.metric == "cosine" else found
            return (found * ~is_empty[:, None]).astype(np.float32, copy=False), is_empty

        components, is_empty = cells.counts.collect(components_of, "Projecting cells")
        return Projected(components, totals, is_empty)


def _expected_entries(shares: np.ndarray, depth: float) -> float:
    return max(float(-np.expm1(-depth * shares).sum()), 1)


def _scaling_groups(covariates: np.ndarray, settings: PreprocessingSettings) -> np.ndarray:
    return covariates[:, 0] * (settings.batch_correction == "zscore")


def _correct(projected: Projected, correction: Correction, codes: np.ndarray) -> None:
    """Correct directions in place, and keep lengths."""

    def correct(rows: slice) -> None:
        points = projected.components[rows]
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        np.copyto(
            points, correction.transform(unit_rows(points), codes[rows]) * lengths, where=moves[codes[rows], None]
        )

    # The others keep their last digits, also once a query's batches have joined them.
    moves = correction.offsets.any(axis=(1, 2)) | correction.shifts.any(axis=1)
    if moves.any():
        list(map_pieces(correct, slices(len(codes), _CORRECTION_CHUNK), "Correcting batches"))
