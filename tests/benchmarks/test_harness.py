import inspect
import re

import anndata
import numpy as np
import pandas as pd
import pytest
import scvi

from scvi_graph import datasets, pl, tl


@pytest.fixture
def command(harness, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(scvi.settings, "_seed", scvi.settings.seed)
    for name, n_batches in (("one", 1), ("two", 2)):
        datasets.simulate(200, 150, 3, n_batches=n_batches, type_effect=3).write_h5ad(tmp_path / f"{name}.h5ad")

    def run(line):
        places = ["--data", str(tmp_path), "--out", str(tmp_path / "out"), "--max-epochs", "2"]
        assert harness("cli").main([*line.split(), *places]) == 0
        tables, log = capsys.readouterr()
        return tables, len(re.findall(r"seed \d \(", log))

    return run


def test_results_are_kept_resumed_and_dropped(command, tmp_path):
    selection = "--methods SCMGCA --parts scores --sets one two"
    tables, n_measured = command(f"{selection} --seeds 0")
    assert n_measured == 2
    assert "Means, single-batch" in tables
    assert "| mixing |" in tables
    assert all(float(ari) > 0.9 for ari in re.findall(r"\| SCMGCA \| cut at k \| (\S+) \|", tables) or [0])
    rows = pd.read_csv(tmp_path / "out" / "quality-scores.csv")
    assert rows["set"][rows["clusters"] == "type"].tolist() == ["one", "two"]
    assert (tmp_path / "out" / "quality-scores.png").exists()

    assert command(f"{selection} --seeds 0") == (tables, 0)
    assert command("--table") == (tables, 0)
    tables, n_measured = command(f"{selection} --seeds 0 1 --sets one")
    assert n_measured == 1
    assert re.search(r"\| SCMGCA \| cut at k .* \| 2 \|\n", tables)
    assert "single-batch" not in command("--table --fresh SCMGCA --sets one")[0]
    assert "multi-batch" in command("--table")[0]


def test_ablations_run_by_name(command):
    tables, n_measured = command(
        "ablations --methods SCMGCA --seeds 0 --sets one --conditions no-network no-graph lambda-1"
    )
    assert n_measured == 2
    assert re.findall(r"^\| (\S+) \| \d", tables, re.MULTILINE) == ["no-network", "no-graph"]
    with pytest.raises(SystemExit):
        command("ablations --conditions no-such-thing")


def test_every_experiment_imports_and_every_ablation_is_a_valid_change(harness):
    assert all(harness(f"experiments.{name}").STUDIES for name in harness("experiments").NAMES)
    ablations = harness("experiments.ablations")
    changes = {name: ablations.changes("ZIGACL", name) for name in ablations.STUDIES["changes"].conditions}
    assert changes["uniform-attention"] == {"attention": "uniform"}
    assert changes["zinb-decoder"] is None


def test_every_tool_and_plot_is_timed(harness):
    source = inspect.getsource(harness("experiments.timings"))
    names = [f"tl.{name}" for name in tl.__all__] + [f"pl.{name}" for name in pl.__all__]
    assert [name for name in names if not re.search(rf"\b{name}\b", source)] == []


def test_means_weigh_sets_alike_whatever_their_seeds(harness):
    rows = pd.DataFrame({"method": "m", "set": ["a", "a", "b"], "seed": [0, 1, 0], "ari": [0.0, 0.2, 0.9]})
    found = harness("tables").means(rows, ["method"], ["ari"])
    assert found.to_dict("records") == [{"method": "m", "ari": 0.5, "sets": 2, "seeds": "1-2"}]


def test_the_calibration_error_weighs_each_bin_by_its_cells(harness):
    confidence, is_right = np.array([0.95, 1, 0.99, 0.55]), np.array([True, True, False, True])
    assert harness("scores").calibration_error(confidence, is_right) == pytest.approx((3 * (0.98 - 2 / 3) + 0.45) / 4)


def test_novel_cells_are_caught_beyond_a_threshold_and_ties_count_in_part(harness):
    caught = harness("scores").caught
    assert caught(np.array([50.5, 96.5, 200, 300]), np.arange(100), 0.05) == 0.75
    assert caught(np.zeros(10), np.zeros(100), 0.05) == pytest.approx(0.05)


@pytest.mark.filterwarnings("ignore:`n_top_genes`")
def test_drawn_cells_have_the_profile_of_their_type(harness, tmp_path, monkeypatch):
    monkeypatch.setattr(harness("large"), "_CHUNK_ENTRIES", 20_000)
    cells = datasets.simulate(150, 120, 3, type_effect=3)
    harness("large").draw_around(cells, 900, tmp_path / "drawn.h5ad")
    drawn = anndata.read_h5ad(tmp_path / "drawn.h5ad")
    assert drawn.shape == (900, 120)
    real, made = (each.to_df().groupby(each.obs["cell_type"], observed=True).mean() for each in (cells, drawn))
    assert (np.diag(np.corrcoef(real, made), 3) > 0.98).all()
