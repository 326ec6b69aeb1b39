"""The shape that results share."""

from collections.abc import Mapping, Sequence

import pandas as pd

__all__ = ["stack_groups"]


def stack_groups(tables: Mapping[str, pd.DataFrame], columns: Sequence[str]) -> pd.DataFrame:
    """Stack each group's table under a first column `group`. Without any rows, the columns are still there."""
    filled = [table.assign(group=group) for group, table in tables.items() if len(table)]
    return (pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()).reindex(columns=["group", *columns])
