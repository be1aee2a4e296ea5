"""A catalog in a snapshot on this machine, with the live changes made since."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from evenrank.catalog.changes import Change, changed_items, declared
from evenrank.catalog.keys import ABSENT, Keys, Rows
from evenrank.catalog.snapshot import Snapshot
from evenrank.catalog.table import Item, ItemTable, batch_of
from evenrank.errors import NotNumeric


class LocalCatalog:
    remote = False

    def __init__(self, snapshot: Snapshot, applied: int = 0) -> None:
        self.name, self.table, self.applied = snapshot.folder.name, snapshot.table, applied
        self.tones, self.dimensions = snapshot.table.tones, snapshot.table.dimensions
        self.size = snapshot.table.rows
        self.tone_directions = snapshot.geometry.tone_directions()
        self.snapshot, self._indexed = snapshot, snapshot.table.rows
        self.unfolded = 0  # counts the live changes that the snapshot lacks
        self._moved = 0  # the rows that they added or removed

    def refresh(self) -> None:
        """Nobody else changes this process's catalog."""

    @property
    def drift(self) -> float:
        """Live changes as a share of what the snapshot can carry before requests slow down."""
        indexed = self._indexed
        return max(self._moved / max(200, indexed / 100), self.unfolded / max(10_000, indexed / 10))

    def item(self, item_id: str) -> Item | None:
        return self.table.get(item_id)

    def gather(self, keys: Keys) -> tuple[ItemTable, Rows]:
        return self.table, self.table.index.rows(keys)

    def scan(self) -> Iterator[tuple[ItemTable, Rows]]:
        yield self.table, np.flatnonzero(self.table.alive.values)

    def unknown(self, item_ids: list[str]) -> list[str]:
        return [item_id for item_id in item_ids if self.table.find(item_id) == ABSENT]

    @property
    def attribute_names(self) -> Collection[str]:
        return self.table.attributes.keys()

    def check_attribute(self, name: str, numeric: bool = False) -> None:
        if not self.table.attribute(name).numbers.used and numeric:
            raise NotNumeric(name)

    def apply(self, changes: Iterable[Change]) -> None:
        fresh = [change for change in changes if change.sequence > self.applied]
        if not fresh:
            return
        table, added = self.table, []
        changed = changed_items(fresh, self.item, self.tones, self.dimensions, table.file_tones)
        table.declare(declared(fresh))
        for item_id, item in changed.items():
            if (row := table.find(item_id)) != ABSENT:
                stays = item and item.group == table.groups.array[row]
                if item and stays and np.array_equal(item.vector, table.vectors.array[row]):
                    table.edit(row, item.label, item.attributes)
                    continue
                table.alive.array[row] = False
            self._moved += 1
            if item:
                added.append(item)
        if added:
            table.append(batch_of(added))
        self.size = int(np.count_nonzero(table.alive.values))
        self.applied = fresh[-1].sequence
        self.unfolded += len(fresh)
