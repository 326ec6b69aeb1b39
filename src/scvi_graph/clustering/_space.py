"""The space in which one node of the tree is looked at: its own genes, and their components above the noise."""

from dataclasses import dataclass

import numpy as np

from scvi_graph.preprocessing import BatchEffects, Sample, centred_log_ratios, fit_slopes, principal_components
from scvi_graph.utils.arrays import consecutive
from scvi_graph.utils.sparse_rows import compiled, dense_block, group_moments

_N_GENES = 1000
_SPARE_GENES = 500  # With batches, some of the most variable genes turn out to vary only between those.
_SCALING = 0.7
_CLIP = 8  # standard deviations above the mean
_MOST_COMPONENTS = 30
_N_ITERATIONS, _N_NOISE_ITERATIONS = 2, 10
_N_BINS, _GENES_PER_BIN = 40, 30
_FEWEST_DETECTED = 3


@dataclass(frozen=True)
class Space:
    """Cells x components. The first `n_signal` stand above the noise; any others only help to find neighbours."""

    points: np.ndarray
    n_signal: int


def node_space(
    sample: Sample,
    rows: np.ndarray,
    fitted: np.ndarray,
    groups: np.ndarray | None,
    least_width: int,
    rng: np.random.Generator,
) -> Space:
    """Place the cells `rows` on components that are fitted on those at the positions `fitted`.

    Given the cells' `groups`, the effects of batches and covariates within those are removed first.
    """
    has_batches = groups is not None and bool(np.ptp(sample.batches[rows]))

    def corrected(values: np.ndarray) -> np.ndarray:
        if groups is not None and sample.continuous.shape[1]:
            values -= sample.continuous[rows] @ fit_slopes(values, sample.continuous[rows], groups)
        if groups is not None and has_batches:
            BatchEffects.fit(values, consecutive(sample.batches[rows]), groups).remove(values, rng)
        return values

    genes, means, variances, expected = variable_genes(sample, rows[fitted], _N_GENES + _SPARE_GENES * has_batches)
    values, scales = dense_block(sample.logged, rows, genes), variances ** (-_SCALING / 2)
    np.minimum(values, means + _CLIP * np.sqrt(variances), out=values)
    values *= scales
    values = corrected(values)
    if len(genes) > _N_GENES:
        kept = np.argsort(-_excess(values[fitted].var(axis=0) / scales**2, expected))[:_N_GENES]
        values, means, variances, scales = values.take(kept, axis=1), means[kept], variances[kept], scales[kept]
    if len(genes):
        _centre_without_depth(values, fitted, np.log(sample.totals[rows]), means, np.sqrt(variances) * scales)
    space = _signal(values, fitted, least_width, rng)
    if sample.proteins is None:
        return space
    ratios = corrected(centred_log_ratios(sample.proteins[rows]))
    return _joined(space, _signal(ratios - ratios[fitted].mean(axis=0), fitted, 0, rng))


