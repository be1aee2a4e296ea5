"""Retrieval from a snapshot on this machine, with the live changes made since."""

from collections.abc import Collection, Iterable, Iterator

import msgspec
import numpy as np
from cachetools import LRUCache
from xxhash import xxh3_128_intdigest

from retrieval.additions import Additions
from retrieval.caps import unblocked
from retrieval.catalog import Catalog, Item, batch_of
from retrieval.changes import Change, outcome
from retrieval.errors import NotNumeric, UnknownItem
from retrieval.filters import Condition, Filter
from retrieval.geometry import TYPICAL_NEIGHBOURS
from retrieval.index import SCANNED_WHOLE, Selection
from retrieval.keys import ABSENT, NO_KEYS, Keys, Rows
from retrieval.search import Candidates, Search
from retrieval.sift import Sieve, same_as
from retrieval.snapshot import Snapshot

WIDEN_ABOVE = 0.2  # where this share of neighbours is eligible, a wider search is cheaper than a filtered one
SELECTION_BYTES = 24 << 20  # for the rows that passed recent filters
ROWS_PER_DEPTH = 500  # so many rows can be checked against the caps for the price of a search one item deeper


class LocalRetriever:
    remote = False

    def __init__(self, snapshot: Snapshot, applied: int = 0) -> None:
        self.name, self.catalog, self.applied = snapshot.name, snapshot.catalog, applied
        self.tones, self.dimensions = snapshot.catalog.tones, snapshot.catalog.dimensions
        self.size = snapshot.catalog.rows
        self.tone_directions = snapshot.geometry.tone_directions()
        self.random_cosine = snapshot.geometry.random_cosine()
        self._unfolded = self._moved = 0  # live changes, and the rows that they added or killed
        self._index, self._table, self._totals = snapshot.index, snapshot.table, snapshot.geometry.counts
        self._additions = Additions(snapshot)
        room = max(SELECTION_BYTES, 16 * len(self._table))
        self._selections = LRUCache[int, Selection](room, Selection.footprint)

    def retrieve(self, search: Search) -> Candidates:
        """Start from the table of neighbours, and search only if that leaves a group short."""
        catalog = self.catalog
        if isinstance(search.focal, str):
            if (row := catalog.find(search.focal)) == ABSENT:
                raise UnknownItem(search.focal)
            vector = catalog.vectors.array[row]
        else:
            row, vector = ABSENT, search.focal
        conditions = search.filter
        if search.exclude_same:
            conditions += same_as(catalog, row, search.exclude_same)
        sieve = Sieve(search, conditions, vector, self.random_cosine)

        depth = max(search.k, TYPICAL_NEIGHBOURS) + search.spare
        if 0 <= row < len(self._table):
            rows = self._table[row].astype(np.int64)
            searched = len(rows)
            if len(self._additions.rows):
                cell = int(self._index.lists[row]) % len(self._index.centroids)
                rows = np.concatenate((rows, self._additions.near(cell)))
            found = sieve.sift(catalog, row, rows, searched, self._totals, in_order=True)
        else:
            found = self._search(sieve, row, depth)
        if sieve.short and sieve.share >= WIDEN_ABOVE:
            wider = int(depth / sieve.share + min(len(search.excluded), search.k) / 2)
            found = self._search(sieve, row, wider, found)
        return self._dig(sieve, found, depth) if sieve.short else found

    def _search(self, sieve: Sieve, row: int, depth: int, found: Candidates | None = None) -> Candidates:
        """Every group; or, to add to what was found, the short ones."""
        groups = sieve.short_groups() if found else 1.0
        rows = self._index.search(sieve.vector, depth, groups)
        further = self._additions.nearest(sieve.vector, depth), found.rows if found else NO_KEYS
        totals = self._totals * groups if isinstance(groups, np.ndarray) else self._totals
        wider = sieve.sift(
            self.catalog, row, np.concatenate((rows, *further)), len(rows), totals, in_order=True
        )
        wider.more |= bool(found and found.more)
        return wider

    def _dig(self, sieve: Sieve, found: Candidates, depth: int) -> Candidates:
        """Search among the items that pass the filter, ever deeper, until no group is short."""
        catalog, search = self.catalog, sieve.search
        selection = self._selection(sieve.filter)
        depth += min(len(search.excluded), 500)
        added = self._additions.nearest(sieve.vector, catalog.rows if search.caps else depth, sieve.filter)
        sieve.filter, more = (), found.more  # from here on, only rows that pass are sifted
        while True:
            short = sieve.short_groups()
            rows = self._index.search_within(selection, catalog.vectors.array, sieve.vector, depth, short)
            everything = np.concatenate((rows, added, found.rows))
            found = sieve.sift(
                catalog, found.focal_row, everything, len(rows), selection.totals * short, in_order=True
            )
            found.more = more = more or found.more
            if not sieve.short:
                return found
            depth *= 2
            if search.caps and depth * ROWS_PER_DEPTH > len(selection.rows):
                selection = self._index.select(unblocked(search, found, selection.rows))

    def _selection(self, conditions: Filter) -> Selection:
        """The indexed rows that pass. It is kept until one of its attributes is edited."""
        catalog, indexed = self.catalog, len(self._table)
        edits = [catalog.attribute(condition.attribute).edits for condition in conditions]
        key = xxh3_128_intdigest(msgspec.msgpack.encode((conditions, edits)))  # a filter can be large
        if (selection := self._selections.get(key)) is None:
            passing = catalog.passing(conditions, np.arange(indexed)) & catalog.alive.array[:indexed]
            selection = self._selections[key] = self._index.select(np.flatnonzero(passing))
        return selection

    def warm_up(self) -> None:
        """Compile the deep search now, so that no request waits for it."""
        wanted, vector = np.ones(len(self._totals), np.bool_), self.catalog.vectors.array[0]
        rows = np.zeros(1, np.int64)
        for name in list(self.catalog.attributes)[:1]:
            self.catalog.passing((Condition(name, any_of=b"", low=0.0),), rows)
        selection = self._index.select(np.arange(min(len(self._table), SCANNED_WHOLE + 1)))
        self._index.search_within(selection, self.catalog.vectors.array, vector, 1)
        sieve = Sieve(Search(vector, 1, 0.0, NO_KEYS, wanted), (), vector, self.random_cosine)
        unblocked(sieve.search, self._search(sieve, ABSENT, 1), rows)

    def refresh(self) -> None:
        """Nobody else changes this process's catalog."""

    @property
    def drift(self) -> float:
        """Live changes as a share of what the snapshot can carry before requests slow down."""
        indexed = len(self._table)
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
        for item_id, item in outcome(fresh, self.item, self.tones, self.dimensions).items():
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
