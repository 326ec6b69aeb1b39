"""The pipelines that users run today: scanpy with Harmony and Leiden, and scVI."""

import numpy as np
import scanpy as sc
from anndata import AnnData


def variable_genes(adata, batch_key=None):
    """Log-normalise a copy, and mark its 2,000 most variable genes."""
    logged = adata.copy()
    sc.pp.normalize_total(logged)
    sc.pp.log1p(logged)
    sc.pp.highly_variable_genes(logged, n_top_genes=min(2000, adata.n_vars), batch_key=batch_key)
    return logged


def scanpy_embedding(adata, batch_key=None, seed=0):
    """Give 50 principal components, corrected by Harmony when there are batches."""
    logged = variable_genes(adata, batch_key)
    sc.pp.pca(logged, n_comps=50, random_state=seed)
    pcs = logged.obsm["X_pca"]
    if batch_key is None:
        return pcs
    import harmonypy

    harmony = harmonypy.run_harmony(pcs.astype(float), logged.obs, batch_key, random_state=seed, verbose=False)
    return np.asarray(harmony.Z_corr, dtype=np.float32)


def scvi_model(adata, batch_key=None):
    """Train scVI with its defaults on scanpy's variable genes."""
    import scvi

    scvi.settings.seed = 0
    counts = adata[:, variable_genes(adata, batch_key).var["highly_variable"].to_numpy()].copy()
    scvi.model.SCVI.setup_anndata(counts, batch_key=batch_key)
    model = scvi.model.SCVI(counts)
    model.train(enable_progress_bar=False)
    return model


def leiden(embedding, seed=0, n_clusters=None):
    """Cluster at the default resolution, or bisect the resolution toward `n_clusters`."""
    cells = AnnData(shape=(len(embedding), 0), obsm={"embedding": embedding})
    sc.pp.neighbors(cells, n_neighbors=15, use_rep="embedding", random_state=seed)

    def at(resolution):
        sc.tl.leiden(cells, resolution=resolution, flavor="igraph", n_iterations=2, random_state=seed)
        return cells.obs["leiden"].cat.codes.to_numpy()

    if n_clusters is None:
        return at(1.0)
    low, high, tried = 0.005, 8.0, []
    for _ in range(14):
        middle = np.sqrt(low * high)
        tried.append(at(middle))
        found = tried[-1].max() + 1
        if found == n_clusters:
            break
        low, high = (middle, high) if found < n_clusters else (low, middle)
    return min(tried, key=lambda labels: abs(labels.max() + 1 - n_clusters))
