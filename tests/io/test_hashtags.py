"""Hashtags that their names do not give away."""

import anndata
import numpy as np
import pandas as pd
import pytest

from scvi_graph import datasets, read


def stains(rng, groups, n_groups, doublets=0.0):
    is_stained = np.eye(n_groups)[groups]
    is_stained += np.eye(n_groups)[rng.permutation(groups)] * (rng.random((len(groups), 1)) < doublets)
    return rng.poisson((8 + 300 * is_stained) * rng.lognormal(0, 0.4, is_stained.shape))


def hashtags_found(path, rna, counts, names):
    var = pd.DataFrame({"feature_types": ["Gene Expression"] * rna.n_vars + ["Antibody Capture"] * len(names)})
    cells = anndata.AnnData(np.c_[rna.to_df(), counts].astype("float32"), var=var.set_axis([*rna.var_names, *names]))
    cells.write_h5ad(path / "cells.h5ad")
    adata = read(path / "cells.h5ad")
    for kind in ("protein", "hashtag"):
        for position, name in enumerate(adata.uns.get(f"{kind}_names", [])):
            np.testing.assert_array_equal(adata.obsm[f"{kind}_counts"][:, position], counts[:, names.index(name)])
    assert sorted([*adata.uns.get("protein_names", []), *adata.uns.get("hashtag_names", [])]) == sorted(names)
    return list(adata.uns.get("hashtag_names", []))


@pytest.mark.parametrize(("n_donors", "doublets"), [(2, 0), (3, 0.2), (12, 0.1)])
def test_tags_are_found_among_lineage_markers_that_also_exclude_each_other(tmp_path, n_donors, doublets):
    rng, rna = np.random.default_rng(n_donors), datasets.simulate(600, 200, 4)
    tags = stains(rng, rng.integers(n_donors, size=600), n_donors, doublets)
    counts = np.c_[stains(rng, rna.obs["cell_type"].cat.codes.to_numpy(), 4), tags]
    donors = [f"donor{number}" for number in range(n_donors)]
    assert hashtags_found(tmp_path, rna, counts, [*"wxyz", *donors]) == donors


def test_antigens_stay_proteins_even_if_the_rna_does_not_tell_them_apart(tmp_path):
    rng = np.random.default_rng(0)
    counts = stains(rng, rng.integers(2, size=300), 2)
    assert hashtags_found(tmp_path, datasets.simulate(300, 100, 1), counts, ["CD4_TotalSeqB", "anti-CD8a"]) == []


@pytest.mark.slow
def test_a_real_panel_has_no_hashtags_until_some_are_added(shared, tmp_path):
    rna, rng = read(shared / "data" / "teaseq_pbmc.h5mu"), np.random.default_rng(0)
    panel = rna.obsm["protein_counts"]
    names = [f"antibody {number}" for number in range(panel.shape[1])]
    assert hashtags_found(tmp_path, rna, panel, names) == []
    counts = np.c_[panel, stains(rng, rng.integers(4, size=rna.n_obs), 4, 0.1)]
    assert hashtags_found(tmp_path, rna, counts, [*names, *"wxyz"]) == list("wxyz")
