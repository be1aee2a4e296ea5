"""What the engine asks of retrieval, and what it gets."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenrank.catalog.filters import Filter
from evenrank.catalog.geometry import TYPICAL_NEIGHBOURS
from evenrank.catalog.keys import ABSENT, Keys, Rows
from evenrank.catalog.table import ItemTable
from evenrank.retrieval.source import Depth, Seed

POOL = 100  # where more than relevance has weight, utility sees this many of the nearest eligible items
SPARE, POOL_SPARE = 4, 16  # candidates of each group beyond what a list can use, without and with a pool

type MaxPer = tuple[tuple[str, int], ...]  # attributes, and how many items may share a value of each


@dataclass(slots=True)
class Search:
    seeds: list[Seed]
    k: int
    floor: float
    excluded: Keys
    groups: NDArray[np.bool_]  # which of them may appear
    filter: Filter = ()
    exclude_same: tuple[str, ...] = ()
    caps: MaxPer = ()
    pool: int = 0  # how many of the nearest eligible items to keep, regardless of tones and caps

    @property
    def spare(self) -> int:
        return POOL_SPARE if self.pool else SPARE

    @property
    def depth(self) -> Depth:
        """The depth needed if nothing is filtered out. A tone with weak matches gets half of a list at most."""
        spare = self.spare
        return Depth(self.k // 2 + 1 + spare, max(max(self.k, TYPICAL_NEIGHBOURS) + spare, self.pool + SPARE))


@dataclass(slots=True)
class Candidates:
    """Eligible items, most relevant first; enough of each tone for any list of k."""

    table: ItemTable  # holds them and the seeds; it need not hold anything else
    seed_rows: Rows  # none for a query by vector
    rows: Rows
    keys: Keys
    groups: NDArray[np.int8]
    relevance: NDArray[np.float64]
    scores: dict[str, NDArray[np.float64]]  # the source's own, by name
    more: bool  # whether further eligible items are known to exist
    degraded: bool = False  # whether a part of the catalog could not be searched

    @property
    def focal_row(self) -> int:
        """The first seed's row; ABSENT for a query by vector."""
        return int(self.seed_rows[0]) if len(self.seed_rows) else ABSENT
