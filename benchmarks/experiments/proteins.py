"""Whether antibody counts improve the clusters."""

import mudata

from benchmarks import fits, peers, scores, sets
from benchmarks.fits import K_GIVEN, K_UNKNOWN
from benchmarks.study import MODELS, Case, Record, Run, Study
from benchmarks.tables import listing

_INPUTS = {"RNA": {"rna_layer": "rna"}, "RNA and protein": {"rna_layer": "rna", "protein_layer": "protein"}}


def measure(run: Run, case: Case) -> list[Record]:
    mdata = mudata.read_h5mu(run.data / f"{case.set}.h5mu")
    rna = mdata["rna"]
    n_clusters, batch_key = sets.n_types(rna) if case.condition == K_GIVEN else None, sets.batch_key(rna.obs)
    if case.method == "totalVI":
        latent = fits.cached_array(
            run.out / f"totalvi_{case.set}.npy",
            lambda: peers.totalvi_embedding(rna, mdata["protein"], batch_key, **run.training),
        )
        found = {"RNA and protein": fits.Fit(latent, peers.leiden(latent, case.seed, n_clusters))}
    else:
        found = {}
        for name, modalities in _INPUTS.items():
            setup = {"batch_key": batch_key, "modalities": modalities | {"batch_key": "rna"}}
            model = fits.train(run, case, mdata, n_clusters, setup)
            found[name] = fits.Fit(model.get_latent_representation(), model.predict().cat.codes.to_numpy())
    return [{"input": name} | scores.score(rna.obs, fit) for name, fit in found.items()]


STUDIES = {
    "teaseq": Study(
        title="RNA with protein",
        measure=measure,
        report=listing(
            ["set", "clusters", "method", "input"],
            ["ari", "nmi", "f1", "found"],
            "totalVI is trained once, and clustered with Leiden.",
            condition="clusters",
        ),
        sets=["teaseq_pbmc"],
        methods=(*MODELS, "totalVI"),
        on_request=(),
        conditions=(K_GIVEN, K_UNKNOWN),
    )
}
