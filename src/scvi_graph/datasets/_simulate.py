import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse, special, stats

_GENE_MEAN_SHAPE = 0.6  # Splatter's default: most genes are weak and a few take most of the reads.
_GAMMA_SHAPE = 6.0  # A biological coefficient of variation of 0.4.
_LOG_STEP = 0.04
_N_QUANTILES = 2**13
_LOWEST_MEAN = 0.1 / _N_QUANTILES  # Every quantile in the table is zero here, and so at any lower mean.
_ENTRIES_PER_CHUNK = 2**18


def simulate(
    n_cells: int = 2000,
    n_genes: int = 1000,
    n_types: int = 5,
    *,
    rare_fraction: float | None = None,
    type_effect: float = 1.5,
    marker_fraction: float = 0.1,
    n_batches: int = 1,
    batch_effect: float = 0.5,
    dropout: float = 0.0,
    depth: float = 1000.0,
    depth_spread: float = 0.35,
    seed: int = 0,
) -> AnnData:
    """Simulate raw counts of known cell types and batches.

    As in Splatter, gene means are gamma distributed, types and batches multiply them by log-normal factors,
    depths are log-normal, and counts are gamma-Poisson. Cells come in random order, and type, batch and depth are
    independent. The matrix is built a few rows at a time, so memory follows the number of non-zero counts.

    Parameters
    ----------
    n_cells
        Number of cells.
    n_genes
        Number of genes.
    n_types
        Number of cell types, the rare one included. With 1, the cells are one homogeneous population.
    rare_fraction
        Share of the cells in the last type (at least one cell). The other types are equally large; by default
        all are.
    type_effect
        Strength of the differences between types: the typical natural-log fold change of a marker. At the default
        size, types are distinct at 1.5, overlap at about 0.4, and are identical at 0.
    marker_fraction
        Share of the genes that each type changes, half of them up and half down.
    n_batches
        Number of equally large batches.
    batch_effect
        Standard deviation of the natural-log factor that each batch applies to each gene.
    dropout
        Chance that a count is replaced by zero, on top of the zeros that sampling gives.
    depth
        Median total count of a cell, before dropout.
    depth_spread
        Standard deviation of the cells' natural-log depths.
    seed
        The same seed gives the same data.

    Returns
    -------
    Counts in `X` (float32, CSR), with the categorical columns `obs["cell_type"]` (`"type_0"`, ...) and
    `obs["batch"]` (`"batch_0"`, ...).
    """
    requirements = {
        "`n_genes` must be at least 1": n_genes >= 1,
        "`n_types` must be between 1 and `n_cells`": 1 <= n_types <= n_cells,
        "`n_batches` must be between 1 and `n_cells`": 1 <= n_batches <= n_cells,
        "`rare_fraction` must be between 0 and 1": rare_fraction is None or 0 < rare_fraction < 1,
        "`rare_fraction` needs `n_types` of 2 or more": rare_fraction is None or n_types > 1,
        "`marker_fraction` must be between 0 and 1": 0 <= marker_fraction <= 1,
        "`dropout` must be at least 0 and below 1": 0 <= dropout < 1,
        "`depth` must be positive": depth > 0,
        "`type_effect`, `batch_effect` and `depth_spread` must not be negative": (
            min(type_effect, batch_effect, depth_spread) >= 0
        ),
    }
    if unmet := [message for message, holds in requirements.items() if not holds]:
        raise ValueError("; ".join(unmet) + ".")

    rng = np.random.default_rng(seed)
    types = rng.permutation(_assign_types(n_cells, n_types, rare_fraction))
    batches = rng.permutation(np.arange(n_cells) % n_batches)
    log_depths = np.log(depth) + depth_spread * rng.standard_normal(n_cells)

    baseline = np.log(rng.gamma(_GENE_MEAN_SHAPE, size=n_genes))
    directions = rng.choice(
        [1, -1, 0], size=(n_types, 1, n_genes), p=[marker_fraction / 2, marker_fraction / 2, 1 - marker_fraction]
    )
    type_shifts = type_effect * directions * rng.uniform(0.5, 1.5, size=directions.shape)
    batch_shifts = batch_effect * rng.standard_normal((n_batches, n_genes)) * (n_batches > 1)
    log_shares = special.log_softmax(baseline + type_shifts + batch_shifts, axis=-1).reshape(-1, n_genes)

    obs = pd.DataFrame(
        {
            "cell_type": pd.Categorical.from_codes(types, _numbered("type", n_types)),
            "batch": pd.Categorical.from_codes(batches, _numbered("batch", n_batches)),
        },
        index=_numbered("cell", n_cells),
    )
    counts = _draw_counts(log_shares, types * n_batches + batches, log_depths, dropout, rng)
    return AnnData(counts, obs=obs, var=pd.DataFrame(index=_numbered("gene", n_genes)))


