"""The pipelines that users run today: scanpy with Harmony and Leiden, scVI and totalVI."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

RESOLUTIONS = {f"Leiden {value:g}": value for value in (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5)}
DEFAULT_RESOLUTION = "Leiden 1"


def variable_genes(adata: AnnData, batch_key: str | None = None, in_place: bool = False) -> AnnData:
    """Log-normalise, and mark the 2,000 most variable genes."""
    logged = adata if in_place else adata.copy()
    sc.pp.normalize_total(logged)
    sc.pp.log1p(logged)
    sc.pp.highly_variable_genes(logged, n_top_genes=min(2000, adata.n_vars), batch=batch_key and f"obs.{batch_key}")
    return logged


def scanpy_embedding(adata: AnnData, batch_key: str | None = None, seed: int = 0, in_place: bool = False) -> np.ndarray:
    """Give 50 principal components, corrected by Harmony when there are batches."""
    logged = variable_genes(adata, batch_key, in_place)
    sc.pp.pca(logged, n_comps=50, rng=seed)
    if batch_key is None:
        return logged.obsm["X_pca"]
    return sc.pp.harmony_integrate(logged, f"obs.{batch_key}", rng=seed, out=True).astype(np.float32)


def scrublet(adata: AnnData, batch_key: str | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Give Scrublet's scores and calls. A cell that it filters out is no doublet."""
    found = sc.pp.scrublet(adata, batch_key=batch_key, rng=seed, copy=True).obs
    return found["doublet_score"].fillna(0).to_numpy(), found["predicted_doublet"].eq(True).to_numpy()


def standard_recipe(path: Path, folder: Path, seed: int) -> None:
    """Go from a raw matrix to clusters, a UMAP and markers, by the steps of scanpy's clustering tutorial."""
    adata = sc.read_h5ad(path)
    sc.pp.filter_cells(adata, min_genes=100)
    sc.pp.filter_genes(adata, min_cells=3)
    sc.pp.scrublet(adata, rng=seed)
    sc.pp.pca(variable_genes(adata, in_place=True), rng=seed)
    sc.pp.neighbors(adata, rng=seed)
    sc.tl.umap(adata, rng=seed)
    sc.tl.leiden(adata, flavor="igraph", n_iterations=2, rng=seed)
    sc.tl.rank_genes_groups(adata, "leiden", method="wilcoxon")
    adata.write_h5ad(folder / "annotated.h5ad")


def variable_counts(adata: AnnData, batch_key: str | None = None) -> AnnData:
    """Give the raw counts of scanpy's variable genes."""
    return adata[:, variable_genes(adata, batch_key).var["highly_variable"].to_numpy()].copy()


def scvi_model(adata: AnnData, batch_key: str | None = None, **training: Any) -> Any:
    """Train scVI with its defaults on scanpy's variable genes."""
    scvi = _seeded_scvi()
    counts = variable_counts(adata, batch_key)
    scvi.model.SCVI.setup_anndata(counts, batch_key=batch_key)
    model = scvi.model.SCVI(counts)
    model.train(**{"enable_progress_bar": False} | training)
    return model


def scarches_votes(reference: Any, query: AnnData, labels: pd.Series, **training: Any) -> pd.DataFrame:
    """Map cells onto an scVI model with the settings of scvi-tools' tutorial, and let 15 reference cells vote."""
    query = query.copy()
    reference.prepare_query_anndata(query, reference)
    model = reference.load_query_data(query, reference)
    model.train(**training | {"max_epochs": training.get("max_epochs") or 200}, plan_kwargs={"weight_decay": 0.0})
    voters = KNeighborsClassifier(15, weights="distance").fit(reference.get_latent_representation(), np.asarray(labels))
    return pd.DataFrame(voters.predict_proba(model.get_latent_representation()), columns=voters.classes_)


def regression_probabilities(reference: AnnData, query: AnnData, labels: pd.Series) -> pd.DataFrame:
    """Fit a logistic regression on the z-scored log counts of all shared genes, capped at 10, as CellTypist does."""
    genes = reference.var_names.intersection(query.var_names)
    logged = [sc.pp.normalize_total(cells, target_sum=1e4, copy=True)[:, genes].to_df() for cells in (reference, query)]
    scaler = StandardScaler(copy=False)
    known = scaler.fit_transform(np.log1p(logged[0].to_numpy())).clip(max=10)
    new = scaler.transform(np.log1p(logged[1].to_numpy())).clip(max=10)
    model = LogisticRegression(max_iter=500).fit(known, np.asarray(labels))
    return pd.DataFrame(model.predict_proba(new), columns=model.classes_)


def totalvi_embedding(rna: AnnData, proteins: AnnData, batch_key: str | None = None, **training: Any) -> np.ndarray:
    """Train totalVI with its defaults on scanpy's variable genes and all proteins."""
    scvi = _seeded_scvi()
    counts = variable_counts(rna, batch_key)
    counts.obsm["proteins"] = proteins.to_df()
    scvi.model.TOTALVI.setup_anndata(counts, "proteins", batch_key=batch_key)
    model = scvi.model.TOTALVI(counts)
    model.train(**training)
    return model.get_latent_representation()


def leiden(embedding: np.ndarray, seed: int = 0, n_clusters: int | None = None) -> np.ndarray:
    """Cluster at the default resolution, or bisect the resolution toward `n_clusters`."""
    at = leiden_at(embedding, seed)
    return at(1.0) if n_clusters is None else bisected(at, n_clusters)


def leiden_at(embedding: np.ndarray, seed: int) -> Callable[[float], np.ndarray]:
    """Find the neighbours once, and give the labels as a function of the resolution."""
    cells = AnnData(shape=(len(embedding), 0), obsm={"embedding": embedding})
    sc.pp.neighbors(cells, n_neighbors=15, use_rep="embedding", random_state=seed)

    def at(resolution: float) -> np.ndarray:
        sc.tl.leiden(cells, resolution=resolution, flavor="igraph", n_iterations=2, random_state=seed)
        return cells.obs["leiden"].cat.codes.to_numpy(int)

    return at


def bisected(at: Callable[[float], np.ndarray], n_clusters: int) -> np.ndarray:
    low, high, tried = 0.005, 30.0, []
    for _ in range(14):
        middle = np.sqrt(low * high)
        tried.append(at(middle))
        found = tried[-1].max() + 1
        if found == n_clusters:
            break
        low, high = (middle, high) if found < n_clusters else (low, middle)
    return min(tried, key=lambda labels: abs(labels.max() + 1 - n_clusters))


def _seeded_scvi() -> Any:
    # Imported late, so that scanpy's peak memory does not include torch.
    import scvi

    scvi.settings.seed = 0
    return scvi
