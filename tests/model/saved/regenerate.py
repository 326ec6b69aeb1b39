"""Write the stored models that hold later releases to the saved format: `python tests/model/saved/regenerate.py`.

Once a format is released, its files here must not change.
"""

from pathlib import Path

import pandas as pd
import torch
from anndata import AnnData
from mudata import MuData

from scvi_graph import SCMGCA, ZIGACL, datasets

FOLDER = Path(__file__).parent
N_PROTEINS = 12
SMALL = {"n_genes": 30, "n_pcs": 8, "n_graph_pcs": 8, "n_latent": 4, "encoder_layers": (8,), "decoder_layers": (8,)}


def simulate():
    adata = datasets.simulate(120, 52, 3, n_batches=2, marker_fraction=0.4)
    return as_mudata(adata.to_df().astype(int).assign(batch=adata.obs["batch"]))


def read_cells():
    return as_mudata(pd.read_csv(FOLDER / "cells.csv", index_col=0))


def as_mudata(table):
    counts = table.drop(columns="batch")
    rna, proteins = AnnData(counts.iloc[:, N_PROTEINS:], obs=table[["batch"]]), AnnData(counts.iloc[:, :N_PROTEINS])
    return MuData({"rna": rna, "adt": proteins})


def train(model_class, mdata):
    modalities = {"rna_layer": "rna", "protein_layer": "adt", "batch_key": "rna"}
    model_class.setup_mudata(mdata, batch_key="batch", modalities=modalities)
    model = model_class(mdata, n_clusters=3, n_leaves=12, pretrain_steps=40, finetune_steps=5, lr=0.02, **SMALL)
    model.train(accelerator="cpu", enable_progress_bar=False)
    model.rename_clusters({0: "largest"})
    return model


def layout(folder):
    """List the keys and types in `model.pt`, with each weight's shape. Other sizes depend on what training found."""
    saved = torch.load(folder / "model.pt")
    attributes = saved["attr_dict"]
    attributes["registry_"] = {key: attributes["registry_"][key] for key in ("model_name", "setup_args")}
    attributes["history_"] = {"train_loss": {0: attributes["history_"]["train_loss"][0]}}

    def lines(path, value):
        if isinstance(value, dict) and value:
            return [line for key, item in value.items() for line in lines(f"{path}/{key}", item)]
        if isinstance(value, list) and value:
            return lines(f"{path}[]", value[0])
        if isinstance(value, torch.Tensor):
            shape = list(value.shape) if path.startswith("/model_state_dict") else f"{value.ndim}-d"
            return [f"{path}: {value.dtype} {shape}"]
        return [f"{path}: {type(value).__name__}"]

    return sorted(lines("", saved))


def main():
    mdata = simulate()
    mdata["adt"].to_df().join([mdata["rna"].to_df(), mdata["rna"].obs]).to_csv(FOLDER / "cells.csv")
    for model_class in (SCMGCA, ZIGACL):
        model, folder = train(model_class, read_cells()), FOLDER / model_class.__name__
        model.save(folder, overwrite=True)
        results = pd.DataFrame(model.get_latent_representation(), index=mdata.obs_names).join(model.predict())
        results.to_csv(folder / "results.csv", float_format="%.4f")
        (folder / "layout.txt").write_text("\n".join(layout(folder)) + "\n")


if __name__ == "__main__":
    main()
