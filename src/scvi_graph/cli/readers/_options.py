from dataclasses import dataclass
from pathlib import Path
from typing import Literal

__all__ = ["ReadOptions"]


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about the inputs. Each field is the command-line option of the same name."""

    layer: str | None = None
    use_raw: bool = False
    modality: str | None = None
    genome: str | None = None
    genes_in: Literal["rows", "columns"] | None = None
    decimal: Literal["point", "comma"] | None = None
    min_counts: float | None = None
    metadata: Path | None = None
    batch_key: str | None = None
    label_key: str | None = None
