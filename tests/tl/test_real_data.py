"""Known biology, recovered from published data."""

import anndata
import numpy as np
import pytest

from scvi_graph import SCMGCA, ZIGACL, tl

pytestmark = pytest.mark.slow

PBMC_MARKERS = {
    "B": {"CD79A", "MS4A1"},
    "CD14+ Mono": {"CD14", "S100A8"},
    "NK": {"GNLY", "GZMB"},
    "Memory CD4 T": {"IL7R"},
}
# Wilcoxon's test puts ribosomal genes and the pan-T genes before IL7R.
LEADING = {"cosg": PBMC_MARKERS, "wilcoxon": PBMC_MARKERS | {"Memory CD4 T": {"CD3D"}}}
USUAL_MARKERS = set().union(*PBMC_MARKERS.values()) | {"CCR7", "CD8A", "CST3", "FCGR3A", "LYZ", "MS4A7", "NKG7", "PPBP"}
PROGENITORS = "Multipotent progenitors"


@pytest.fixture(scope="module")
def read(shared):
    return lambda name: anndata.read_h5ad(shared / "data" / f"{name}.h5ad")


def train(model_class, adata):
    model_class.setup_anndata(adata)
    model = model_class(adata)
    model.train(enable_progress_bar=False)
    return model


def fit(adata):
    """Give a model whose cells have its clusters, its embedding for trajectories, and each type's main cluster."""
    model = train(SCMGCA, adata)
    adata.obs["cluster"], adata.obsm["latent"] = model.predict(), model.get_latent_representation(pretrained=True)
    adata.uns["cluster_of"] = adata.obs.groupby("cell_type", observed=True)["cluster"].agg(lambda c: c.mode()[0])
    return model


@pytest.fixture(scope="module")
def pbmc_model(read):
    return fit(read("pbmc3k_seurat"))


@pytest.fixture(scope="module")
def pbmc(pbmc_model):
    return pbmc_model.adata


@pytest.fixture(scope="module")
def stimulation(read):
    return tl.differential_expression(read("kang_ifnb_small"), "condition", "stim", "ctrl", batch_key="cell_type")


@pytest.mark.parametrize("method", ["wilcoxon", "cosg"])
def test_the_usual_markers_lead_their_clusters(pbmc, method):
    leading = tl.markers(pbmc, method=method, n_genes=10).groupby("group")["gene"].agg(set)
    for cell_type, genes in LEADING[method].items():
        assert genes <= leading[pbmc.uns["cluster_of"][cell_type]]


@pytest.mark.parametrize("model_class", [SCMGCA, ZIGACL])
def test_the_usual_markers_are_among_the_ranked_genes(model_class, pbmc_model, read):
    model = pbmc_model if model_class is SCMGCA else train(model_class, read("pbmc3k_seurat"))
    assert set(model.rank_genes(200).index) >= USUAL_MARKERS


def test_sorted_cells_name_the_main_types(read):
    names = tl.annotate(read("pbmc3k_seurat"), read("zheng_pbmc_facs"), "cell_type").set_index("group")["cell_type"]
    assert names[["B", "NK", "CD14+ Mono", "CD8 T", "Memory CD4 T", "Naive CD4 T", "Platelet"]].tolist() == [
        "CD19+ B",
        "CD56+ NK",
        "CD14+ Monocyte",
        "CD8+ Cytotoxic T",
        "CD4+/CD45RO+ Memory",
        "CD4+/CD45RA+/CD25- Naive T",
        "unknown",
    ]


