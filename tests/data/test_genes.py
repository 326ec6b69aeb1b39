import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from scvi_graph.data._genes import match_names

pytestmark = pytest.mark.filterwarnings("ignore:Variable names")


def genes(names):
    return AnnData(var=pd.DataFrame(index=list(names)))


def test_names_are_matched_by_position_or_missing():
    assert match_names(tuple("abc"), genes("cxa"), None, "genes").tolist() == [2, -1, 0]
    assert match_names(tuple("aab"), genes("aab"), None, "genes").tolist() == [0, 1, 2]


@pytest.mark.parametrize(("known", "given"), [("aab", "ba"), ("acb", "baa")])
def test_a_repeated_name_is_refused_if_needed_and_otherwise_missing(known, given):
    assert match_names(tuple(known), genes(given), np.array([2]), "genes").tolist() == [-1, -1, 0]
    with pytest.raises(ValueError, match="repeated: 'a'"):
        match_names(tuple(known), genes(given), np.array([0, 2]), "genes")
