"""Minibatches with sampled neighbourhoods, assembled on the training device."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from scvi_graph.graph import GraphData
from scvi_graph.module import Minibatch
from scvi_graph.nn import Edges, Entries
from scvi_graph.settings import TrainingSettings
from scvi_graph.train._training_set import Modality, TrainingSet


class CountReader:
    """Rows of a sparse matrix on a device. The host knows how many entries to expect, and so never waits."""

    def __init__(self, modality: Modality, device: torch.device):
        counts = modality.counts
        self._n_columns, self._lengths = counts.shape[1], np.diff(counts.indptr)
        parts = counts.indptr.astype(np.int64), counts.indices, counts.data, modality.size_factors, modality.weights
        self._starts, self._columns, self._values, self._size_factors, self._weights = (
            _on(device, part) for part in parts
        )

    def read(self, positions: np.ndarray, rows: Tensor) -> Entries:
        """Give the rows, which are passed both on the host and on the device."""
        n_entries = int(self._lengths[positions].sum())
        starts = self._starts[rows]
        lengths = self._starts[rows + 1] - starts
        owners = torch.repeat_interleave(lengths, output_size=n_entries)
        entries = (starts - lengths.cumsum(0) + lengths).index_select(0, owners)
        entries += torch.arange(n_entries, device=rows.device)
        values = self._values.index_select(0, entries) * self._weights[rows].index_select(0, owners)
        return Entries(
            owners * self._n_columns + self._columns.index_select(0, entries), values, self._size_factors[rows]
        )


class GraphSampler:
    """Gives each cell a tree of `fan_out` neighbours a layer, or the whole graph where that is small enough.

    A cell and its partner get separate trees, so that the encoder cannot match them by shared neighbours.
    """

    def __init__(
        self,
        graph: GraphData,
        training_set: TrainingSet,
        settings: TrainingSettings,
        n_layers: int,
        device: torch.device,
    ):
        self._graph, self._training_set, self._settings, self._device = graph, training_set, settings, device
        self._n_layers = n_layers
        self._generator = torch.Generator(device)
        edges = graph.weights
        parts = (
            edges.indptr,
            np.diff(edges.indptr),
            edges.indices,
            edges.data,
            edges.sum(axis=1),
            graph.nearest_landmarks,
        )
        self._starts, self._degrees, self._senders, self._weights, self._sums, self._landmarks = (
            _on(device, part) for part in parts
        )
        self._cells, self._covariates = _on(device, training_set.cells.astype(np.int32)), _on(device, graph.covariates)
        self._genes = CountReader(training_set.genes, device)
        self._proteins = None if training_set.proteins is None else CountReader(training_set.proteins, device)
        self._features = _on(device, graph.features) if isinstance(graph.features, np.ndarray) else None
        self._whole_graph = None
        if graph.n_cells <= settings.whole_graph_limit:
            self._whole_graph = Edges.of_rows(edges, slice(0, edges.shape[0]), device)
            self._whole_graph.index.fill_cache_()
            self._features = _on(device, graph.features[np.arange(edges.shape[0])])
        self._trees: dict[tuple[int, int], EdgeIndex] = {}
        self._full_batch: tuple[np.ndarray, Minibatch] | None = None

    def seed(self, seed: int) -> None:
        """Restart the random draws."""
        self._generator.manual_seed(seed)

    def minibatch(self, positions: np.ndarray, is_noisy: bool = True) -> Minibatch:
        """Assemble the minibatch of some positions in the training set."""
        minibatch = self._of_cells(positions)
        cells = self._cells[minibatch["positions"]]
        partners, partner_weights = self._draw(cells, 1, edge_dropout=0)
        if self._whole_graph is None:
            sources, edges = self._grow_trees(torch.cat([cells, partners]))
            outputs = torch.arange(2 * len(cells), device=self._device)
            minibatch["cells"], minibatch["partners"] = outputs.chunk(2)
            minibatch["edges"] = [*edges, self._edges(len(cells), 1, partner_weights)]
            minibatch["node_covariates"] = self._covariates.index_select(0, sources)
            features = self._features_of(sources)
        else:
            minibatch["cells"], minibatch["partners"] = cells, partners
            minibatch["edges"] = [self._whole_graph] * (self._n_layers + 1)
            minibatch["node_covariates"] = self._covariates
            features = self._features_of(None)
        if is_noisy and self._settings.input_noise:
            noise = torch.empty_like(features).normal_(0, self._settings.input_noise, generator=self._generator)
            features = noise.add_(features)
        minibatch["features"] = features
        return minibatch

    def _of_cells(self, positions: np.ndarray) -> Minibatch:
        """Give the parts that involve no chance. A full batch has the same ones at every step."""
        if self._full_batch is None or not np.array_equal(positions, self._full_batch[0]):
            rows = torch.from_numpy(positions).to(self._device, non_blocking=True)
            parts: dict = {"positions": rows, "counts": self._genes.read(positions, rows)}
            parts["covariates"] = self._covariates[self._cells[rows]]
            if self._proteins is not None:
                parts["proteins"] = self._proteins.read(positions, rows)
            if self._graph.adjacency is not None:
                cells = self._training_set.cells[positions]
                parts["adjacency"] = _on(self._device, self._graph.adjacency[cells][:, cells].toarray())
            self._full_batch = positions, Minibatch(**parts)  # type: ignore[typeddict-item]
        return self._full_batch[1].copy()

    def _features_of(self, sources: Tensor | None) -> Tensor:
        if self._features is None:
            return _on(self._device, self._graph.features[np.asarray(sources.cpu())])  # type: ignore[union-attr]
        return self._features if sources is None else self._features.index_select(0, sources)

    def _grow_trees(self, targets: Tensor) -> tuple[Tensor, list[Edges]]:
        edges = []
        for _ in range(self._n_layers):
            senders, weights = self._draw(targets, self._settings.fan_out, self._settings.edge_dropout)
            edges.append(self._edges(len(targets), self._settings.fan_out, weights))
            targets = torch.cat([targets, senders])
        return targets, edges[::-1]

    def _draw(self, nodes: Tensor, n_draws: int, edge_dropout: float) -> tuple[Tensor, Tensor]:
        """Draw neighbours of each node, with weights that estimate the sum over all of them."""
        chance = torch.rand((2, len(nodes), n_draws), generator=self._generator, device=self._device)
        degrees = self._degrees.index_select(0, nodes)[:, None]
        entries = self._starts.index_select(0, nodes)[:, None] + torch.minimum((chance[0] * degrees).int(), degrees - 1)
        senders = self._senders.index_select(0, entries.view(-1)).view_as(entries)
        weights = self._weights.index_select(0, entries.view(-1)).view_as(entries)
        if edge_dropout:
            senders = torch.where(chance[1] < edge_dropout, self._landmarks.index_select(0, nodes)[:, None], senders)
        if self._graph.edge_scaling in ("sum", "symmetric"):
            weights = weights * (self._sums.index_select(0, nodes) / weights.sum(dim=1))[:, None]
        return senders.view(-1).int(), weights.view(-1)

    def _edges(self, n_targets: int, fan_out: int, weights: Tensor) -> Edges:
        """Link the first `n_targets` nodes to the `fan_out` each that follow them all."""
        if (n_targets, fan_out) not in self._trees:
            edges = torch.arange(n_targets * fan_out, device=self._device)
            pairs = torch.stack([edges // fan_out, n_targets + edges])
            index = EdgeIndex(pairs, sparse_size=(n_targets, n_targets * (1 + fan_out)), sort_order="row")
            self._trees[n_targets, fan_out] = index.fill_cache_()
        return Edges(self._trees[n_targets, fan_out], weights, slice(0, n_targets))


def _on(device: torch.device, values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.require(values, requirements="W")).to(device)
