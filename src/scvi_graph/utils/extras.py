"""Optional dependencies."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def require(module_name: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that brings it."""
    if find_spec(module_name.partition(".")[0]) is None:
        # pip finds no current LIANA for Python 3.14.
        installer = "pip install uv && uv pip" if extra == "communication" else "pip"
        raise ImportError(f'This needs {module_name}. In a clone of scvi-graph, run: {installer} install ".[{extra}]"')
    return import_module(module_name)