@pytest.mark.parametrize("length", [3, 96])
def test_three_specific_genes_in_a_list_name_the_islet_cells(read, length):
    cells, rng = read("baron_mouse"), np.random.default_rng(0)
    expressed = tl.expressed_genes(cells, "cell_type", min_pct=0.05)
    specific = {"beta": ["Ins1", "Iapp", "Mafa"], "alpha": ["Gcg", "Arx", "Irx2"], "delta": ["Sst", "Hhex", "Rbp4"]}
    reference = {name: [*genes, *rng.choice(expressed, length - 3)] for name, genes in specific.items()}
    names = tl.annotate(cells, reference, "cell_type").set_index("group")["cell_type"]
    assert names[[*specific, "macrophage"]].tolist() == [*specific, "unknown"]


def test_differential_expression_finds_known_markers(read):
    called = tl.differential_expression(read("pbmc3k_seurat"), "cell_type").query("`is_de_fdr_0.05` and lfc_mean > 0")
    for cell_type, genes in PBMC_MARKERS.items():
        assert genes <= set(called.index[called["group1"] == cell_type][:20])


@pytest.mark.parametrize("batch_key", [None, "batch"])
def test_random_halves_of_one_type_keep_the_false_discovery_rate(read, batch_key):
    cells = read("pbmc3k_seurat")
    cells = cells[cells.obs["cell_type"] == "Naive CD4 T"].copy()
    rng = np.random.default_rng(0)
    cells.obs["batch"] = rng.integers(4, size=cells.n_obs)
    splits = rng.random((20, cells.n_obs)) < 0.5
    results = [tl.differential_expression(cells, idx1=half, batch_key=batch_key, delta=0) for half in splits]
    # Every call is false, so the rate is the share of splits with any; 3 of 20 is within chance of 5%.
    assert sum(result["is_de_fdr_0.05"].any() for result in results) <= 3
    p_values = np.concatenate([result.query("non_zeros_proportion1 > 0.1")["p_value"] for result in results])
    assert np.mean(p_values < 0.05) == pytest.approx(0.05, abs=0.015)


def test_interferon_response_is_the_top_hallmark(stimulation, read, shared):
    hallmarks = tl.read_gene_sets(shared / "knowledge" / "hallmark_human_v7.5.1.gmt")
    interferon = {"HALLMARK_INTERFERON_ALPHA_RESPONSE", "HALLMARK_INTERFERON_GAMMA_RESPONSE"}
    assert set(tl.enrich(stimulation, hallmarks, background=stimulation.index)["term"][:2]) == interferon
    assert set(tl.gsea(stimulation, hallmarks)["term"][:2]) == interferon
    for method in ("ssgsea", "gsva"):
        scores = tl.score_gene_sets(read("kang_ifnb_small"), hallmarks, "sample", method=method)
        scores = scores.pivot(index="term", columns="group", values="score")
        gain = scores.filter(like="stim").mean(axis=1) - scores.filter(like="ctrl").mean(axis=1)
        assert set(gain.nlargest(2).index) == interferon


def test_two_paired_donors_show_the_interferon_response(read, shared):
    cells = read("kang_ifnb_small")
    table = tl.compare_expression(cells, "cell_type", pair_key="donor", n_jobs=1)
    hallmarks = tl.read_gene_sets(shared / "knowledge" / "hallmark_human_v7.5.1.gmt")
    types = set(cells.obs["cell_type"])
    # One donor has 35 CD8 T cells, too few for any one gene to be called. Their ranking still shows the response.
    for pathways, wanted in (
        (tl.enrich(table, hallmarks), types - {"CD8 T cells"}),
        (tl.gsea(table, hallmarks), types),
    ):
        leading = pathways.groupby("group")["term"].first()
        assert set(leading.index) >= wanted
        assert leading.str.contains("INTERFERON").all()


def test_stat_and_irf_factors_lead_the_regulators(stimulation, shared):
    table = tl.tf_activity(stimulation, shared / "knowledge" / "dorothea_abc_human.tsv.gz")
    assert table["tf"][:5].str.match("STAT|IRF").all()


