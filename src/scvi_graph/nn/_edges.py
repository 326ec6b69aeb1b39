"""The edges along which one layer passes messages."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric import EdgeIndex

from scvi_graph.utils.arrays import entry_rows


@dataclass
class Edges:
    """Weighted edges from a layer's input nodes to those of them that it computes."""

    #: Receivers, counted from the first of `targets`, above senders. Sorted by receiver.
    index: EdgeIndex
    #: One for each edge.
    weights: Tensor
    #: The input nodes that receive.
    targets: slice | np.ndarray

    @classmethod
    def of_rows(cls, graph: sparse.csr_array, rows: slice | np.ndarray, device: torch.device) -> Self:
        """Take every edge that some rows of a graph receive."""
        block = graph[rows]
        pairs = torch.from_numpy(np.stack([entry_rows(block), block.indices])).to(device, torch.int64)
        index = EdgeIndex(pairs, sparse_size=block.shape, sort_order="row")
        return cls(index, torch.from_numpy(block.data).to(device), rows)

    def gather(self, messages: Tensor, weights: Tensor) -> Tensor:
        """Sum each receiver's weighted messages."""
        # Sparse products have no half-precision kernels.
        with torch.autocast(messages.device.type, enabled=False):
            return self.index.matmul(messages.to(self.weights.dtype), weights.to(self.weights.dtype))
