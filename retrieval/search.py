"""What the engine asks of a retrieval back end, and what it gets."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from retrieval.catalog import Catalog, Item
from retrieval.changes import Change
from retrieval.filters import Filter
from retrieval.keys import Keys, Rows
from retrieval.tones import Tones

SPARE = 4  # candidates beyond what a list needs from each group, for utility to choose from


@dataclass(slots=True)
class Search:
    focal: str | NDArray[np.float32]  # an id, or a unit vector
    k: int
    floor: float
    excluded: Keys
    groups: NDArray[np.bool_]  # which of them may appear
    filter: Filter = ()
    exclude_same: tuple[str, ...] = ()
    caps: tuple[tuple[str, int], ...] = ()
    spare: int = SPARE


@dataclass(slots=True)
class Candidates:
    """Eligible items, nearest first; enough of each tone for any list of k."""

    catalog: Catalog  # holds them and the focal item; it need not hold anything else
    focal_row: int  # ABSENT for a query by vector
    rows: Rows
    keys: Keys
    groups: NDArray[np.int8]
    cosines: NDArray[np.float64]
    relevance: NDArray[np.float64]
    more: bool  # whether further eligible items are known to exist
    degraded: bool = False  # whether a part of the catalog could not be searched


class Retriever(Protocol):
    name: str  # of the published catalog
    tones: Tones
    dimensions: int
    size: int
    tone_directions: NDArray[np.float32]
    applied: int  # the sequence number of the last live change taken in
    remote: bool  # whether calls wait on the network

    @property
    def drift(self) -> float:
        """Reaches 1 when live changes should be folded into a new snapshot."""

    @property
    def attribute_names(self) -> Collection[str]: ...

    def warm_up(self) -> None: ...

    def refresh(self) -> None:
        """Learn what other replicas have done to a catalog that they share."""

    def retrieve(self, search: Search) -> Candidates: ...

    def item(self, item_id: str) -> Item | None: ...

    def gather(self, keys: Keys) -> tuple[Catalog, Rows]:
        """A catalog that holds those items, and their rows in it; ABSENT for unknown ones."""

    def scan(self) -> Iterator[tuple[Catalog, Rows]]:
        """Every item once, a part at a time."""

    def unknown(self, item_ids: list[str]) -> list[str]: ...

    def check_attribute(self, name: str, numeric: bool = False) -> None:
        """Raise InputError unless some item has it."""

    def apply(self, changes: Iterable[Change]) -> None: ...
