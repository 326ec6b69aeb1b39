"""Ligand-receptor communication between groups of cells."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scvi_graph.data import shown_names
from scvi_graph.tl._arguments import check_range, get_groups
from scvi_graph.tl._docs import with_shared_parameters
from scvi_graph.tl._expression import get_log_expression, sample_rows
from scvi_graph.tl._gene_lists import check_overlap
from scvi_graph.tl._tables import Table, read_columns
from scvi_graph.utils.arrays import group_means, group_rows
from scvi_graph.utils.extras import require

_NAMES = {"ligand": ["ligand", "source_genesymbol"], "receptor": ["receptor", "target_genesymbol"]}
_FROM_LIANA = ["source", "target", "ligand_complex", "receptor_complex", "lr_probs", "cellchat_pvals"]
_COLUMNS = ["source", "target", "ligand", "receptor", "score", "p_value"]
_MIN_CELLS = 10  # CellChat's own filter.
_MIN_DETECTED = 0.25  # Below this share of cells, a trimean is zero.


@with_shared_parameters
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
    resource
        The name of a resource that ships with LIANA (`"cellchatdb"` and `"consensus"` are human,
        `"mouseconsensus"` is mouse), or a table or text file with the columns `ligand` and `receptor`.
        Underscores join the subunits of a complex.
    n_permutations
        Number of shuffles of the group labels behind the p-values.
    max_cells
        Larger groups are represented by a fixed sample of this many cells.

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
    measured = set(shown_names(adata))
    check_overlap(measured, set(subunits.explode()), "resource")

    groups = get_groups(adata, groupby)
    members = [cells for code, cells in group_rows(groups.codes) if code >= 0 and len(cells) >= _MIN_CELLS]
    if not members:
        raise ValueError(f"No group in adata.obs[{groupby!r}] has {_MIN_CELLS} cells. Use coarser groups.")
    rows = np.sort(np.concatenate([sample_rows(cells, max_cells) for cells in members]))
    genes = sorted(measured.intersection(subunits.explode()))
    expression = sparse.csr_matrix(get_log_expression(adata, layer, genes, rows))
    obs = pd.DataFrame({"group": groups[rows].remove_unused_categories()}, index=rows.astype(str))
    # LIANA fails if no pair is expressed, and permutes slowly with genes that cannot score.
    detected = group_means(expression > 0, groups.codes[rows], len(groups.categories)).max(axis=0)
    usable = subunits.map(set(np.array(genes)[detected >= _MIN_DETECTED]).issuperset)
    if not usable.any():
        return pd.DataFrame(columns=_COLUMNS)
    cells = AnnData(expression, obs, pd.DataFrame(index=genes))[:, subunits[usable].explode().unique()].copy()
    options = {"n_perms": n_permutations, "seed": seed, "use_raw": False, "inplace": False, "verbose": False}
    table = liana.mt.cellchat(cells, "group", resource=pairs[usable], **options)[_FROM_LIANA].set_axis(_COLUMNS, axis=1)
    return table[table["score"] > 0].sort_values("score", ascending=False, kind="stable", ignore_index=True)
