"""Sharing, against a hub that is a local folder."""

import fnmatch
import json
import os
import socket
import sys
from pathlib import Path
from unittest.mock import MagicMock, create_autospec

import huggingface_hub
import pytest
import torch
from scvi.hub import HubMetadata, HubModel

from scvi_graph.model import GraphHubModel

METADATA = "_scvi_required_metadata.json"
FILES = {"model.pt", "README.md", METADATA}


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


@pytest.fixture(autouse=True)
def api(monkeypatch, tmp_path):
    """A mock of `HfApi`, whose commits land in `api.remote`, and which `api.download` serves."""
    api = create_autospec(huggingface_hub.HfApi)
    api.remote = remote = tmp_path / "remote"
    remote.mkdir()

    def commit(repo_id, operations, **_):
        for operation in operations:
            with operation.as_file() as file:
                (remote / operation.path_in_repo).write_bytes(file.read())

    def download(repo_id, *, allow_patterns, **_):
        (snapshot := tmp_path / f"snapshot{api.download.call_count}").mkdir()
        for name in {name for pattern in allow_patterns for name in fnmatch.filter(names_in(remote), pattern)}:
            (snapshot / name).symlink_to(remote / name)
        return str(snapshot)

    api.return_value.create_commit.side_effect = commit
    api.download = create_autospec(huggingface_hub.snapshot_download, side_effect=download)
    monkeypatch.setattr(huggingface_hub, "HfApi", api)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", api.download)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("The test reached for the network."))
    return api


def test_the_round_trip_through_a_folder(trained, cells, tmp_path):
    hub = trained.to_hub_model(tmp_path / "hub")
    assert isinstance(hub, HubModel)
    assert names_in(hub.local_dir) == FILES
    assert (hub.adata, hub.large_training_adata) == (None, None)
    assert GraphHubModel(tmp_path / "hub").model.predict(cells).equals(trained.predict())
    with pytest.raises(ValueError, match="overwrite=True"):
        trained.to_hub_model(tmp_path / "hub")


def test_scvi_tools_own_classes_load_it(trained, cells, tmp_path):
    with_cells = trained.to_hub_model(tmp_path / "with", save_anndata=True).local_dir
    assert HubModel(with_cells).model.predict().equals(trained.predict())
    hub = HubModel(trained.to_hub_model(tmp_path / "without").local_dir)
    hub.load_model(adata=cells, device=None)
    assert hub.model.predict().equals(trained.predict())
    assert HubMetadata.from_dir(with_cells, anndata_version="0.12").model_cls_name == type(trained).__name__


def test_the_card_describes_the_model_and_keeps_text_as_text(model, tmp_path):
    model.rename_clusters({0: "<script>|γδ", 1: "[T](x)"})
    description = "---\nlicense: mit\n---\n\n# {name} <img src=x>"
    card = model.to_hub_model(tmp_path / "hub", license="CC-BY-4.0", description=description).model_card
    assert (card.data.license, card.data.library_name) == ("cc-by-4.0", "scvi-tools")
    size, gene = model.predict().value_counts().iloc[0], model.rank_genes(1, cluster="<script>|γδ").index[0]
    assert rf"| &lt;script&gt;\|&#947;&#948; | {size} | " + gene.replace("_", r"\_") in card.text
    for part in (r"\[T\](x)", "\\--- license: mit ---\n", r"\# {name} &lt;img src=x&gt;", r"| n\_genes | 100 |"):
        assert part in card.text
    assert ", ".join(model.genes) in card.text.replace("\\", "")
    assert not any(name in card.text.replace("\\", "") for name in model.adata.obs_names)


def test_nothing_is_written_for_a_bad_licence_or_an_untrained_model(trained, model_class, cells, tmp_path):
    with pytest.raises(ValueError, match="identifier"):
        trained.to_hub_model(tmp_path / "hub", license="mit\ntags: []")
    model_class.setup_anndata(cells)
    with pytest.raises(RuntimeError, match="not trained"):
        model_class(cells).to_hub_model(tmp_path / "hub")
    assert not (tmp_path / "hub").exists()


