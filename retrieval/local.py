"""A catalog in a snapshot on this machine, with the live changes made since."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from retrieval.additions import Additions
from retrieval.caps import compile_rules
from retrieval.catalog import Catalog, Item, batch_of
from retrieval.changes import Change, declared, outcome
from retrieval.errors import NotNumeric
from retrieval.faiss_source import FaissSource
from retrieval.keys import ABSENT, Keys, Rows
from retrieval.snapshot import Snapshot


class LocalRetriever:
    remote = False

    def __init__(self, snapshot: Snapshot, applied: int = 0) -> None:
        self.name, self.catalog, self.applied = snapshot.name, snapshot.catalog, applied
        self.tones, self.dimensions = snapshot.catalog.tones, snapshot.catalog.dimensions
        self.size = snapshot.catalog.rows
        self.tone_directions = snapshot.geometry.tone_directions()
        self._indexed = len(snapshot.table)
        self._unfolded = self._moved = 0  # live changes, and the rows that they added or killed
        self._additions = Additions(snapshot)
        self.source = FaissSource(snapshot, self._additions)

    def warm_up(self) -> None:
        compile_rules(self.catalog)
        self.source.warm_up()

    def refresh(self) -> None:
        """Nobody else changes this process's catalog."""

    @property
    def drift(self) -> float:
        """Live changes as a share of what the snapshot can carry before requests slow down."""
        indexed = self._indexed
        return max(self._moved / max(200, indexed / 100), self._unfolded / max(10_000, indexed / 10))

    def item(self, item_id: str) -> Item | None:
        row = self.catalog.find(item_id)
        return None if row == ABSENT else self.catalog.item(row)

    def gather(self, keys: Keys) -> tuple[Catalog, Rows]:
        return self.catalog, self.catalog.index.rows(keys)

    def scan(self) -> Iterator[tuple[Catalog, Rows]]:
        yield self.catalog, np.flatnonzero(self.catalog.alive.values)

    def unknown(self, item_ids: list[str]) -> list[str]:
        return [item_id for item_id in item_ids if self.catalog.find(item_id) == ABSENT]

    @property
    def attribute_names(self) -> Collection[str]:
        return self.catalog.attributes.keys()

    def check_attribute(self, name: str, numeric: bool = False) -> None:
        if not self.catalog.attribute(name).numbers.used and numeric:
            raise NotNumeric(name)

    def apply(self, changes: Iterable[Change]) -> None:
        fresh = [change for change in changes if change.sequence > self.applied]
        if not fresh:
            return
        catalog, added = self.catalog, []
        changed = outcome(fresh, self.item, self.tones, self.dimensions, catalog.file_tones)
        catalog.declare(declared(fresh))
        for item_id, item in changed.items():
            if (row := catalog.find(item_id)) != ABSENT:
                stays = item and item.group == catalog.groups.array[row]
                if item and stays and np.array_equal(item.vector, catalog.vectors.array[row]):
                    catalog.edit(row, item.label, item.attributes)
                    continue
                catalog.alive.array[row] = False
            self._moved += 1
            if item:
                added.append(item)
        if added:
            catalog.append(batch_of(added))
        self._additions.refresh()
        self.size = int(np.count_nonzero(catalog.alive.values))
        self.applied = fresh[-1].sequence
        self._unfolded += len(fresh)
