import numpy as np

from scvi_graph.preprocessing._components import fit_components
from scvi_graph.settings import Settings


def test_a_rare_group_gets_a_component_only_if_its_gap_is_clear():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], [1990, 10])
    values = rng.standard_normal((2000, 300), dtype=np.float32)
    values[groups == 1, :20] += 1.5
    settings = Settings().updated({"whitening": 0})

    def share_held(is_clear):
        weights, explained = np.ones(2000, dtype=np.float32), np.ones(300, dtype=np.float32)
        found = fit_components(values.copy(), weights, [], groups, np.array(is_clear), explained, settings, 3, rng)
        return np.square(found[:20].sum(axis=0)).sum() / 20

    assert share_held([True, False]) < 0.3
    assert share_held([True, True]) > 0.5