def variable_genes(sample: Sample, rows: np.ndarray, n_genes: int) -> tuple[np.ndarray, ...]:
    """Give the genes that vary most beyond others of their mean, with their means, variances and expected variances."""
    sums, squares = (part[0] for part in group_moments(sample.logged, np.zeros_like(rows), rows))
    means = sums / len(rows)
    variances = squares / len(rows) - means**2
    # The second ratio is the number of cells with counts, if those have equal values.
    genes = np.flatnonzero((variances > 1e-4) & (sums**2 > (_FEWEST_DETECTED - 0.5) * squares))
    means, variances = means[genes], variances[genes]
    if not len(genes):
        return genes, means, variances, variances
    # Counting noise gives about this variance. What it leaves to explain is a smooth function of the mean.
    counting = -np.expm1(-means)
    n_bins = int(np.clip(len(genes) // _GENES_PER_BIN, 1, _N_BINS))
    bins = np.argsort(means)[: len(genes) // n_bins * n_bins].reshape(n_bins, -1)
    trend = np.median(np.log(variances / counting)[bins], axis=1)
    expected = counting * np.exp(np.interp(np.log(means), np.log(means[bins]).mean(axis=1), trend)).astype(np.float32)
    best = np.sort(np.argsort(-_excess(variances, expected))[:n_genes])
    return genes[best], means[best], variances[best], expected[best]


def noise_edge(centred: np.ndarray, rng: np.random.Generator) -> float:
    """Give the largest variance along any direction once each column is permuted over the cells by itself."""
    order, shifts = rng.permutation(len(centred)), rng.integers(len(centred), size=(centred.shape[1],))
    permuted = _rotated(np.ascontiguousarray(centred[order].T), shifts)
    # Lanczos' method, as noise has many directions of nearly the largest variance.
    basis = np.zeros((min(_N_NOISE_ITERATIONS, *centred.shape), len(permuted)), dtype=np.float32)
    images = np.empty((len(basis), len(centred)), dtype=np.float32)
    direction = rng.standard_normal(len(permuted), dtype=np.float32)
    for step in range(len(basis)):
        for _ in range(2):  # Once is not enough in single precision.
            direction -= basis @ direction @ basis
        basis[step] = direction / (np.linalg.norm(direction) + 1e-20)
        images[step] = basis[step] @ permuted
        direction = permuted @ images[step]
    return float(np.linalg.eigvalsh(images @ images.T)[-1] / len(centred))


def _excess(variances: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Lies between the difference, which favours strong genes, and the ratio, which favours rare ones."""
    return (variances - expected) / np.sqrt(expected)


def _centre_without_depth(
    values: np.ndarray, fitted: np.ndarray, log_totals: np.ndarray, means: np.ndarray, deviations: np.ndarray
) -> None:
    """Centre in place, and remove the part of each gene's rise with depth that genes of its mean have in common.

    The rest of the rise may be biology: types differ in depth.
    """
    depths = log_totals - log_totals[fitted].mean()
    design = np.column_stack([np.ones_like(depths), depths / (depths[fitted].std() + 1e-3)])
    weights = np.zeros_like(design)
    weights[fitted] = design[fitted] / len(fitted)
    effects = weights.T @ values
    smooth = np.vander(np.log(means) - np.log(means).mean(), 4) * deviations[:, None]
    effects[1] = smooth @ np.linalg.lstsq(smooth, effects[1])[0]
    values -= design @ effects


def _signal(centred: np.ndarray, fitted: np.ndarray, least_width: int, rng: np.random.Generator) -> Space:
    if centred.shape[1] < 2:
        return Space(centred, 0)
    part = centred if len(fitted) == len(centred) else centred[fitted]
    variances, components = principal_components(part, _MOST_COMPONENTS, _N_ITERATIONS, rng)
    n_signal = int((variances > noise_edge(part, rng)).sum())
    return Space(centred @ components[:, : max(n_signal, least_width)], n_signal)


def _joined(genes: Space, proteins: Space) -> Space:
    """Put the proteins' components first, with the same variance in all as the genes' signal."""
    if not proteins.n_signal:
        return genes
    wanted = genes.points[:, : max(genes.n_signal, 1)].var(axis=0).sum() or 1
    scaled = proteins.points * np.sqrt(wanted / proteins.points.var(axis=0).sum())
    return Space(np.hstack([scaled, genes.points]), genes.n_signal + proteins.n_signal)


@compiled
def _rotated(lines: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Rotate each line by its shift. On shuffled cells that is as good as a permutation, and far quicker."""
    rotated, length = np.empty_like(lines), lines.shape[1]
    for line in range(len(lines)):
        shift = shifts[line]
        for place in range(length - shift):
            rotated[line, place + shift] = lines[line, place]
        for place in range(shift):
            rotated[line, place] = lines[line, length - shift + place]
    return rotated
