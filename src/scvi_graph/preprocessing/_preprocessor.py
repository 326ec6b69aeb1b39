"""The fitted path from counts to principal components."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy import sparse

from scvi_graph.preprocessing._cells import Cells
from scvi_graph.preprocessing._correction import Correction
from scvi_graph.preprocessing._focus import explained_variance, neighbor_averaging, whitening
from scvi_graph.preprocessing._genes import rank_genes
from scvi_graph.preprocessing._pca import fit_components, project
from scvi_graph.preprocessing._proteins import N_PROTEIN_PCS, ProteinProjection
from scvi_graph.preprocessing._scaling import Scaled, Scaler
from scvi_graph.settings import PreprocessingSettings
from scvi_graph.utils.arrays import sample_of, unit_rows
from scvi_graph.utils.parallel import map_slices, slices

_FITTING_SAMPLE, _LEAST_FITTING_SAMPLE = 50_000, 15_000
_FITTING_ENTRIES = 25_000_000  # non-zero counts, of which fitting holds about four copies
_RANKING_ENTRIES = 150_000_000  # cells x genes read to rank the genes, of which about a tenth are stored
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
        settings: PreprocessingSettings,
        genes: np.ndarray | None,
        rng: np.random.Generator,
        device: torch.device = _CPU,
    ) -> Self:
        """Fit on a sample of the cells, and choose the genes unless they are given."""
        totals = cells.counts.totals
        n_genes = len(cells.columns)
        rows = sample_of(np.flatnonzero(totals), _FITTING_SAMPLE, rng)
        ranked = sample_of(rows, max(_RANKING_ENTRIES // n_genes, 2000), rng)
        counts = cells.take(ranked, np.arange(n_genes))
        shares = (1 / totals[ranked]) @ counts
        if genes is None and n_genes <= settings.n_genes:
            genes = np.arange(n_genes)
        elif genes is None:
            order = rank_genes(counts, totals[ranked], cells.covariates[ranked, 0], settings.gene_selection)
            genes = np.sort(order[: settings.n_genes])
        shares /= shares.sum()
        n_affordable = _FITTING_ENTRIES / _expected_entries(shares[genes], float(np.median(totals[rows])))
        rows = sample_of(rows, max(int(n_affordable), _LEAST_FITTING_SAMPLE), rng)
        counts = cells.take(rows, genes)

        scaler = Scaler.fit(counts, totals[rows], settings.gene_scaling)
        groups = _scaling_groups(cells.covariates[rows], settings)
        if settings.batch_correction == "zscore":
            scaler = scaler.extended(counts, totals[rows], groups, cells.n_categories[0])
        scaled = scaler.transform(counts, totals[rows], groups, np.ones(len(genes), dtype=bool))
        components = _fit_focused(scaled, cells.covariates[rows], cells.n_categories, settings, rng, device)
        proteins = None
        if cells.proteins is not None:
            proteins = ProteinProjection.fit(cells.proteins[rows])
            # Both kinds of components then have the same root mean square length.
            leading = project(scaled, components, device)[:, : settings.n_graph_pcs]
            weight = np.float32(np.sqrt(np.square(leading).sum(axis=1).mean()))
            proteins = replace(proteins, components=proteins.components * weight)
        return cls(settings, shares, genes, scaler, components, proteins, ())

    @property
    def n_protein_pcs(self) -> int:
        """Number of leading components that come from proteins."""
        return 0 if self.proteins is None else N_PROTEIN_PCS

    @property
    def entries_per_cell(self) -> float:
        """About how many of the modelled genes a cell has counts of."""
        return _expected_entries(self.gene_shares[self.genes], self.scaler.depth)

    def adapt(self, cells: Cells, rng: np.random.Generator, device: torch.device = _CPU) -> tuple[Self, Projected]:
        """Learn the batches of `cells` that are not known yet, and give what `transform` gives from then on."""
        adapted = self
        if self.settings.batch_correction == "zscore" and cells.n_categories[0] > len(self.scaler.means):
            totals = self._totals(cells)
            rows = sample_of(np.flatnonzero(totals), _FITTING_SAMPLE, rng)
            counts, batches = cells.take(rows, self.genes), cells.covariates[rows, 0]
            adapted = replace(self, scaler=self.scaler.extended(counts, totals[rows], batches, cells.n_categories[0]))
        projected = adapted._project(cells, device)
        if self.settings.batch_correction != "clusters":
            return adapted, projected

        rows = sample_of(np.flatnonzero(~projected.is_empty), _FITTING_SAMPLE, rng)
        corrections = []
        for position, (codes, n_codes) in enumerate(zip(cells.covariates.T, cells.n_categories, strict=True)):
            points = unit_rows(projected.components[rows])
            if self.corrections:
                corrections.append(self.corrections[position].extended(points, codes[rows], n_codes))
            else:
                # A reference of one batch still needs its clusters, for new batches to be moved onto.
                corrections.append(Correction.fit(points, codes[rows], n_codes, rng))
            _correct(projected, corrections[-1], codes)
        return replace(adapted, corrections=tuple(corrections)), projected

    def transform(self, cells: Cells, device: torch.device = _CPU) -> Projected:
        """Give each cell's corrected components, which do not depend on the other cells."""
        projected = self._project(cells, device)
        for correction, codes in zip(self.corrections, cells.covariates.T, strict=False):
            _correct(projected, correction, codes)
        return projected

    def scale(self, cells: Cells, totals: np.ndarray) -> Scaled:
        """Give all cells' scaled genes, for an encoder that reads them."""
        return self._scaled(cells, cells.take(None, self.genes), totals, cells.covariates)

    def _scaled(self, cells: Cells, counts: sparse.csr_array, totals: np.ndarray, covariates: np.ndarray) -> Scaled:
        groups = _scaling_groups(covariates, self.settings)
        return self.scaler.transform(counts, totals, groups, cells.columns[self.genes] >= 0)

    def _totals(self, cells: Cells) -> np.ndarray:
        present = cells.columns >= 0
        totals = cells.counts.totals
        if present.sum() < cells.counts.shape[1]:
            known = np.isin(np.arange(cells.counts.shape[1]), cells.columns).astype(np.float32)
            totals = np.concatenate(list(cells.counts.map(lambda _, chunk: chunk @ known, "Measuring depth")))
        return totals if present.all() else totals / np.float32(self.gene_shares[present].sum())

    def _project(self, cells: Cells, device: torch.device) -> Projected:
        totals = self._totals(cells)
        components = np.empty((len(cells), self.n_protein_pcs + self.settings.n_pcs), dtype=np.float32)
        is_empty = np.empty(len(cells), dtype=bool)

        def fill(rows: slice, chunk: sparse.csr_array) -> None:
            counts = cells.select(chunk, self.genes)
            found = project(self._scaled(cells, counts, totals[rows], cells.covariates[rows]), self.components, device)
            if self.proteins is not None and cells.proteins is not None:
                found = np.hstack([self.proteins.transform(cells.proteins[rows]), found])
            is_empty[rows] = counts @ np.ones(counts.shape[1], dtype=np.float32) == 0
            components[rows] = (unit_rows(found) if self.settings.metric == "cosine" else found) * ~is_empty[rows, None]

        list(cells.counts.map(fill, "Projecting cells"))
        return Projected(components, totals, is_empty)


