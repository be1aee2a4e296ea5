"""A catalog in Redis. This process keeps no table that grows with the catalog."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain

import numpy as np

from evenrank.catalog.attributes import attribute_name
from evenrank.catalog.changes import Change
from evenrank.catalog.keys import Keys, Rows, key_of
from evenrank.catalog.table import Item, ItemTable
from evenrank.errors import NotNumeric
from evenrank.retrieval.vector_sets.editing import apply_to
from evenrank.retrieval.vector_sets.fanout import Fanout
from evenrank.retrieval.vector_sets.layout import Manifest, state_of
from evenrank.retrieval.vector_sets.rare_filters import RareFilters
from evenrank.retrieval.vector_sets.records import NUMBERS, FetchedItems, Kinds, element_of
from evenrank.storage.redis.nodes import Nodes

CHANGES_AT_ONCE = 500
SCAN_ITEMS = 2_000


class RedisCatalog:
    remote = True
    drift = 0.0  # vector sets take changes in place

    def __init__(self, nodes: Nodes, manifest: Manifest, timeout: float, strict: bool = False) -> None:
        """A `strict` catalog raises Unavailable where another would give degraded candidates."""
        self._nodes, self._timeout, self._strict = nodes, timeout, strict
        self._parts, self.random_cosine = manifest.layout.partitions(), manifest.random_cosine
        self.name, self.tones = manifest.layout.name, manifest.layout.tones
        self.dimensions = manifest.dimensions
        self.tone_directions = np.array(manifest.tone_directions, np.float32).reshape(-1, self.dimensions)
        self.kinds: Kinds = {}
        self.rare_filters = RareFilters([])
        self.refresh()

    def refresh(self) -> None:
        """Learn what other workers have applied, or what a failover has undone."""
        calls = [part.get([]) for part in self._parts]
        calls += [(part.slot, ("VCARD", key)) for part in self._parts for key in part.sets]
        replies = self._nodes.read(calls)
        states, kinds = [state_of(reply[0]) for reply in replies[: len(self._parts)]], Kinds()
        for name, kind in chain.from_iterable(state.kinds.items() for state in states):
            kinds[name] = kinds.get(name, 0) | kind
        sizes = np.reshape(replies[len(self._parts) :], (len(self._parts), -1))
        self.kinds, self._sizes, self.size = kinds, sizes.tolist(), int(sizes.sum())
        if (applied := [state.applied for state in states]) != self.rare_filters.applied:
            self.rare_filters = RareFilters(applied)
        self.applied = min(applied)

    def fanout(self) -> Fanout:
        return Fanout(self._nodes, self._parts, self._sizes, self._timeout, self._strict)

    def table_of(self, records: Iterable[bytes | None]) -> FetchedItems:
        return FetchedItems(self.tones, self.dimensions, self.kinds, filter(None, records))

    def _records(self, item_ids: list[str]) -> list[bytes | None]:
        return self.fanout().require([element_of(key_of(item_id)) for item_id in item_ids])

    def item(self, item_id: str) -> Item | None:
        return self.table_of(self._records([item_id])).get(item_id)

    def unknown(self, item_ids: list[str]) -> list[str]:
        records = self._records(item_ids)
        return [item_id for item_id, record in zip(item_ids, records, strict=True) if record is None]

    def gather(self, keys: Keys) -> tuple[ItemTable, Rows]:
        fanout = self.fanout()
        fanout.fetch(map(element_of, keys.tolist()))
        table = self.table_of(fanout.records.values())
        return table, table.index.rows(keys)

    def scan(self) -> Iterator[tuple[ItemTable, Rows]]:
        """Pages by ranges of names. Unlike a cursor, those survive a failover and never repeat an item."""
        for slot, key in ((part.slot, key) for part in self._parts for key in part.sets):
            start = b"-"
            while names := self._nodes.read([(slot, ("VRANGE", key, start, "+", SCAN_ITEMS))])[0]:
                fanout = Fanout(self._nodes, self._parts, [], self._nodes.timeout, strict=True)
                fanout.fetch(names)
                table, start = self.table_of(fanout.records.values()), b"(" + names[-1]
                yield table, np.arange(table.rows)

    @property
    def attribute_names(self) -> Collection[str]:
        return self.kinds.keys()

    def check_attribute(self, name: str, numeric: bool = False) -> None:
        self.table_of([]).attribute(name)
        if numeric and not self.kinds[attribute_name(name)] & NUMBERS:
            raise NotNumeric(name)

    def apply(self, changes: Iterable[Change], through: int = 0) -> None:
        """`changes` are all the valid ones after `applied`. Any others up to `through` are skipped for good."""
        after = self.applied
        fresh = [change for change in changes if change.sequence > after]
        for start in range(0, len(fresh), CHANGES_AT_ONCE):
            some = fresh[start : start + CHANGES_AT_ONCE]
            apply_to(self._nodes, self._parts, self.table_of, some, after=after, through=some[-1].sequence)
            after = some[-1].sequence
        if through > after:
            apply_to(self._nodes, self._parts, self.table_of, [], after=after, through=through)
        self.refresh()
