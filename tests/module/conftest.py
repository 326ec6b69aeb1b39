from types import SimpleNamespace

import numpy as np
import pytest
import torch

from scvi_graph import datasets
from scvi_graph.graph import GraphData
from scvi_graph.module import MODULES, Sizes
from scvi_graph.preprocessing import Cells, Counts, Preprocessor, Sample
from scvi_graph.settings import PRESETS
from scvi_graph.train import TrainingSet
from scvi_graph.train._sampler import GraphSampler


@pytest.fixture(scope="session")
def assemble():
    """Give an untrained module, with the graph and the sampler of 60 cells in two batches."""
    adata = datasets.simulate(60, 40, 3, n_batches=2, depth=300)
    adata.X.data = np.ceil(np.sqrt(adata.X.data))  # Or a gene would dominate, and count less toward depth.
    batches = adata.obs["batch"].cat.codes.to_numpy().astype(np.int64)
    cells = Cells(Counts(adata.X), np.arange(40), 1 + batches[:, None], (3,), np.empty((60, 0), np.float32))
    types = adata.obs["cell_type"].cat.codes.to_numpy().astype(np.int64)

    def make(model, preset="default", **changes):
        torch.manual_seed(0)
        rng, cpu = np.random.default_rng(0), torch.device("cpu")
        settings = PRESETS[model][preset].updated({"n_neighbors": 6} | changes)
        preprocessor, projected = Preprocessor.fit(
            cells, Sample.draw(cells, None, rng), types, np.zeros(types.max() + 1, dtype=bool), settings, False, rng
        )
        graph = GraphData.build(
            cells, preprocessor, projected, None, settings, settings.graph_loss == "inner_product", rng, cpu
        )
        split = [np.arange(60), np.arange(0)]
        training_set = TrainingSet.draw(cells, graph, preprocessor, settings.likelihood, split, split[0], 60, rng)
        sampler = GraphSampler(graph, training_set, settings, len(settings.encoder_layers) + 1, cpu)
        sampler.seed(0)
        sizes = Sizes(graph.landmarks.features.shape[1], settings.n_latent or 16, 40, 0, (3,), 5)
        module = MODULES[model](sizes, settings).eval()
        return SimpleNamespace(module=module, graph=graph, sampler=sampler, counts=adata.X.toarray())

    return make


@pytest.fixture(params=[(model, preset) for model in MODULES for preset in ("default", "paper")], ids="-".join)
def variant(request):
    return request.param
