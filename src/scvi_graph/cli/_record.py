"""What `scvi-graph name` needs to know of the run whose results it rewrites."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from scvi_graph.io._folder import RECORD
from scvi_graph.report import Comparison


@dataclass
class Record:
    """The contents of `run.json`. `analysis` holds the arguments of `analyze`, and `added` is that of its results."""

    title: str
    settings: dict[str, Any]
    notes: list[str]
    analysis: dict[str, Any]
    added: dict[str, str] = field(default_factory=dict)
    #: The arguments with which `read` finds the counts again, if they were too large for `annotated.h5ad`.
    source: dict[str, Any] | None = None

    def write(self, folder: Path) -> None:
        """Save the record among the results."""
        (folder / RECORD).write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the record of a folder of results."""
        try:
            record = cls(**json.loads((folder / RECORD).read_text(encoding="utf-8")))
            if comparison := record.analysis["comparison"]:
                record.analysis["comparison"] = Comparison(**comparison)
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise ValueError(
                f"{folder} has no {RECORD} that can be read. Pass the output folder of `scvi-graph run`, of "
                "version 0.3 or later. Earlier models are renamed in Python, with `rename_clusters`."
            ) from error
        return record
