"""From raw counts to an embedding and labels, by a model or a peer. Cell types never get this far."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from anndata import AnnData

import scvi_graph
from benchmarks import peers, sets
from benchmarks.study import Case, Run

K_GIVEN, K_UNKNOWN = "k given", "k unknown"


@dataclass(frozen=True)
class Fit:
    latent: np.ndarray
    labels: np.ndarray
    seconds: float = np.nan
    confidence: np.ndarray | None = None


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
    """Cluster cells with a case's model, or with scanpy."""
    if case.method != "scanpy":
        return _fit_model(run, case, adata, n_clusters, **settings)[0]
    start = time.perf_counter()
    latent = peers.scanpy_embedding(adata, sets.batch_key(adata.obs), case.seed, **settings)
    return Fit(latent, peers.leiden(latent, case.seed, n_clusters), time.perf_counter() - start)


def standard_fit(run: Run, case: Case, k: str = K_GIVEN) -> Fit:
    """Give a method's fit of an unchanged set, which all experiments share while the package's code stays the same."""
    code = run.code if case.method not in ("scanpy", "scVI") else "peer"
    name = f"{case.set}.{case.method}.{k.replace(' ', '-')}.{case.seed}.{run.accelerator}.npz"
    path = run.out / "fits" / code / name
    if not path.exists():
        arrays = {key: value for key, value in vars(_standard_fit(run, case, k)).items() if value is not None}
        _write(path, lambda file: np.savez(file, **arrays))
    with np.load(path) as arrays:
        return Fit(**{key: arrays[key] for key in arrays if key != "seconds"})


def scvi_path(run: Run, name: str) -> Path:
    return run.out / f"scvi_{name}.npy"


def cached_array(path: Path, compute: Callable[[], np.ndarray]) -> np.ndarray:
    if not path.exists():
        _write(path, partial(np.save, arr=compute()))
    return np.load(path)


def warm_up(run: Run, case: Case) -> None:
    """Get imports and compilation out of the way of a timing."""
    cells = scvi_graph.datasets.simulate(300, 200, n_batches=2)
    brief = Run(run.data, run.out, accelerator=run.accelerator, max_epochs=2)
    if case.method == "scVI":
        peers.scvi_model(cells, **brief.training)
    else:
        fit(brief, case, cells)


def _fit_model(run: Run, case: Case, adata: AnnData, n_clusters: int | None, **settings: Any) -> tuple[Fit, Any]:
    model_class(case.method)  # Its import is not part of the time.
    start = time.perf_counter()
    model = train(run, case, adata, n_clusters, **settings)
    labels = model.predict().cat.codes.to_numpy()
    seconds = time.perf_counter() - start
    return Fit(model.get_latent_representation(), labels, seconds), model


def _standard_fit(run: Run, case: Case, k: str) -> Fit:
    adata = sets.load(run, case.set)
    n_clusters, batch_key = sets.n_types(adata) if k == K_GIVEN else None, sets.batch_key(adata.obs)
    if case.method == "scanpy":
        path = run.out / "fits" / "peer" / f"{case.set}.scanpy.{case.seed}.npy"
        latent = cached_array(path, lambda: peers.scanpy_embedding(adata, batch_key, case.seed))
    elif case.method == "scVI":
        trained = partial(peers.scvi_model, adata, batch_key, **run.training)
        latent = cached_array(scvi_path(run, case.set), lambda: trained().get_latent_representation())
    else:
        found, model = _fit_model(run, case, adata, n_clusters)
        return Fit(found.latent, found.labels, confidence=model.cell_summary()["confidence"].to_numpy())
    return Fit(latent, peers.leiden(latent, case.seed, n_clusters))


def _write(path: Path, save: Callable[[Any], None]) -> None:
    """Write a file that another process sees whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.getpid()}")
    with unfinished.open("wb") as file:
        save(file)
    unfinished.replace(path)