def test_the_best_b_cell_module_presents_antigen(pbmc, shared):
    markers = tl.markers(pbmc)
    genes = markers[markers["group"] == pbmc.uns["cluster_of"]["B"]]
    table = tl.modules(genes, shared / "knowledge" / "string_v11.5_human_highconf.tsv.gz")
    assert table.query("module == 1")["gene"].str.match("HLA-D|CD74").mean() > 0.8


def test_communication_is_led_by_class_one_mhc_to_cd8_cells(read):
    pytest.importorskip("liana")
    table = tl.communication(read("pbmc3k_seurat"), "cell_type", n_permutations=10, max_cells=100)
    assert table["ligand"][0].startswith("HLA-")
    assert table.loc[0, ["target", "receptor"]].tolist() == ["CD8 T", "CD8A"]


def test_pseudotime_runs_from_the_progenitors_into_both_lineages(read):
    model = fit(read("paul15_myeloid"))
    cells = model.adata
    for space in ({"use_rep": "latent"}, {"genes": model.rank_genes()}):
        cells.obs["pseudotime"] = tl.pseudotime(cells, PROGENITORS, "cell_type", **space)
        assert cells.obs["pseudotime"].notna().all()
        medians = cells.obs.groupby(cells.obs["paul15_cluster"].astype(int))["pseudotime"].median()
        for stages in ([7, 6, 5, 4, 2], [7, 9, 10, 14, 16]):  # The authors' erythroid and myeloid clusters.
            assert medians[stages].is_monotonic_increasing
        lineages = {"Hba-a2": [PROGENITORS, "Erythrocyte"], "Elane": [PROGENITORS, "GMP", "Neutrophils"]}
        curves = tl.trends(cells, list(lineages), lineages=lineages, groupby="cell_type")
        rise = curves.groupby(["group", "gene"])["expression"].agg(lambda values: values.iloc[-1] - values.iloc[0])
        assert list(rise > 1) == [lineage == gene for lineage, gene in rise.index]


def split_donors(cells, rng):
    """Draw eight donors for each of two conditions, between which nothing differs."""
    donors = rng.permutation(sorted(cells.obs["batch"].unique()))[:16]
    cells = cells[cells.obs["batch"].isin(donors)].copy()
    cells.obs["condition"] = np.where(cells.obs["batch"].isin(donors[:8]), "treated", "control")
    return cells


def test_between_real_donors_genes_are_called_only_once_they_are_thinned(read):
    rng = np.random.default_rng(0)
    cells = split_donors(read("onek1k_40_donors"), rng)
    cells = cells[cells.obs["cell_type"] == "cd4nc"].copy()

    def called():
        return tl.compare_expression(cells, None, sample_key="batch", n_jobs=1).query("`is_de_fdr_0.05`")["gene"]

    assert len(called()) < 5
    counts = cells.X.toarray().astype(int)
    genes = rng.choice(counts.sum(axis=0).argsort()[-100:], 40, replace=False)
    thinned = np.ix_(cells.obs["condition"] == "treated", genes)
    counts[thinned] = rng.binomial(counts[thinned], 0.25)
    cells.X = counts
    assert cells.var_names[genes].isin(called()).mean() >= 0.85


def test_between_real_donors_a_cluster_is_called_only_once_it_is_cut(read):
    everyone, rng = anndata.AnnData(obs=read("onek1k_40_donors").obs), np.random.default_rng(0)
    is_false, is_found = [], []
    for _ in range(50):
        cells = split_donors(everyone, rng)
        is_cut = (cells.obs["cell_type"] == "cd4nc") & (cells.obs["condition"] == "treated")
        fewer = cells[~is_cut | (rng.random(cells.n_obs) < 1 / 3)]
        same, cut = (tl.compare_abundance(part, "cell_type", sample_key="batch") for part in (cells, fewer))
        is_false.append(same["is_changed"].any())
        is_found.append(cut.set_index("group")["is_changed"]["cd4nc"])
    assert np.mean(is_false) <= 0.1
    assert np.mean(is_found) >= 0.8