def _numbered(prefix: str, n: int) -> pd.Index:
    return pd.Index([f"{prefix}_{i}" for i in range(n)])


def _assign_types(n_cells: int, n_types: int, rare_fraction: float | None) -> np.ndarray:
    if rare_fraction is None:
        return np.arange(n_cells) % n_types
    n_common_types = n_types - 1
    n_rare = np.clip(round(rare_fraction * n_cells), 1, n_cells - n_common_types)
    return np.r_[np.arange(n_cells - n_rare) % n_common_types, np.full(n_rare, n_common_types)]


def _draw_counts(
    log_shares: np.ndarray, groups: np.ndarray, log_depths: np.ndarray, dropout: float, rng: np.random.Generator
) -> sparse.csr_matrix:
    """Draw counts with mean `exp(log_shares[group] + log_depth)`.

    A gamma and a Poisson draw for every entry would take over a minute for a million cells. Log means are rounded
    to a fine grid instead, where a draw is one look-up at a random place in a table of quantiles.
    """
    n_genes = log_shares.shape[1]
    log_shares = np.maximum(log_shares, np.log(_LOWEST_MEAN) - log_depths.max())
    gene_levels, cell_levels = (np.rint(logs / _LOG_STEP).astype(np.intp) for logs in (log_shares, log_depths))
    levels = np.arange(gene_levels.min() + cell_levels.min(), gene_levels.max() + cell_levels.max() + 1)
    table = _quantile_table(np.exp(levels * _LOG_STEP), dropout).ravel()
    gene_offsets, cell_offsets = (gene_levels - levels[0]) * _N_QUANTILES, cell_levels * _N_QUANTILES

    chunks = []
    n_rows = max(1, _ENTRIES_PER_CHUNK // n_genes)
    columns = np.tile(np.arange(n_genes, dtype=np.int32), n_rows)
    for start in range(0, len(groups), n_rows):
        places = gene_offsets[groups[start : start + n_rows]]
        places += cell_offsets[start : start + n_rows, None]
        places += rng.integers(_N_QUANTILES, size=places.shape, dtype=np.uint16)
        drawn = table.take(places.ravel())
        found = np.flatnonzero(drawn > 0)
        row_starts = np.searchsorted(found, np.arange(len(places) + 1) * n_genes)
        chunks.append(sparse.csr_matrix((drawn[found], columns[found], row_starts), shape=places.shape))
    return sparse.vstack(chunks, format="csr")


def _quantile_table(means: np.ndarray, dropout: float) -> np.ndarray:
    """Tabulate evenly spaced quantiles of the zero-inflated negative binomial, one row for each mean."""
    probabilities = (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES
    successes = _GAMMA_SHAPE / (_GAMMA_SHAPE + means)
    largest = stats.nbinom.ppf(probabilities[-1], _GAMMA_SHAPE, successes)
    table = np.empty((len(means), _N_QUANTILES), dtype=np.float32)
    for row, success, top in zip(table, successes, largest, strict=True):
        cdf = special.betainc(_GAMMA_SHAPE, np.arange(top + 1) + 1, success)
        row[:] = np.searchsorted(dropout + (1 - dropout) * cdf, probabilities)
    return table
