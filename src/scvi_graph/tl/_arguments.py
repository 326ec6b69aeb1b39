"""Checks of plain arguments."""

from collections.abc import Collection
from math import inf

__all__ = ["check_choice", "check_range"]


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} cannot be {value!r}. Choose from {list(choices)}.")


def check_range(name: str, value: float | None, lowest: float, highest: float = inf) -> None:
    """Refuse a number outside a closed range. None stands for no value, and passes."""
    if value is not None and not lowest <= value <= highest:
        bounds = f"at least {lowest}" if highest == inf else f"between {lowest} and {highest}"
        raise ValueError(f"{name} must be {bounds}, not {value}.")
