"""Markdown tables of means: over seeds first, then over sets."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.study import Run

_HEADINGS = {"ari": "ARI", "nmi": "NMI", "f1": "F1", "auroc": "AUROC", "found": "clusters found", "peak_gb": "peak GB"}
_DIGITS = {"found": 1, "types": 1, "seconds": 1, "peak_gb": 2, "threads": 0, "cells": 0}


def means(rows: pd.DataFrame, by: Sequence[str], values: Sequence[str]) -> pd.DataFrame:
    """Average the values that occur, and count the sets and seeds behind each row."""
    values = [value for value in values if value in rows and rows[value].notna().any()]
    groups = rows.astype(dict.fromkeys(values, float)).groupby(list(dict.fromkeys([*by, "set"])), sort=False)
    by_set = groups[values].mean().assign(seeds=groups["seed"].nunique()).groupby(list(by), sort=False)
    table = by_set[values].mean()
    if "set" not in by and rows["set"].nunique() > 1:
        table["sets"] = by_set.size()
    table = table.assign(seeds=by_set["seeds"].agg(_span)).reset_index()
    return table.sort_values(list(by), key=lambda column: pd.Series(pd.factorize(column)[0]))


def over_seeds(rows: pd.DataFrame) -> pd.DataFrame:
    """Average every number over the seeds, for each combination of the columns of text."""
    rows = rows.drop(columns="run").replace("", None).dropna(axis=1, how="all")
    groups = rows.groupby(list(rows.select_dtypes(exclude="number")), sort=False, dropna=False)
    return groups.mean().drop(columns="seed").assign(seeds=groups["seed"].nunique()).reset_index()


def spread(rows: pd.DataFrame, by: Sequence[str], across: str, values: Sequence[str]) -> pd.DataFrame:
    """Give a column for each value of `across`, whose cells are the means of `values`."""
    table = means(rows, [*by, across], values)
    cells = [" / ".join(_text(row[name], name) or "-" for name in values if name in row) for _, row in table.iterrows()]
    groups = table.assign(cell=cells).groupby(list(by), sort=False)
    wide = []
    for key, group in groups:
        counts = {
            name: _span("-".join(map(str, group[name])).split("-")) for name in ("sets", "seeds") if name in group
        }
        wide.append(dict(zip(by, key, strict=True)) | dict(zip(group[across], group["cell"], strict=True)) | counts)
    found = pd.DataFrame(wide)[[*by, *rows[across].unique(), *counts]]
    return found.rename(columns={name: f"`{name}`" for name in rows["set"]})


def markdown(table: pd.DataFrame, caption: str = "", **digits: int) -> str:
    headings = [name if name.startswith("`") else _HEADINGS.get(name, name.replace("_", " ")) for name in table]
    lines = [headings, ["---"] * len(headings)]
    lines += [[_text(value, name, digits) for name, value in row.items()] for row in table.to_dict("records")]
    return f"{caption}\n\n".lstrip() + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def listing(
    by: Sequence[str], values: Sequence[str], caption: str, condition: str = "condition", **digits: int
) -> Callable[[Run, pd.DataFrame], str]:
    """Make a report of one table of means. `condition` names that column."""
    return lambda _, rows: markdown(means(rows.rename(columns={"condition": condition}), by, values), caption, **digits)


def crossing(by: Sequence[str], across: str, values: Sequence[str], caption: str) -> Callable[[Run, pd.DataFrame], str]:
    """Make a report of one table with a column for each value of `across`."""
    return lambda _, rows: markdown(spread(rows, by, across, values), caption)


def _span(counts: Any) -> str:
    counts = list(map(int, counts))
    return str(min(counts)) if min(counts) == max(counts) else f"{min(counts)}-{max(counts)}"


def _text(value: Any, name: str, digits: dict[str, int] | None = None) -> str:
    if pd.isna(value):
        return ""
    if name == "cells":
        value = float(value)
    return (
        f"{value:,.{(_DIGITS | (digits or {})).get(name, 3)}f}"
        if isinstance(value, float | np.floating)
        else str(value)
    )
