"""Dataclasses of arrays as plain dictionaries of tensors, which torch loads without running any code."""

import pickle
import warnings
import zipfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
import torch


def to_plain(value: Any) -> Any:
    """Turn dataclasses into dictionaries, numeric arrays into tensors, and other arrays into lists."""
    if is_dataclass(value):
        return {field.name: to_plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {to_plain(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return torch.tensor(value.copy()) if value.dtype.kind in "biuf" else [str(item) for item in value]
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def from_plain(value: Any, kind: Any) -> Any:
    """Undo `to_plain`, guided by a type annotation."""
    if value is None:
        return None
    if isinstance(kind, UnionType):
        return from_plain(value, get_args(kind)[0])
    if is_dataclass(kind):
        kinds = get_type_hints(kind)
        return kind(**{name: from_plain(item, kinds[name]) for name, item in value.items()})  # type: ignore[operator]
    if get_origin(kind) is dict:
        return {key: from_plain(item, get_args(kind)[1]) for key, item in value.items()}
    if get_origin(kind) in (list, tuple):
        return get_origin(kind)(from_plain(item, get_args(kind)[0]) for item in value)
    return value.cpu().numpy() if kind is np.ndarray else value


def read_plain(path: Path) -> Any:
    """Read a file of `torch.save`, or raise a `ValueError` if it is damaged or holds more than plain values."""
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
            # torch writes the archive's checksums, but does not read them.
            if (part := zipfile.ZipFile(file).testzip()) is not None:
                raise zipfile.BadZipFile(f"the checksum of {part} is wrong")
            return content
        except pickle.UnpicklingError:
            raise ValueError(
                f"{path} was not loaded: it is damaged, or holds Python objects that could run code. "
                "A file saved by scvi-graph holds only numbers and text."
            ) from None
        except MemoryError:
            raise
        except Exception as error:  # Stray bytes can make the unpickler raise nearly anything.
            raise ValueError(f"{path} cannot be read; it may be damaged or incomplete ({error}).") from None
