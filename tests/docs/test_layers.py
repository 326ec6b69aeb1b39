"""The source keeps to the table in docs/architecture.md, and to the declared dependencies."""

import ast
import re
import sys
import tomllib
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions

import pytest


@pytest.fixture(scope="module")
def table(repository):
    """Each layer, in order, with what it works on and the layers that it may import."""
    text = (repository / "docs" / "architecture.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)` \|.*\| (\w+) \|(.*)\|$", text, re.MULTILINE)
    return {layer: (material, set(re.findall(r"\w+", allowed))) for layer, material, allowed in rows}


@pytest.fixture(scope="module")
def modules(repository):
    """The dotted names that each module imports, also inside functions."""
    source, found = repository / "src", defaultdict(set)
    for path in source.rglob("*.py"):
        names = found[".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__")]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return found


@pytest.fixture(scope="module")
def imports(modules):
    """The same for each layer."""
    found = defaultdict(set)
    for module, names in modules.items():
        if "." in module:
            found[module.split(".")[1]] |= names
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


def test_no_modules_import_each_other_in_a_circle(modules):
    def module_of(name):
        return name if name in modules else name.rpartition(".")[0]

    # The root only names what it imports on first use.
    needs = {module: set(map(module_of, names)) for module, names in modules.items() if module != "scvi_graph"}
    assert set(TopologicalSorter(needs).static_order()) >= needs.keys()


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
