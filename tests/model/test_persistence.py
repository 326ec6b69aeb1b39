import errno
import io
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from anndata import AnnData
from mudata import MuData
from scvi.model import SCVI

from scvi_graph import SCMGCA, ZIGACL, datasets
from scvi_graph.model import load_model_class

STORED = Path(__file__).parent / "saved"


def leaves(value):
    if isinstance(value, dict | list):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in leaves(part)]
    return [value]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_loaded_model_is_the_same(model, trained):
    np.testing.assert_array_equal(model.get_latent_representation(), trained.get_latent_representation())
    assert model.cell_summary().equals(trained.cell_summary())
    assert model.get_normalized_expression().equals(trained.get_normalized_expression())
    assert (model.settings, list(model.history)) == (trained.settings, list(trained.history))
    pd.testing.assert_frame_equal(model.history["train_loss"], trained.history["train_loss"])


def test_saving_and_loading_are_silent(model, model_class, tmp_path, recwarn):
    model.save(tmp_path / "model", prefix="v1_", save_anndata=True, compression="gzip")
    assert set(contents(tmp_path / "model")) == {"v1_model.pt", "v1_adata.h5ad"}
    assert load_model_class(tmp_path / "model", "v1_") is model_class
    assert model_class.load(tmp_path / "model", prefix="v1_").predict().equals(model.predict())
    assert not [warning for warning in recwarn if warning.category is UserWarning]


@pytest.mark.slow
def test_a_new_process_gives_the_same_labels(trained, tmp_path):
    trained.save(tmp_path / "model", save_anndata=True)
    script = f"import scvi_graph; print(*scvi_graph.{type(trained).__name__}.load('model').predict())"
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert printed.stdout.split() == trained.predict().tolist()


def test_overwriting_must_be_asked_for_and_forgets_the_earlier_cells(model, model_class, tmp_path):
    model.save(folder := tmp_path / "model", save_anndata=True)
    with pytest.raises(ValueError, match="overwrite=True"):
        model.save(folder)
    model.save(folder, overwrite=True)
    assert (folder / "adata.h5ad").exists()
    assert model_class.load(folder).adata is None


@pytest.mark.parametrize("save_anndata", [False, True])
def test_a_full_disk_leaves_what_was_there(model, tmp_path, monkeypatch, save_anndata):
    class NearlyFull(io.FileIO):
        def write(self, content):
            if self.tell() + len(content) > 20_000:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(content)

    model.save(tmp_path / "old", save_anndata=True)
    before = contents(tmp_path / "old")
    model.rename_clusters({0: "changed"})
    model.adata.obs["added"] = 1
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", lambda path, mode, **_: NearlyFull(path, mode))
        for name in ("old", "new"):
            with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                model.save(tmp_path / name, overwrite=True, save_anndata=save_anndata)
    assert contents(tmp_path / "old") == before
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("write", [torch.save, lambda value, path: path.write_bytes(pickle.dumps(value))])
def test_no_load_runs_a_files_code(model_class, saved, query, tmp_path, write):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write(torch.load(saved / "model.pt") | {"extra": MakesFolder()}, tmp_path / "model.pt")
    for load in (
        model_class.load,
        model_class.load_registry,
        model_class.view_setup_args,
        load_model_class,
        lambda folder: model_class.load_query_data(query, folder),
        lambda folder: model_class.prepare_query_anndata(query, folder),
    ):
        with pytest.raises(ValueError, match="could run code"):
            load(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("damage", [lambda content: b"", lambda content: content[:5000], lambda content: b"Gone\n"])
def test_a_damaged_file_is_named(model_class, saved, tmp_path, damage):
    (tmp_path / "model.pt").write_bytes(damage((saved / "model.pt").read_bytes()))
    with pytest.raises(ValueError, match=r"model\.pt.*damaged"):
        model_class.load(tmp_path)


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda saved: saved["attr_dict"].update(format_version_=3), "format 3"),
        (lambda saved: saved["attr_dict"].pop("format_version_"), "not a model saved by"),
        (lambda saved: saved["attr_dict"].pop("engine_"), "incomplete"),
        (lambda saved: saved["model_state_dict"].popitem(), "incomplete"),
    ],
)
def test_other_formats_are_refused(model_class, saved, tmp_path, alter, message):
    alter(content := torch.load(saved / "model.pt"))
    torch.save(content, tmp_path / "model.pt")
    with pytest.raises(ValueError, match=message):
        model_class.load(tmp_path)


