"""The names of a model's clusters at each level."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from scvi_graph.clustering import LEVELS, SUBTYPE, TYPE, Hierarchy
from scvi_graph.settings import is_count

type Level = Literal["class", "type", "subtype"]


@dataclass(frozen=True)
class Clusters:
    """Each leaf's cluster, and the clusters' names. Clusters that share a name are one."""

    of_leaves: np.ndarray
    names: pd.Index

    @classmethod
    def numbered(cls, hierarchy: Hierarchy, n_clusters: Any) -> Self:
        """Cut a hierarchy into any number of clusters."""
        n_leaves = len(hierarchy.sizes)
        if not is_count(n_clusters) or n_clusters > n_leaves:
            raise ValueError(
                f"This fit has levels of 1 to {n_leaves} clusters, not {n_clusters!r}. For more, make a new model."
            )
        return cls(hierarchy.cut_into(n_clusters), pd.RangeIndex(n_clusters).astype(str))


@dataclass(frozen=True)
class ClusterNames:
    """For the levels at which the user changed something: each cluster's number and name, by falling size."""

    changed: dict[str, dict[str, str]] = field(default_factory=dict)

    def clusters(self, hierarchy: Hierarchy, level: str) -> Clusters:
        """Give the named clusters of a level."""
        codes, names = pd.factorize(pd.Index(self._at(hierarchy, level).values()))
        return Clusters(codes[hierarchy.cut(LEVELS.index(level))], names)

    def renamed(self, hierarchy: Hierarchy, level: str, names: Mapping[Any, str] | pd.Series) -> Self:
        """Give some clusters new names, by number or by present name."""
        present, wanted = self._at(hierarchy, level), {str(key): name for key, name in names.items()}
        if unknown := wanted.keys() - {*present, *present.values()}:
            raise ValueError(f"There are no clusters {sorted(unknown)}. The clusters are {list(present.values())}.")
        if any(pd.isna(name) or not str(name).strip() for name in wanted.values()):
            raise ValueError("A cluster's name cannot be missing or blank. Leave it out to keep its present name.")
        # A key that is some cluster's present name means that cluster, not the one with that number.
        by_number = {key: name for key, name in wanted.items() if key not in present.values()}
        new = {number: str(wanted.get(old, by_number.get(number, old))) for number, old in present.items()}
        return type(self)(self.changed | {level: new})

    def split(self, hierarchy: Hierarchy, cluster: Any) -> tuple[Self, Hierarchy]:
        """Make types of the parts of one type. The parts of "3" are named "3.0", "3.1" and so on, by falling size."""
        types = self.clusters(hierarchy, "type")
        if str(cluster) not in types.names:
            raise ValueError(f"There is no cluster {cluster!r}. The clusters are {list(types.names)}.")
        deeper = hierarchy.deepened(types.of_leaves == types.names.get_loc(str(cluster)))
        if deeper.n_clusters() == hierarchy.n_clusters():
            raise ValueError(f"Cluster {cluster!r} has too few cells to be split.")
        changed = dict(self.changed)
        for level in (TYPE, SUBTYPE):
            before = list(self._at(hierarchy, LEVELS[level]).items())
            parents = pd.Series(hierarchy.cut(level)).groupby(deeper.cut(level)).first()
            entries = [before[parent] for parent in parents]
            names = pd.Series([name for _, name in entries]).where(parents.duplicated(keep=False))
            if level == TYPE:
                names = pd.Series([name if name == str(cluster) else None for _, name in entries])
            suffixes = ["" if pd.isna(part) else f".{part:.0f}" for part in names.groupby(names).cumcount()]
            changed[LEVELS[level]] = {
                number + suffix: name + suffix for (number, name), suffix in zip(entries, suffixes, strict=True)
            }
        return type(self)(changed), deeper

    def _at(self, hierarchy: Hierarchy, level: str) -> dict[str, str]:
        if level not in LEVELS:
            raise ValueError(f"`level` must be one of {list(LEVELS)}, not {level!r}.")
        numbers = map(str, range(hierarchy.n_clusters(LEVELS.index(level))))
        return self.changed.get(level) or {number: number for number in numbers}