def test_push_and_pull_give_a_working_model(trained, model_class, query, api, tmp_path):
    (token := tmp_path / "token").write_text("for-the-mock\n")
    hub = trained.to_hub_model(tmp_path / "hub")
    hub.push_to_huggingface_hub("lab/atlas", str(token), True, {"private": True}, "lab/all", commit_message="First")
    api.assert_called_once_with(token="for-the-mock")
    api.return_value.create_repo.assert_called_once_with("lab/atlas", private=True)
    api.return_value.add_collection_item.assert_called_once()
    assert names_in(api.remote) == FILES
    pulled = model_class.pull_from_hub("lab/atlas", revision="v1")
    assert api.download.call_args.kwargs["revision"] == "v1"
    labels, expected = (model_class.load_query_data(query, each).predict() for each in (pulled, trained))
    assert labels.equals(expected)


def test_cells_travel_only_when_asked(trained, model_class, api, tmp_path):
    hub = trained.to_hub_model(tmp_path / "hub", save_anndata=True)
    hub.push_to_huggingface_hub("lab/atlas", push_anndata=False)
    assert names_in(api.remote) == FILES
    assert model_class.pull_from_hub("lab/atlas").adata is None
    hub.push_to_huggingface_hub("lab/atlas")
    assert model_class.pull_from_hub("lab/atlas").predict().equals(trained.predict())
    assert model_class.pull_from_hub("lab/atlas", pull_anndata=False).adata is None


def test_other_files_in_the_folder_are_never_uploaded(trained, api, tmp_path, monkeypatch):
    trained.save(folder := tmp_path / "hub", save_anndata=True)
    (folder / "patients.csv").write_text("private")
    for hub in (trained.to_hub_model(folder, overwrite=True), GraphHubModel(folder)):
        hub.push_to_huggingface_hub("lab/atlas")
        assert names_in(api.remote) == FILES
        assert hub.adata is None
    monkeypatch.setitem(sys.modules, "boto3", boto3 := MagicMock())
    hub.push_to_s3("bucket", "atlas")
    assert {Path(call.args[0]).name for call in boto3.client().upload_file.call_args_list} == FILES


@pytest.mark.filterwarnings("ignore:::mudata")
def test_a_mudata_is_shared_with_its_proteins(fit, model_class, mdata, api, tmp_path):
    model = fit(mdata, modalities={"rna_layer": "rna", "protein_layer": "adt"}, batch_key=None, max_epochs=2)
    model.to_hub_model(tmp_path / "hub", save_anndata=True).push_to_huggingface_hub("lab/cite")
    assert names_in(api.remote) == FILES | {"mdata.h5mu"}
    pulled = GraphHubModel.pull_from_huggingface_hub("lab/cite")
    assert "## Proteins" in pulled.model_card.text
    assert pulled.model.predict().equals(model.predict())


def test_a_strangers_repository_runs_no_code(trained, model_class, api, tmp_path, monkeypatch):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    trained.to_hub_model(api.remote, overwrite=True)
    (tmp_path / "planted.py").write_text(f"import os; os.mkdir({str(tmp_path / 'ran')!r})")
    monkeypatch.syspath_prepend(tmp_path)
    metadata = json.loads((api.remote / METADATA).read_text())
    (api.remote / METADATA).write_text(json.dumps(metadata | {"model_parent_module": "planted"}))
    pulls = model_class.pull_from_hub, lambda name: GraphHubModel.pull_from_huggingface_hub(name).model
    assert [type(pull("lab/atlas")) for pull in pulls] == [model_class] * 2
    torch.save(MakesFolder(), api.remote / "model.pt")
    for pull in pulls:
        with pytest.raises(ValueError, match="could run code"):
            pull("lab/atlas")
    assert not (tmp_path / "ran").exists()


def test_the_missing_extra_is_named(trained, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    for call in (lambda: trained.to_hub_model(tmp_path / "hub"), lambda: trained.pull_from_hub("lab/atlas")):
        with pytest.raises(ImportError, match=r"\[hub\]"):
            call()
