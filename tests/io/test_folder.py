import signal
from pathlib import Path

import pytest

from scvi_graph.io import results_folder


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def run(out, files, overwrite=False, sources=(), error=None):
    with results_folder(out, overwrite, sources) as staging:
        write(staging, files)
        if error is not None:
            raise error


OLD = {"report.html": "old", "model/model.pt": "old", "enrichment.csv": "old"}
OWN = {"notes.txt": "mine", "model/card.md": "mine"}
NEW = {"report.html": "new", "model/model.pt": "new"}


def test_results_join_the_users_files(tmp_path):
    write(tmp_path, OWN)
    run(tmp_path, NEW)
    assert contents(tmp_path) == OWN | NEW
    assert not list(tmp_path.glob("incomplete-*"))


def test_results_are_replaced_only_when_told_and_then_all_are(tmp_path):
    write(tmp_path, OLD | OWN)
    with pytest.raises(ValueError, match="`overwrite=True`"):
        run(tmp_path, NEW)
    assert contents(tmp_path) == OLD | OWN
    run(tmp_path, NEW, overwrite=True)
    assert contents(tmp_path) == OWN | NEW


@pytest.mark.parametrize("error", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failure_keeps_the_old_results_and_the_new_model(tmp_path, error):
    write(tmp_path, OLD)
    with pytest.raises(type(error), match="incomplete-"):
        run(tmp_path, {"model/model.pt": "new"}, overwrite=True, error=error)
    (kept,) = tmp_path.glob("incomplete-*")
    assert contents(tmp_path) == OLD | {f"{kept.name}/model/model.pt": "new"}


def test_an_early_failure_leaves_no_trace(tmp_path):
    with pytest.raises(ValueError, match="bad input"):
        run(tmp_path / "a" / "b", {}, error=ValueError("bad input"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("source", ["enrichment.csv", "model", "."])
def test_an_input_is_never_replaced(tmp_path, source):
    write(tmp_path, OLD)
    with pytest.raises(ValueError, match="one of the inputs"):
        run(tmp_path, NEW, overwrite=True, sources=[tmp_path / source])
    assert contents(tmp_path) == OLD


def test_a_model_is_kept_unless_another_replaces_it(tmp_path):
    write(tmp_path, OLD)
    run(tmp_path, {"report.html": "new"}, overwrite=True)
    assert contents(tmp_path) == {"report.html": "new", "model/model.pt": "old"}


def test_any_file_is_moved_in_but_replaces_one_only_when_told(tmp_path):
    run(tmp_path, {"notes.txt": "first"})
    with pytest.raises(ValueError, match="already exists"):
        run(tmp_path, {"notes.txt": "second"})
    assert contents(tmp_path)["notes.txt"] == "first"


def test_a_signal_never_leaves_old_and_new_results_mixed(tmp_path, monkeypatch):
    def interrupted(source, target, replace=Path.replace):
        signal.raise_signal(signal.SIGINT)
        return replace(source, target)

    write(tmp_path, OLD)
    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, NEW, overwrite=True)
    assert contents(tmp_path) == NEW
