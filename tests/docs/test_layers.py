"""The source keeps to the table in docs/architecture.md, and to the declared dependencies."""

import ast
import re
import sys
import tomllib
from collections import defaultdict
from importlib.metadata import packages_distributions

import pytest


@pytest.fixture(scope="module")
def table(repository):
    """Each layer, in order, with what it works on and the layers that it may import."""
    text = (repository / "docs" / "architecture.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)` \|.*\| (\w+) \|(.*)\|$", text, re.MULTILINE)
    return {layer: (material, set(re.findall(r"\w+", allowed))) for layer, material, allowed in rows}


@pytest.fixture(scope="module")
def imports(repository):
    """The dotted names that each folder or top-level module imports, also inside functions."""
    package, found = repository / "src" / "scvi_graph", defaultdict(set)
    for path in package.rglob("*.py"):
        names = found[path.relative_to(package).parts[0].removesuffix(".py")]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names.update(f"{node.module}.{alias.name}" for alias in node.names)
    del found["__init__"]
    return found


def libraries(names):
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"scvi_graph"}


def test_the_table_lists_every_layer_after_those_that_it_imports(table, imports):
    assert set(table) == set(imports)
    for position, (_, allowed) in enumerate(table.values()):
        assert allowed <= set(list(table)[:position])


def test_layers_import_only_what_the_table_allows(table, imports):
    for part, names in imports.items():
        layers = {name.split(".")[1] for name in names if re.match(r"scvi_graph\.[a-z]", name)}
        assert layers - {part, "utils", "settings"} <= table[part][1], part


def test_the_engine_knows_nothing_of_anndata(table, imports):
    containers = {"anndata", "mudata", "scanpy"}
    forbidden = {"arrays": containers | {"lightning", "scvi"}, "tensors": containers}
    for layer, (material, _) in table.items():
        if layer != "utils":  # It writes h5ad files for the layers below.
            assert not libraries(imports[layer]) & forbidden.get(material, set()), layer


def test_every_imported_library_is_declared(repository, imports):
    project = tomllib.loads((repository / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["hub"]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    providers = packages_distributions()
    for library in libraries(set().union(*imports.values())):
        assert declared & {name.lower().replace("_", "-") for name in providers[library]}, library