def _fit_focused(
    scaled: Scaled,
    covariates: np.ndarray,
    n_categories: tuple[int, ...],
    settings: PreprocessingSettings,
    rng: np.random.Generator,
    device: torch.device,
) -> np.ndarray:
    """Give genes x components, with gene weights and whitening learned from a first PCA and folded in."""
    if not (settings.gene_weighting or settings.whitening):
        return fit_components(scaled, settings.n_pcs, rng, device)
    points = unit_rows(project(scaled, fit_components(scaled, settings.n_graph_pcs, rng, device), device))
    for codes, n_codes in zip(covariates.T, n_categories, strict=True):
        if n_codes > 2 and settings.batch_correction == "clusters":
            # Neighbours from a cell's own batch alone would put the weight on the batch effect.
            points = Correction.fit(points, codes, n_codes, rng).transform(points, codes)
    averaging = neighbor_averaging(points)
    weights = explained_variance(scaled.values, averaging) ** np.float32(settings.gene_weighting)
    components = weights[:, None] * fit_components(scaled.weighted(weights), settings.n_pcs, rng, device)
    found = unit_rows(project(scaled, components, device))
    return components @ whitening(found, averaging, settings.whitening)


def _expected_entries(shares: np.ndarray, depth: float) -> float:
    return max(float(-np.expm1(-depth * shares).sum()), 1)


def _scaling_groups(covariates: np.ndarray, settings: PreprocessingSettings) -> np.ndarray:
    return covariates[:, 0] * (settings.batch_correction == "zscore")


def _correct(projected: Projected, correction: Correction, codes: np.ndarray) -> None:
    """Correct directions in place, and keep lengths."""

    def correct(rows: slice) -> None:
        points = projected.components[rows]
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        points[:] = correction.transform(unit_rows(points), codes[rows]) * lengths

    if correction.offsets.any() or correction.shifts.any():
        list(map_slices(correct, slices(len(codes), _CORRECTION_CHUNK), "Correcting batches"))
