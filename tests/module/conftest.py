from types import SimpleNamespace

import numpy as np
import pytest
import torch

from scvi_graph import datasets
from scvi_graph.model._presets import SCMGCA_PRESETS, ZIGACL_PRESETS
from scvi_graph.module import SCMGCAModule, Sizes, ZIGACLModule
from scvi_graph.preprocessing import Counts, Observations, Preprocessor
from scvi_graph.train import Nodes, Pool, input_width
from scvi_graph.train._sampler import GraphSampler

MODELS = {"SCMGCA": (SCMGCAModule, SCMGCA_PRESETS), "ZIGACL": (ZIGACLModule, ZIGACL_PRESETS)}


@pytest.fixture(scope="session")
def assemble():
    """Give an untrained module, with the graph and the sampler of 60 cells in two batches."""
    adata = datasets.simulate(60, 40, 3, n_batches=2, depth=300)
    batches = adata.obs["batch"].cat.codes.to_numpy().astype(np.int64)
    cells = Observations(Counts(adata.X), np.arange(40), 1 + batches[:, None], (3,))

    def make(model, preset="default", **changes):
        torch.manual_seed(0)
        rng, cpu, (module_class, presets) = np.random.default_rng(0), torch.device("cpu"), MODELS[model]
        settings = presets[preset].updated({"n_neighbors": 6} | changes)
        preprocessor, projected = Preprocessor.fit(cells, settings, None, rng).adapt(cells, rng)
        nodes = Nodes.build(cells, preprocessor, projected, None, rng, cpu)
        pool = Pool.draw(cells, nodes, preprocessor, (np.arange(60), np.arange(0)), 60, rng)
        sampler = GraphSampler(nodes, pool, settings, cpu)
        sampler.seed(0)
        module = module_class(Sizes(input_width(settings, 40, 0), 40, 0, (3,), 5), settings).eval()
        return SimpleNamespace(module=module, nodes=nodes, sampler=sampler, counts=adata.X.toarray())

    return make


@pytest.fixture(params=[(model, preset) for model in MODELS for preset in ("default", "paper")], ids="-".join)
def variant(request):
    return request.param
