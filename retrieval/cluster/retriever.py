"""Retrieval from a catalog in Redis. This process keeps no table that grows with the catalog."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain

import numpy as np

from retrieval.attributes import attribute_name
from retrieval.caps import admit, cap_arrays
from retrieval.catalog import Catalog, Item
from retrieval.changes import Change
from retrieval.cluster.editing import apply_to
from retrieval.cluster.expressions import clauses, has_any
from retrieval.cluster.fanout import Fanout, Shortlists
from retrieval.cluster.layout import STATE, Manifest, state_of
from retrieval.cluster.nodes import Nodes
from retrieval.cluster.rare_filters import RareFilters
from retrieval.cluster.records import NUMBERS, Fetched, Kinds, element_of, place_of, vector_of
from retrieval.errors import NotNumeric, Unavailable, UnknownItem
from retrieval.filters import Condition
from retrieval.geometry import TYPICAL_NEIGHBOURS
from retrieval.keys import ABSENT, Keys, Rows, key_of
from retrieval.search import Candidates, Search
from retrieval.sift import Sieve, same_as

MARGIN = 1.125  # on the depth, for neighbours that 8-bit vectors put slightly too far down
WIDEN_ABOVE = 0.15  # where this share is eligible, a wider search is cheaper than a filtered one
WIDEN_BY = 1.5
CHANGES_AT_ONCE = 500
SCAN_ITEMS = 2_000


class ClusterRetriever:
    remote = True
    drift = 0.0  # vector sets take changes in place

    def __init__(self, nodes: Nodes, manifest: Manifest, timeout: float, strict: bool = False) -> None:
        """A `strict` retriever raises Unavailable where another would give degraded candidates."""
        self._nodes, self._timeout, self._strict = nodes, timeout, strict
        self._parts, self._random_cosine = manifest.layout.partitions(), manifest.random_cosine
        self.name, self.tones = manifest.layout.name, manifest.layout.tones
        self.dimensions = manifest.dimensions
        self.tone_directions = np.array(manifest.tone_directions, np.float32).reshape(-1, self.dimensions)
        self._kinds: Kinds = {}
        self._rare = RareFilters([])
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
        self._kinds, self._sizes, self.size = kinds, sizes.tolist(), int(sizes.sum())
        if (applied := [state.applied for state in states]) != self._rare.applied:
            self._rare = RareFilters(applied)
        self.applied = min(applied)

    def fanout(self) -> Fanout:
        return Fanout(self._nodes, self._parts, self._sizes, self._timeout, self._strict)

    def _catalog(self, records: Iterable[bytes | None]) -> Fetched:
        return Fetched(self.tones, self.dimensions, self._kinds, filter(None, records))

    def retrieve(self, search: Search) -> Candidates:
        """Search every group unfiltered, which sets the relevance scale; then dig where one is short."""
        fanout, conditions, focal = self.fanout(), search.filter, list[bytes]()
        if isinstance(search.focal, str):
            if (record := self._records(fanout, [search.focal])[0]) is None:
                raise UnknownItem(search.focal)
            focal, vector = list(fanout.records), vector_of(record, self.dimensions)
        else:
            vector = search.focal
        if search.exclude_same:
            own = self._catalog(fanout.records.values())
            conditions += same_as(own, 0 if focal else ABSENT, search.exclude_same)
        sieve = Sieve(search, conditions, vector, self._random_cosine)

        depth = first_depth(search.k, search.spare)
        shortlists = fanout.nearest(vector.tobytes(), depth, dict.fromkeys(range(len(search.groups)), ""))
        found = self._sift(sieve, fanout, shortlists, focal)
        if sieve.short and sieve.share >= WIDEN_ABOVE:
            depth = int(depth * WIDEN_BY / sieve.share + min(len(search.excluded), search.k))
            short = np.flatnonzero(sieve.short_groups()).tolist()
            shortlists |= fanout.nearest(vector.tobytes(), depth, dict.fromkeys(short, ""))
            found = self._sift(sieve, fanout, shortlists, focal)
        depth, tried = depth + min(len(search.excluded), 500), dict.fromkeys(shortlists, "")
        while sieve.short and not fanout.expired:
            filters, more = self._filters(sieve, found), found.more
            if filters.items() <= tried.items():  # a tighter filter gets further by itself
                depth *= 2
            tried |= filters
            shortlists |= self._rare.nearest(fanout, vector.tobytes(), depth, filters)
            found = self._sift(sieve, fanout, shortlists, focal)
            found.more |= more
        found.degraded = fanout.degraded or bool(sieve.short)
        if found.degraded and not fanout.records:
            raise Unavailable("no shard of the catalog answers; try again shortly")
        return found

    def _sift(self, sieve: Sieve, fanout: Fanout, shortlists: Shortlists, focal: list[bytes]) -> Candidates:
        listed = [element for elements, _ in shortlists.values() for element in elements]
        fanout.fetch(listed)
        catalog = self._catalog(fanout.records.values())
        rows = catalog.rows_of(focal + listed)
        focal_row, rows = int(rows[0]) if focal else ABSENT, rows[len(focal) :]
        rows = rows[rows != ABSENT]  # deleted since the search, or on a shard that has failed since
        further = [more for _, more in shortlists.values()]
        totals = np.bincount(catalog.groups.array[rows], minlength=len(further)) + further
        # What earlier, less filtered searches found still counts, though it says nothing of what lies beyond.
        earlier = np.arange(catalog.rows if catalog.rows > len(rows) + len(focal) else 0)
        return sieve.sift(catalog, focal_row, np.concatenate((rows, earlier)), len(rows), totals)

    def _filters(self, sieve: Sieve, found: Candidates) -> dict[int, str]:
        """An expression for each short group: the filter, less what the caps can no longer admit."""
        caps, groups = sieve.search.caps, len(sieve.search.groups)
        values, limits = cap_arrays(found.catalog, caps, found.rows)
        overall, in_group = admit(found.groups, values, limits, groups, len(found.rows))

        def used_up(taken: Rows) -> str:
            terms = []
            for (name, limit), of_cap in zip(caps, values, strict=True):
                keys, counts = np.unique(of_cap[taken], return_counts=True)
                terms.append(has_any(name, keys[(counts >= limit) & (keys != 0)].tolist(), self._kinds))
            return f"({' or '.join(terms)})"

        filters, shared = {}, clauses(sieve.filter, self._kinds)
        for group in np.flatnonzero(sieve.short_groups()).tolist():
            members = np.flatnonzero(in_group & (found.groups == group))
            blocked = [f"(not ({used_up(np.flatnonzero(overall))} and {used_up(members)}))"] if caps else []
            filters[group] = " and ".join(shared + blocked)
        return filters

    def warm_up(self) -> None:
        """Compile the filters and caps now, so that no request waits for them."""
        catalog, rows = self._catalog([]), np.empty(0, np.int64)
        for name in list(self._kinds)[:1]:
            catalog.passing((Condition(name, any_of=b"", low=0.0),), rows)
        admit(catalog.groups.array, *cap_arrays(catalog, (), rows), 1, 0)

    def _records(self, fanout: Fanout, item_ids: list[str]) -> list[bytes | None]:
        fanout.fetch(elements := [element_of(key_of(item_id)) for item_id in item_ids])
        if not all(element in fanout.records for element in elements):
            raise Unavailable("no node of the shard that holds this item answers; try again shortly")
        return [fanout.records[element] for element in elements]

    def item(self, item_id: str) -> Item | None:
        return self.items([item_id]).get(item_id)

    def items(self, item_ids: list[str]) -> dict[str, Item]:
        catalog = self._catalog(self._records(self.fanout(), item_ids))
        return {item.id: item for item in map(catalog.item, range(catalog.rows))}

    def unknown(self, item_ids: list[str]) -> list[str]:
        records = self._records(self.fanout(), item_ids)
        return [item_id for item_id, record in zip(item_ids, records, strict=True) if record is None]

    def gather(self, keys: Keys) -> tuple[Catalog, Rows]:
        fanout = self.fanout()
        fanout.fetch(map(element_of, keys.tolist()))
        catalog = self._catalog(fanout.records.values())
        return catalog, catalog.index.rows(keys)

    def scan(self) -> Iterator[tuple[Catalog, Rows]]:
        """By ranges of names, which unlike a cursor survive a failover and never repeat an item."""
        for slot, key in ((part.slot, key) for part in self._parts for key in part.sets):
            start = b"-"
            while names := self._nodes.read([(slot, ("VRANGE", key, start, "+", SCAN_ITEMS))])[0]:
                fanout = Fanout(self._nodes, self._parts, [], self._nodes.timeout, strict=True)
                fanout.fetch(names)
                catalog, start = self._catalog(fanout.records.values()), b"(" + names[-1]
                yield catalog, np.arange(catalog.rows)

    def sample(self, count: int, rows: int) -> Keys:
        """The keys of about so many of the `rows` items that were loaded, or of all if there are no more."""
        each = -(-count // len(self._parts))
        calls = [(part.slot, ("HRANDFIELD", part.items, each, "WITHVALUES")) for part in self._parts]
        replies = self._nodes.read(calls, self._timeout)
        pairs = (pair for reply in replies for pair in zip(reply[::2], reply[1::2], strict=True))
        keys = [int(field, 16) for field, record in pairs if field != STATE and place_of(record) < rows]
        return np.array(keys, np.int64)

    @property
    def attribute_names(self) -> Collection[str]:
        return self._kinds.keys()

    def check_attribute(self, name: str, numeric: bool = False) -> None:
        self._catalog([]).attribute(name)
        if numeric and not self._kinds[attribute_name(name)] & NUMBERS:
            raise NotNumeric(name)

    def apply(self, changes: Iterable[Change], through: int = 0) -> None:
        """`changes` are all that count after `applied`. Up to `through`, any others are never applied."""
        after = self.applied
        fresh = [change for change in changes if change.sequence > after]
        for start in range(0, len(fresh), CHANGES_AT_ONCE):
            some = fresh[start : start + CHANGES_AT_ONCE]
            apply_to(self._nodes, self._parts, self._catalog, some, after, some[-1].sequence)
            after = some[-1].sequence
        if through > after:
            apply_to(self._nodes, self._parts, self._catalog, [], after, through)
        self.refresh()


def first_depth(k: int, spare: int) -> int:
    return int((max(k, TYPICAL_NEIGHBOURS) + spare) * MARGIN)
