from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "tutorials").glob("*.ipynb"))
OFFLINE = """
import sys

def refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError(f"A tutorial must not use the network: {arguments}")

sys.addaudithook(refuse_network)
"""
#: What each notebook's text promises of its example.
PROMISES = {
    "1_cell_types": "{'B', 'T', 'Monocyte', 'Dendritic'} <= set(kept.obs['annotation'])",
    "2_samples": "scores.loc['mixing', 'corrected'] > 0.9 > scores.loc['mixing', 'uncorrected']",
    "3_subtypes": "adata.obs['class'].nunique() <= adata.obs['type'].nunique() < adata.obs['cluster'].nunique()",
    "5_reference": "((query.obs['label'] == 'unassigned') == (query.obs['cell_type'] == 'B')).mean() > 0.9",
    "6_pathways": "'Cytotoxicity' in set(pathways.query('fdr < 0.05')['term'])",
    "7_proteins": "joint.n_clusters > rna_only.n_clusters",
    "4_conditions": "sizes['is_changed'].sum() == 1 and pathways.nlargest(1, 'score')['term'].item() == 'Response'",
}

pytestmark = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_it_is_stored_without_outputs_and_has_one_line_to_change(path):
    cells = code_cells(nbformat.read(path, as_version=4))
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    assert sum(cell.source.count("# Change this line") for cell in cells) == 1


@pytest.mark.slow
def test_it_runs_offline_and_shows_what_it_says(path, tmp_path):
    notebook, new_cell = nbformat.read(path, as_version=4), nbformat.v4.new_code_cell
    notebook.cells = [new_cell(OFFLINE), *notebook.cells, new_cell(f"assert {PROMISES[path.stem]}")]
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in code_cells(notebook) for output in cell.outputs)
    assert list(tmp_path.iterdir()) == []
