"""Tell hashtags, which mark a cell's sample, from the antibodies that measure its proteins."""

import re
from collections.abc import Iterable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds

from scvi_graph.preprocessing import Counts, log_normalise
from scvi_graph.utils.arrays import sample_of

# The makers' words for sample tags, and BioLegend's catalogue numbers of its human and mouse hashtags.
_HASHTAG = re.compile(
    r"hash|sample.?tag|multi.?seq|(?<![a-z])(cmo|hto)(?![a-z]{2})|[abc]0(25[1-9]|26[0-5]|30[1-9]|31[0-5])(?!\d)",
    re.IGNORECASE,
)
_ANTIGEN = re.compile(r"(?<![a-z])(cd\d|ig[adegkml]|hla|tcr|ly.?\d)|kappa|lambda", re.IGNORECASE)
_CELLS_INSPECTED, _FEWEST_CELLS = 2000, 100
_LEAST_CONTRAST = np.log(5)  # between the stained cells and the others
_LEAST_SHARE_OF_SINGLETS = 0.7  # The rest are doublets, or took up no tag.
_N_COMPONENTS = 10


def is_named_as_hashtag(label: str) -> bool:
    """Tell whether an antibody's name or id is one that the makers give to hashtags."""
    return bool(_HASHTAG.search(label))


def behave_as_hashtags(antibodies: np.ndarray, names: Iterable[str], rna: Counts, genes: Iterable[str]) -> np.ndarray:
    """Mark a set of antibodies of which nearly every cell has exactly one, whatever its kind.

    Lineage markers also exclude each other, but the RNA tells which of them a cell has. It may not for CD4 and CD8
    among sorted T cells, so an antibody that is named after an antigen or a gene always stays a protein.
    """
    symbols = {gene.upper() for gene in genes}
    is_open = np.array([not _ANTIGEN.search(name) and name.split("_")[0].upper() not in symbols for name in names])
    found = np.zeros(len(is_open), dtype=bool)
    # A tenth of the deep cells' counts leaves out the empty droplets of a raw matrix.
    cells = np.flatnonzero(rna.totals > np.sort(rna.totals)[-_FEWEST_CELLS:][0] / 10)
    if is_open.sum() < 2 or len(cells) < _FEWEST_CELLS or rna.shape[1] <= _N_COMPONENTS + 1:
        return found
    cells = sample_of(cells, _CELLS_INSPECTED, np.random.default_rng(0))
    is_stained, contrast = _split_in_two(np.log1p(antibodies[cells].astype(float)))
    candidates = [at for at in np.argsort(-contrast) if is_open[at] and contrast[at] > _LEAST_CONTRAST]
    for members in _exclusive_sets(is_stained, candidates):
        stains = is_stained[:, members]
        if np.mean(stains.sum(axis=1) == 1) < _LEAST_SHARE_OF_SINGLETS:
            continue
        if _share_explained(stains, log_normalise(rna.take(cells), rna.totals[cells], 1e4)) < 0.5:
            found[members] = True
            break
    return found


def _split_in_two(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut each column by Otsu's method. Give the rows above the cut, and the distance between the sides' means."""
    ordered, n_below = np.sort(values, axis=0), np.arange(1, len(values))[:, None]
    sums, n_above = ordered.cumsum(axis=0), len(values) - n_below
    gaps = (sums[-1] - sums[:-1]) / n_above - sums[:-1] / n_below
    cuts = (n_below * n_above * gaps**2).argmax(axis=0), np.arange(values.shape[1])
    return values > ordered[cuts], gaps[cuts]


def _exclusive_sets(is_stained: np.ndarray, candidates: list[int]) -> list[list[int]]:
    """Grow a set from each candidate, largest first. One joins if it shares few of the cells that the set stains."""
    sets = set()
    for first in candidates:
        members, covered = [first], is_stained[:, first]
        for other in candidates:
            stained = is_stained[:, other]
            if np.mean(stained & covered) < stained.mean() * covered.mean() / 2:  # Half of what chance would give.
                members, covered = [*members, other], covered | stained
        sets.add(tuple(sorted(members)))
    return [list(members) for members in sorted(sets, key=len, reverse=True) if len(members) > 1]


def _share_explained(stains: np.ndarray, expression: sparse.csr_array) -> float:
    """Give the share of the stains' variance that the main components of the expression explain."""
    components = svds(expression, _N_COMPONENTS + 1, rng=0)[0]
    centred = stains - stains.mean(axis=0)
    return float(np.square(components.T @ centred).sum() / np.square(centred).sum())