def test_the_wrong_class_or_folder_is_named(model_class, saved):
    with pytest.raises(ValueError, match=f"{model_class.__name__}.load"):
        (ZIGACL if model_class is SCMGCA else SCMGCA).load(saved)
    with pytest.raises(ValueError, match="no saved model"):
        model_class.load(saved.parent)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_file_holds_nothing_per_cell(model_class, cells, tmp_path, preset):
    cells = cells[:233].copy()
    model_class.setup_anndata(cells, batch_key="batch")
    model = model_class(cells, n_clusters=3, preset=preset)
    model.train(3, validation_size=0.1, snapshot_every=1, enable_progress_bar=False)
    model.save(tmp_path / "model")
    assert set(contents(tmp_path / "model")) == {"model.pt"}
    stored = leaves(torch.load(tmp_path / "model" / "model.pt"))
    assert not set(cells.obs_names) & {leaf for leaf in stored if isinstance(leaf, str)}
    shapes = [leaf.shape for leaf in stored if isinstance(leaf, torch.Tensor)]
    assert not {233, len(model.train_indices)} & {size for shape in shapes for size in shape}


def test_the_file_stops_growing_with_the_cells(fit, tmp_path):
    sizes = []
    for n_cells in (6_500, 13_000):
        fit(datasets.simulate(n_cells, 60, 3), max_epochs=1, pretrain_steps=1).save(tmp_path / str(n_cells))
        sizes.append((tmp_path / str(n_cells) / "model.pt").stat().st_size)
    assert sizes[1] - sizes[0] < 4 * 6_500


def test_a_zeroed_block_is_refused(model_class, saved, tmp_path):
    content = (saved / "model.pt").read_bytes()
    start = content.index(
        torch.load(saved / "model.pt")["model_state_dict"]["decoder.log_means.weight"].numpy().tobytes()
    )
    (tmp_path / "model.pt").write_bytes(content[:start] + bytes(4096) + content[start + 4096 :])
    with pytest.raises(ValueError, match=r"damaged.*checksum"):
        model_class.load(tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="has no limit on the size of files")
def test_a_full_disk_under_the_cells_is_an_error_and_no_crash(trained, tmp_path):
    trained.save(tmp_path / "model", save_anndata=True)
    script = f"""
import resource, scvi_graph
model = scvi_graph.{type(trained).__name__}.load("model")
resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
model.save("copy", save_anndata=True)
"""
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, os.strerror(errno.EFBIG) in ended.stderr) == (1, True)
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize("open_model", ["load", "load_query_data"])
def test_loading_leaves_the_users_setup_alone(model_class, saved, cells, open_model):
    cells.obs["site"] = ["a", "b", "c"] * 80
    for kind in (model_class, SCVI):
        kind.setup_anndata(cells, batch_key="site")
    obs, uns = cells.obs.copy(), dict(cells.uns)
    model_class.load(saved, cells) if open_model == "load" else model_class.load_query_data(cells, saved)
    assert (cells.obs.equals(obs), dict(cells.uns)) == (True, uns)
    assert "3 batches" in repr(model_class(cells))


def test_categories_that_no_cell_has_are_not_saved(fit, cells, tmp_path):
    cells.obs["batch"] = cells.obs["batch"].cat.add_categories("dropped donor")
    cells.obs["site"] = pd.Categorical(["a", "b"] * 120, categories=["a", "b", "dropped site"])
    fit(cells, covariates=["site"], max_epochs=1).to_hub_model(tmp_path / "model")
    assert b"batch_1" in contents(tmp_path / "model")["model.pt"]
    assert not any(b"dropped" in content for content in contents(tmp_path / "model").values())


def stored_cells():
    """The cells of the models in `saved`, which a release wrote and which must never be written anew."""
    table = pd.read_csv(STORED / "cells.csv", index_col=0)
    counts = table.drop(columns="batch")
    return MuData({"rna": AnnData(counts.iloc[:, 12:], obs=table[["batch"]]), "adt": AnnData(counts.iloc[:, :12])})


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_a_model_of_format_1_still_gives_its_labels(model_class, tmp_path, is_saved_again):
    folder, cells = shutil.copytree(STORED / model_class.__name__, tmp_path / "model"), stored_cells()
    if is_saved_again:
        model_class.load(folder).save(folder, overwrite=True)
    expected = pd.read_csv(folder / "results.csv", index_col=0, dtype={"cluster": str})
    model = model_class.load(folder, cells, accelerator="cpu")
    assert model.predict().tolist() == expected.pop("cluster").tolist()
    np.testing.assert_allclose(model.get_latent_representation(), expected, atol=0.01)
