"""A published catalog with its live changes, wherever it is kept. Searching it is the job of a source."""

from collections.abc import Collection, Iterable, Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from evenrank.catalog.changes import Change
from evenrank.catalog.keys import Keys, Rows
from evenrank.catalog.table import Item, ItemTable
from evenrank.catalog.tones import Tones


class Catalog(Protocol):
    name: str  # of the published catalog
    tones: Tones
    dimensions: int
    size: int
    tone_directions: NDArray[np.float32]
    applied: int  # the sequence number of the last live change applied
    remote: bool  # whether calls wait on the network

    @property
    def drift(self) -> float:
        """Reaches 1 when live changes should be folded into a new snapshot."""

    @property
    def attribute_names(self) -> Collection[str]: ...

    def refresh(self) -> None:
        """Learn what other replicas have done to a catalog that they share."""

    def item(self, item_id: str) -> Item | None: ...

    def gather(self, keys: Keys) -> tuple[ItemTable, Rows]:
        """A table that holds those items, and their rows in it; ABSENT for unknown ones."""

    def scan(self) -> Iterator[tuple[ItemTable, Rows]]:
        """Every item once, a part at a time."""

    def unknown(self, item_ids: list[str]) -> list[str]: ...

    def check_attribute(self, name: str, numeric: bool = False) -> None:
        """Raise InputError unless some item has it."""

    def apply(self, changes: Iterable[Change]) -> None: ...
