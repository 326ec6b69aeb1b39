"""Ligand-receptor communication between groups of cells."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scvi_graph.data import get_counts
from scvi_graph.tl._annotations import get_gene_positions, get_groups
from scvi_graph.tl._arguments import check_range
from scvi_graph.tl._expression import log_normalize
from scvi_graph.tl._gene_lists import check_overlap
from scvi_graph.tl._metrics import sample_rows
from scvi_graph.tl._tables import Table, read_columns
from scvi_graph.utils.extras import require

__all__ = ["communication"]

_NAMES = {"ligand": ["ligand", "source_genesymbol"], "receptor": ["receptor", "target_genesymbol"]}
_RENAMED = {
    "source": "source",
    "target": "target",
    "ligand_complex": "ligand",
    "receptor_complex": "receptor",
    "lr_probs": "score",
    "cellchat_pvals": "p_value",
}
_MIN_CELLS = 10  # CellChat's own filter.
_MIN_DETECTED = 0.25  # Below this share of cells, a trimean is zero.


def communication(
    adata: AnnData,
    groupby: str = "cluster",
    *,
    resource: Table = "cellchatdb",
    n_permutations: int = 100,
    max_cells: int = 1000,
    layer: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Score ligand-receptor pairs between groups with LIANA's CellChat. It needs the extra `communication`.

    The score is `LR / (0.5 + LR)`, from the trimeans of the ligand in the source and of the receptor in the
    target, so both must be detected in over a quarter of those cells. Groups of under ten cells are left out.

    Parameters
    ----------
    adata
        Raw counts.
    groupby
        Column of `obs` with the groups.
    resource
        The name of a resource that ships with LIANA (`"cellchatdb"` and `"consensus"` are human,
        `"mouseconsensus"` is mouse), or a table or text file with the columns `ligand` and `receptor`.
        Underscores join the subunits of a complex.
    n_permutations
        Number of shuffles of the group labels behind the p-values.
    max_cells
        Larger groups are represented by a fixed sample of this many cells.
    layer
        Layer with raw counts; `X` by default.
    seed
        Seed of the shuffles.

    Returns
    -------
    A row for each pair with a score above zero, highest first: `source`, `target`, `ligand`, `receptor`,
    `score` and `p_value`, which is not corrected for the number of pairs.
    """
    check_range("n_permutations", n_permutations, 1)
    check_range("max_cells", max_cells, _MIN_CELLS)
    liana = require("liana", "communication")
    if isinstance(resource, str) and resource.lower() in liana.rs.show_resources():
        resource = liana.rs.select_resource(resource)
    pairs = read_columns(resource, "ligands and receptors", _NAMES).drop_duplicates()
    subunits = (pairs["ligand"] + "_" + pairs["receptor"]).str.split("_")
    measured = set(adata.var_names)
    check_overlap(measured, set(subunits.explode()), "resource")

    groups = get_groups(adata, groupby)
    members = [np.flatnonzero(groups.codes == code) for code in range(len(groups.categories))]
    members = [cells[sample_rows(len(cells), max_cells)] for cells in members if len(cells) >= _MIN_CELLS]
    if not members:
        raise ValueError(f"No group in adata.obs[{groupby!r}] has {_MIN_CELLS} cells. Use coarser groups.")
    rows = np.sort(np.concatenate(members))
    genes = pd.Index(sorted(measured.intersection(subunits.explode())))
    counts = get_counts(adata, layer)
    expression = log_normalize(counts.take(rows, get_gene_positions(adata, genes)), counts.totals[rows])
    cells = AnnData(
        sparse.csr_matrix(expression),
        obs=pd.DataFrame({"group": groups[rows].remove_unused_categories()}, index=rows.astype(str)),
        var=pd.DataFrame(index=genes),
    )
    # LIANA fails if no pair is expressed, and permutes slowly with genes that cannot score.
    detected = pd.DataFrame((expression > 0).toarray(), columns=genes).groupby(groups.codes[rows]).mean().max()
    usable = subunits.map(set(genes[detected >= _MIN_DETECTED]).issuperset)
    if not usable.any():
        return pd.DataFrame(columns=list(_RENAMED.values()))
    result = liana.mt.cellchat(
        cells[:, subunits[usable].explode().unique()].copy(),
        "group",
        resource=pairs[usable],
        n_perms=n_permutations,
        seed=seed,
        use_raw=False,
        inplace=False,
        verbose=False,
    )
    table = result.loc[result["lr_probs"] > 0, list(_RENAMED)].rename(columns=_RENAMED)
    return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)
