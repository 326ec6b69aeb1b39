"""Cells and landmarks as the encoder reads them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import sparse

from scvi_graph.graph._cell_graph import CHUNK_CELLS, build_graph
from scvi_graph.graph._weights import scale_edges
from scvi_graph.preprocessing import Cells, Preprocessor, Projected, Scaled
from scvi_graph.settings import GraphSettings
from scvi_graph.utils.arrays import group_means, sample_of, unit_rows
from scvi_graph.utils.kmeans import small_groups
from scvi_graph.utils.parallel import slices

_MAX_LANDMARKS, _CELLS_PER_LANDMARK = 400, 15
_LANDMARK_SAMPLE = 20_000
_INPUT_LENGTH = 5.0  # of the components that the encoder reads, which brings the leading ones near 1


@dataclass(frozen=True)
class Landmarks:
    """Averages of ten or more similar training cells, in the graph's space and as the encoder's input."""

    points: np.ndarray
    features: np.ndarray


@dataclass(frozen=True)
class GeneFeatures:
    """Scaled genes of the cells, then of the landmarks. Only the rows that are asked for become dense."""

    cells: Scaled
    landmarks: np.ndarray

    def __getitem__(self, nodes: np.ndarray) -> np.ndarray:
        n_cells = self.cells.values.shape[0]
        found = self.cells.dense(np.minimum(nodes, n_cells - 1))
        found[nodes >= n_cells] = self.landmarks[nodes[nodes >= n_cells] - n_cells]
        return found


@dataclass(frozen=True)
class GraphData:
    """A graph and its nodes' features. The nodes are the cells in their given order, then the landmarks."""

    features: np.ndarray | GeneFeatures
    covariates: np.ndarray
    #: The paper's A, kept only if a decoder reconstructs it.
    adjacency: sparse.csr_array | None
    #: Nodes x nodes, as the layers use them.
    weights: sparse.csr_array
    edge_scaling: str
    nearest_landmarks: np.ndarray
    landmarks: Landmarks
    #: The cells in the space where neighbours are found, at any scale.
    points: np.ndarray
    totals: np.ndarray
    #: The cells that have no neighbours, and the cells that nothing may be fitted on, which include them.
    is_empty: np.ndarray
    is_excluded: np.ndarray

    @property
    def n_cells(self) -> int:
        """Number of nodes that are cells."""
        return len(self.is_empty)

    @classmethod
    def build(
        cls,
        cells: Cells,
        preprocessor: Preprocessor,
        projected: Projected,
        landmarks: Landmarks | None,
        settings: GraphSettings,
        keep_adjacency: bool,
        rng: np.random.Generator,
        device: torch.device,
    ) -> Self:
        """Link the cells to each other and to the landmarks, which are made from these cells if there are none."""
        space = preprocessor.settings
        points = np.ascontiguousarray(projected.components[:, : preprocessor.n_graph_components])
        if space.metric == "cosine" and points.shape != projected.components.shape:  # All of them have length one.
            points = unit_rows(points)
        scaled = preprocessor.scale(cells, projected.totals) if space.encoder_input == "genes" else None
        is_empty, is_excluded = projected.is_empty | cells.is_droplet, projected.is_empty | cells.is_excluded
        if landmarks is None:
            landmarks = _make_landmarks(points, scaled or projected.components, is_excluded, rng)
        adjacency, nearest = build_graph(points, is_empty, landmarks.points, settings, space.metric, device)
        features: np.ndarray | GeneFeatures
        if scaled is None:
            features = np.vstack([projected.components, landmarks.features])
            for rows in slices(len(points), CHUNK_CELLS):
                features[rows] = _inputs(features[rows])
            if space.metric == "cosine" and points.shape == projected.components.shape:
                points = features[: len(points)]  # They differ only in scale, so one copy serves.
        else:
            features = GeneFeatures(scaled, landmarks.features)
        return cls(
            features=features,
            covariates=np.pad(cells.covariates, [(0, len(landmarks.features)), (0, 0)]),
            adjacency=adjacency if keep_adjacency else None,
            weights=scale_edges(adjacency, settings.edge_scaling),
            edge_scaling=settings.edge_scaling,
            nearest_landmarks=nearest,
            landmarks=landmarks,
            points=points,
            totals=projected.totals,
            is_empty=is_empty,
            is_excluded=is_excluded,
        )


def _make_landmarks(
    points: np.ndarray, inputs: np.ndarray | Scaled, is_excluded: np.ndarray, rng: np.random.Generator
) -> Landmarks:
    rows = sample_of(np.flatnonzero(~is_excluded), _LANDMARK_SAMPLE, rng)
    groups = small_groups(points[rows], _MAX_LANDMARKS, _CELLS_PER_LANDMARK, rng)
    n_groups = groups.max() + 1
    if isinstance(inputs, Scaled):
        features = inputs.means(rows, groups)
    else:
        features = group_means(_inputs(inputs[rows]), groups, n_groups)
    return Landmarks(group_means(points[rows], groups, n_groups), features)


def _inputs(components: np.ndarray) -> np.ndarray:
    return unit_rows(components) * _INPUT_LENGTH
