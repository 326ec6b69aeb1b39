import inspect
import re

import pytest

from scvi_graph import datasets, pl, tl


@pytest.mark.parametrize("namespace", [tl, pl, datasets])
def test_every_public_parameter_is_documented_in_order(namespace):
    for name in namespace.__all__:
        function = getattr(namespace, name)
        section = inspect.getdoc(function).partition("Parameters\n----------\n")[2].partition("\n\nReturns")[0]
        documented = re.findall(r"^(\w+)\n {4}\S", section, re.MULTILINE)
        assert documented == list(inspect.signature(function).parameters), name
