"""The table in which a user names clusters."""

from os import PathLike
from pathlib import Path

from scvi_graph.io._columns import listed, read_text_table
from scvi_graph.io._formats import naming_errors


def read_cluster_names(path: str | PathLike[str]) -> dict[str, str]:
    """Read the names of clusters, for `rename_clusters`.

    Parameters
    ----------
    path
        A table with the columns `cluster` and `name`, as the report saves it. Rows with no name are left out.
    """
    with naming_errors(Path(path)):
        table = read_text_table(Path(path), "cluster").rename(columns=str.lower)
        if [list(table).count(heading) for heading in ("cluster", "name")] != [1, 1]:
            raise ValueError(f"its first line must have the headings 'cluster' and 'name', not {listed(table)}.")
        table = table.loc[table["name"] != "", ["cluster", "name"]].drop_duplicates()
        if table.empty:
            raise ValueError("it names no cluster. Fill in the column 'name'.")
        if len(repeated := table[table["cluster"].duplicated()]):
            raise ValueError(f"line {repeated.index[0]} gives cluster {repeated.iloc[0, 0]!r} a second name.")
    return dict(zip(table["cluster"], table["name"], strict=True))
