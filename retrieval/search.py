"""What the engine asks of a retrieval back end, and what it gets."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from retrieval.catalog import Catalog, Item
from retrieval.changes import Change
from retrieval.filters import Filter
from retrieval.geometry import TYPICAL_NEIGHBOURS
from retrieval.keys import ABSENT, Keys, Rows
from retrieval.source import Depth, Seed, Source
from retrieval.tones import Tones

SPARE = 4  # candidates beyond what a list needs from each group, where relevance alone decides
POOL, POOL_SPARE = 100, 16  # where anything else has a say: the nearest eligible items, and that many spares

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
    pool: int = 0  # so many of the nearest eligible items are candidates, whatever their tones and the caps

    @property
    def spare(self) -> int:
        return POOL_SPARE if self.pool else SPARE

    @property
    def depth(self) -> Depth:
        """What is enough where every item is eligible. The DPP gives a far tone about half of a list at most."""
        spare = self.spare
        return Depth(self.k // 2 + 1 + spare, max(max(self.k, TYPICAL_NEIGHBOURS) + spare, self.pool + SPARE))


@dataclass(slots=True)
class Candidates:
    """Eligible items, most relevant first; enough of each tone for any list of k."""

    catalog: Catalog  # holds them and the seeds; it need not hold anything else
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


class Retriever(Protocol):
    name: str  # of the published catalog
    tones: Tones
    dimensions: int
    size: int
    tone_directions: NDArray[np.float32]
    applied: int  # the sequence number of the last live change taken in
    remote: bool  # whether calls wait on the network

    @property
    def source(self) -> Source: ...

    @property
    def drift(self) -> float:
        """Reaches 1 when live changes should be folded into a new snapshot."""

    @property
    def attribute_names(self) -> Collection[str]: ...

    def warm_up(self) -> None: ...

    def refresh(self) -> None:
        """Learn what other replicas have done to a catalog that they share."""

    def item(self, item_id: str) -> Item | None: ...

    def gather(self, keys: Keys) -> tuple[Catalog, Rows]:
        """A catalog that holds those items, and their rows in it; ABSENT for unknown ones."""

    def scan(self) -> Iterator[tuple[Catalog, Rows]]:
        """Every item once, a part at a time."""

    def unknown(self, item_ids: list[str]) -> list[str]: ...

    def check_attribute(self, name: str, numeric: bool = False) -> None:
        """Raise InputError unless some item has it."""

    def apply(self, changes: Iterable[Change]) -> None: ...
