"""Batches of uneven composition, made from the real sets."""

import anndata
import mudata
import numpy as np
import pandas as pd
from anndata import AnnData

from benchmarks import sets
from benchmarks.sets import LABEL
from benchmarks.study import Run

#: The cell line that all patients of `own_tumours` have.
SHARED_LINE = "A549"
_TUMOURS = {"H1975": "celseq2_5cl_p1", "H2228": "celseq2_5cl_p2", "HCC827": "celseq2_5cl_p3"}
_LINEAGES = {"B": r"B\b", "myeloid": ".*(Mono|DC)", "T/NK": r".*\b(T|NK)\b"}
#: Standard deviations of the genes' log fold changes between two batches.
PLANTED_EFFECTS = {"weak": 0.3, "strong": 1.2}
#: Sets with two batches of their own that hold the same types.
REAL_EFFECTS = {"kang_ifnb_small": None, "cellbench_celseq2_dropseq": ["celseq2", "dropseq"]}
_FEWEST_CELLS = 60


def sorted_samples(run: Run, types: list[str] | None = None) -> AnnData:
    """Let each sorted sample be a batch, and its coarse type the label."""
    adata = sets.load(run, "zheng_pbmc_facs")
    adata = adata if types is None else adata[adata.obs[LABEL].isin(types)]
    return _labelled(adata, adata.obs["cell_type_coarse"], adata.obs[LABEL])


def own_tumours(run: Run, by_plate: bool) -> AnnData:
    """Give three patients a cell line each, and one in common. Each gets a plate, or cells of all three plates."""
    adata = sets.load(run, "cellbench_celseq2_dropseq")
    adata = adata[adata.obs["batch"].isin(_TUMOURS.values()) & adata.obs[LABEL].isin([*_TUMOURS, SHARED_LINE])]
    lines, plates = (adata.obs[key].astype(str) for key in (LABEL, "batch"))
    dealt = plates if by_plate else np.resize(list(_TUMOURS.values()), adata.n_obs)
    patients = lines.map(_TUMOURS).where(lines != SHARED_LINE, dealt)
    adata = _labelled(adata, lines, patients)
    return adata[(patients == plates).to_numpy()].copy() if by_plate else adata


def two_protocols(run: Run) -> AnnData:
    """Join blood cells from 10x and from TEA-seq, labelled by lineage. Platelets have no label."""
    adata = anndata.concat([sets.load(run, "pbmc3k_seurat"), teaseq(run)], label="batch", index_unique="-")
    return _labelled(adata, lineages(adata.obs[LABEL]), adata.obs["batch"])


def teaseq(run: Run) -> AnnData:
    return mudata.read_h5mu(run.data / "teaseq_pbmc.h5mu")["rna"]


def lineages(types: pd.Series) -> np.ndarray:
    """Give the lineage of each type of blood cell, or None."""
    return np.select([types.astype(str).str.match(pattern) for pattern in _LINEAGES.values()], list(_LINEAGES), None)


def uneven(run: Run, name: str, effect: str, shared: float, seed: int) -> AnnData:
    """Give two batches that have a share of the types in common. The other types go to each batch in turn."""
    adata, rng = sets.load(run, name), np.random.default_rng([seed, 1])
    if REAL_EFFECTS.get(name):
        adata = adata[adata.obs["batch"].isin(REAL_EFFECTS[name])]
    sizes = adata.obs[LABEL].value_counts(sort=False)
    types = rng.permutation(np.asarray(sizes.index[sizes >= _FEWEST_CELLS]))
    adata = adata[adata.obs[LABEL].isin(types)]
    places, n_shared = pd.Index(types).get_indexer(np.asarray(adata.obs[LABEL])), round(shared * len(types))
    is_shared, homes = places < n_shared, places % 2
    if effect in PLANTED_EFFECTS:
        batches = np.where(is_shared, rng.integers(2, size=adata.n_obs), homes)
        adata = sets.with_effect(adata, batches, rng.normal(0, PLANTED_EFFECTS[effect], adata.n_vars), seed)
        return _labelled(adata, adata.obs[LABEL], batches)
    batches = pd.factorize(adata.obs["batch"])[0]
    return _labelled(adata, adata.obs[LABEL], batches)[is_shared | (batches == homes)].copy()


def _labelled(adata: AnnData, types: pd.Series | np.ndarray, batches: pd.Series | np.ndarray) -> AnnData:
    obs = pd.DataFrame({LABEL: np.asarray(types), "batch": np.asarray(batches).astype(str)}, index=adata.obs_names)
    return AnnData(adata.X.copy(), obs=obs.astype("category"), var=adata.var.copy())
