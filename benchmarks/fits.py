"""From raw counts to an embedding and labels, by a model or a peer. No cell's type reaches either."""

import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

import scvi_graph
from benchmarks import internals, peers, sets
from benchmarks.study import MODELS, Case, Run, written_once

K_GIVEN, K_UNKNOWN, AT_K = "k given", "k unknown", "cut at k"
LEVELS = ("class", "type", "subtype")


@dataclass(frozen=True)
class Fit:
    latent: np.ndarray
    labels: np.ndarray
    seconds: float = np.nan
    confidence: np.ndarray | None = None
    #: The labels at each level or resolution, and at the true number of types.
    cuts: dict[str, np.ndarray] = field(default_factory=dict)
    without_network: Fit | None = None


def model_class(method: str) -> Any:
    return getattr(scvi_graph, method.removesuffix("-paper"))


def train(run: Run, case: Case, data: Any, n_clusters: int | None = None, setup: Any = None, **settings: Any) -> Any:
    """Train a case's model. `setup` replaces the arguments of `setup_anndata`, or gives those of `setup_mudata`."""
    import scvi

    scvi.settings.seed = case.seed
    model_type = model_class(case.method)
    # scvi-tools would keep the data of every earlier fit alive.
    model_type._setup_adata_manager_store.clear()
    model_type._per_instance_manager_store.clear()
    register = model_type.setup_anndata if isinstance(data, AnnData) else model_type.setup_mudata
    register(data, **(setup or {"batch_key": sets.batch_key(data.obs)}))
    model = model_type(data, n_clusters, preset="paper" if case.method.endswith("-paper") else "default", **settings)
    model.train(**run.training)
    return model


def fit(run: Run, case: Case, adata: AnnData, n_clusters: int | None = None, **settings: Any) -> Fit:
    """Cluster cells with a case's model or peer."""
    if case.method.startswith(MODELS):
        model_class(case.method)  # Its import is not part of the time.
        start = time.perf_counter()
        model = train(run, case, adata, n_clusters, **settings)
        labels = _codes(model.predict())
        seconds = time.perf_counter() - start
        return Fit(model.get_latent_representation(), labels, seconds)
    start = time.perf_counter()
    latent = _peer_embedding(run, case, adata, **settings)
    return Fit(latent, peers.leiden(latent, case.seed, n_clusters), time.perf_counter() - start)


def standard_fit(run: Run, case: Case, k: str = K_UNKNOWN) -> Fit:
    """Give a method's fit of an unchanged set, which all experiments share while the package's code stays the same."""
    code = run.code if case.method not in ("scanpy", "scVI") else "peer"
    name = f"{case.set}.{case.method}.{k.replace(' ', '-')}.{case.seed}.{run.accelerator}.pickle"
    path = written_once(
        run.out / "fits" / code / name, lambda to: to.write_bytes(pickle.dumps(_standard(run, case, k)))
    )
    return pickle.loads(path.read_bytes())


def scvi_path(run: Run, name: str) -> Path:
    return run.out / f"scvi_{name}.npy"


def cached_array(path: Path, compute: Callable[[], np.ndarray]) -> np.ndarray:
    return np.load(written_once(path, lambda to: np.save(to, compute())))


def warm_up(run: Run, case: Case) -> None:
    """Get imports and compilation out of the way of a timing."""
    # scanpy takes another way to its neighbours on small sets.
    cells = scvi_graph.datasets.simulate(10_000 if case.method == "scanpy" else 300, 200, n_batches=2)
    brief = Run(run.data, run.out, accelerator=run.accelerator, max_epochs=2)
    if case.method == "scVI":
        peers.scvi_model(cells, **brief.training)
    else:
        fit(brief, case, cells)


def _peer_embedding(run: Run, case: Case, adata: AnnData, **settings: Any) -> np.ndarray:
    if case.method == "scVI":
        return peers.scvi_model(adata, sets.batch_key(adata.obs), **run.training).get_latent_representation()
    return peers.scanpy_embedding(adata, sets.batch_key(adata.obs), case.seed, **settings)


def _standard(run: Run, case: Case, k: str) -> Fit:
    adata = sets.load(run, case.set)
    n_types = sets.n_types(adata)
    if not case.method.startswith(MODELS):
        path = run.out / "fits" / "peer" / f"{case.set}.scanpy.{case.seed}.npy"
        path = scvi_path(run, case.set) if case.method == "scVI" else path
        latent = cached_array(path, partial(_peer_embedding, run, case, adata))
        at = peers.leiden_at(latent, case.seed)
        cuts = {name: at(value) for name, value in peers.RESOLUTIONS.items()} | {AT_K: peers.bisected(at, n_types)}
        return Fit(latent, cuts[AT_K if k == K_GIVEN else peers.DEFAULT_RESOLUTION], cuts=cuts)

    model, tree = internals.with_tree(partial(train, run, case, adata, n_types if k == K_GIVEN else None))
    cuts = {level: _codes(model.predict(level=level)) for level in LEVELS}
    cuts[AT_K] = _codes(model.predict(n_clusters=min(n_types, len(model.cluster_levels()))))
    plain = {level: tree.hierarchy.cut(place)[tree.leaves] for place, level in enumerate(LEVELS)}
    plain[AT_K] = tree.hierarchy.cut_into(n_types)[tree.leaves]
    return Fit(
        model.get_latent_representation(),
        cuts["type"],
        confidence=model.cell_summary()["confidence"].to_numpy(),
        cuts=cuts,
        # The papers' partitions come from the embedding.
        without_network=Fit(tree.points, plain["type"], cuts=plain) if case.method in MODELS else None,
    )


def _codes(labels: pd.Series) -> np.ndarray:
    return labels.cat.codes.to_numpy(int)
