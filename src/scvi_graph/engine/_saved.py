"""An engine as plain values and tensors. A change here needs a new format, and a migration to it."""

from typing import Any

import numpy as np

from scvi_graph.engine._engine import Engine, Fitted, QueryEngine, build_module
from scvi_graph.module import Sizes
from scvi_graph.settings import Settings
from scvi_graph.utils.serialization import from_plain, to_plain

_PARTS = {"settings": Settings, "n_clusters": int, "genes": np.ndarray, "state": Fitted}


def to_saved(engine: Engine) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give an engine's description, and a copy of its weights."""
    parts = {name: value for name, value in vars(engine).items() if name != "module"} | {"sizes": engine.module.sizes}
    return to_plain(parts), {name: value.cpu().clone() for name, value in engine.module.state_dict().items()}


def from_saved(saved: dict[str, Any], weights: dict[str, Any]) -> Engine:
    """Undo `to_saved`."""
    parts = {name: from_plain(saved[name], kind) for name, kind in _PARTS.items()}
    module = build_module(saved["method"], from_plain(saved["sizes"], Sizes), parts["settings"])
    module.load_state_dict(weights)
    if "n_frozen" in saved:
        return QueryEngine(saved["method"], module=module, n_frozen=tuple(saved["n_frozen"]), **parts)
    return Engine(saved["method"], module=module, **parts)
