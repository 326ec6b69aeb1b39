from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

from scvi_graph import tl
from scvi_graph.utils import extras

needs_liana = pytest.mark.skipif(find_spec("liana") is None, reason="needs the extra 'communication'")


def test_the_missing_extra_is_named(cells, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"uv pip install .*\[communication\]"):
        tl.communication(cells)


@needs_liana
@pytest.mark.slow
def test_a_planted_pair_is_scored_by_cellchats_formula(cells, normalized):
    pairs = pd.DataFrame({"ligand": ["g0", "g1", "g2", "absent"], "receptor": ["g10", "g11_g12", "g199", "g13"]})
    table = tl.communication(cells, resource=pairs, n_permutations=20).set_index("receptor")
    assert sorted(table.index) == ["g10", "g11_g12"]
    assert table.loc["g10", ["source", "target", "ligand", "p_value"]].tolist() == ["a", "b", "g0", 0]
    logs = np.log1p(normalized)
    sent, received = (
        np.quantile(logs[cells.obs["cluster"] == group, gene], [0.25, 0.5, 0.5, 0.75]).mean()
        for group, gene in (("a", 0), ("b", 10))
    )
    product = sent * received / logs[:, [0, 1, 10, 11, 12]].max() ** 2
    assert table.loc["g10", "score"] == pytest.approx(product / (0.5 + product), rel=1e-4)


@needs_liana
@pytest.mark.slow
def test_silent_pairs_give_no_rows_and_foreign_genes_an_error(cells):
    assert tl.communication(cells, resource=pd.DataFrame({"ligand": ["g0"], "receptor": ["g199"]})).empty
    with pytest.raises(ValueError, match="same species"):
        tl.communication(cells)
    with pytest.raises(ValueError, match="has 10 cells"):
        tl.communication(cells[:12], resource=pd.DataFrame({"ligand": ["g0"], "receptor": ["g1"]}))
