"""Nearest neighbours by embedding, from a snapshot's precomputed neighbours, its index, and the items added since."""

from collections.abc import Sequence

import msgspec
import numpy as np
from cachetools import LRUCache
from xxhash import xxh3_128_intdigest

from evenrank.catalog.filters import Filter
from evenrank.catalog.keys import ABSENT, NO_KEYS, Keys, Rows
from evenrank.catalog.local import LocalCatalog
from evenrank.errors import UnknownItem
from evenrank.ranking.arrays import Flags
from evenrank.retrieval.additions import FEW, Additions
from evenrank.retrieval.caps import compile_rules
from evenrank.retrieval.index import SCANNED_WHOLE, Subset
from evenrank.retrieval.similarity import EVERYTHING, Neighbours, Similarity, mean_direction
from evenrank.retrieval.snapshot_index import load_index
from evenrank.retrieval.source import UNRESTRICTED, Depth, Restriction, Seed, Shortlist

SUBSET_BYTES = 24 << 20  # for the rows that passed recent filters
ROWS_PER_DEPTH = 500  # so many rows can be checked against the caps for the price of a search one item deeper


class FaissSource:
    def __init__(self, catalog: LocalCatalog) -> None:
        self._catalog, self.table, geometry = catalog, catalog.table, catalog.snapshot.geometry
        self.index, self.neighbours = load_index(catalog.snapshot)
        self.totals, self.random_cosine = geometry.counts, geometry.random_cosine()
        self.additions = Additions(self.table, self.index.centroids, len(self.neighbours))
        self._changes_seen = 0
        self._subsets = LRUCache[int, Subset](max(SUBSET_BYTES, 16 * len(self.neighbours)), Subset.footprint)

    def look_up(self, seeds: Sequence[Seed]) -> FaissLookup:
        if self._changes_seen != self._catalog.unfolded:
            self._changes_seen = self._catalog.unfolded
            self.additions.refresh()
        rows, vectors = [], []
        for seed in seeds:
            if isinstance(seed, str):
                if (row := self.table.find(seed)) == ABSENT:
                    raise UnknownItem(seed)
                rows.append(row)
            vectors.append(self.table.vectors.array[rows[-1]] if isinstance(seed, str) else seed)
        # Neighbours are precomputed only for single items that were in the snapshot.
        precomputed_row = (
            rows[0] if len(rows) == len(seeds) == 1 and rows[0] < len(self.neighbours) else ABSENT
        )
        similarity = Similarity(mean_direction(vectors), self.random_cosine)
        return FaissLookup(self, similarity, np.array(rows, np.int64), precomputed_row)

    def passing(self, conditions: Filter) -> Subset:
        """The indexed rows that pass. They are kept until one of those attributes is edited."""
        table, indexed = self.table, len(self.neighbours)
        edits = [table.attribute(condition.attribute).edits for condition in conditions]
        key = xxh3_128_intdigest(msgspec.msgpack.encode((conditions, edits)))  # a filter can be large
        if (subset := self._subsets.get(key)) is None:
            passing = table.passing(conditions, np.arange(indexed)) & table.alive.array[:indexed]
            subset = self._subsets[key] = self.index.subset(np.flatnonzero(passing))
        return subset

    def warm_up(self) -> None:
        compile_rules(self.table)
        vector = self.table.vectors.array[0]
        subset = self.index.subset(np.arange(min(len(self.neighbours), SCANNED_WHOLE + 1)))
        self.index.search_within(subset, self.table.vectors.array, vector, 1)


class FaissLookup:
    expired = degraded = False

    def __init__(
        self, source: FaissSource, similarity: Similarity, seed_rows: Rows, precomputed_row: int
    ) -> None:
        self._source, self._similarity = source, similarity
        self._seed_rows, self._precomputed_row = seed_rows, precomputed_row
        self._subset: Subset | None = None  # the rows that the last restriction left

    def first(self, depth: Depth, thorough: bool) -> Shortlist:
        source, row = self._source, self._precomputed_row
        if row == ABSENT:
            rows = source.index.search(self._similarity.query, max(depth) + len(self._seed_rows))
            found = Neighbours(rows, len(rows), source.totals)
            return self._with_additions(found, max(depth), (), EVERYTHING if thorough else depth)
        rows = source.neighbours[row].astype(np.int64)
        searched = len(rows)
        if len(source.additions.rows):
            cell = int(source.index.lists[row]) % len(source.index.centroids)
            rows = np.concatenate((rows, source.additions.near(cell)))
        found = Neighbours(rows, searched, source.totals)
        return self._similarity.shortlist(
            source.table, self._seed_rows, found, EVERYTHING if thorough else depth
        )

    def deeper(self, depth: int, groups: Flags, restriction: Restriction, known: Keys) -> Shortlist:
        source, query = self._source, self._similarity.query
        if restriction == UNRESTRICTED:
            rows, totals = source.index.search(query, depth, groups), source.totals
        else:
            subset = self._restricted(restriction)
            rows = source.index.search_within(subset, source.table.vectors.array, query, depth, groups)
            totals = subset.totals
        found = Neighbours(np.concatenate((rows, source.table.index.rows(known))), len(rows), totals * groups)
        # The added items are not narrowed by the caps, so all of them are needed then.
        added = source.table.rows if restriction.fitting else depth
        shortlist = self._with_additions(found, added, restriction.filter, EVERYTHING)
        shortlist.horizons[~groups] = -np.inf
        return shortlist

    def should_filter_by_caps(self, depth: int) -> bool:
        rows = len(self._subset.rows) if self._subset else len(self._source.neighbours)
        return depth * ROWS_PER_DEPTH > rows

    def _restricted(self, restriction: Restriction) -> Subset:
        """Each restriction of a request is tighter than the last, so it starts from what that one left."""
        table, subset = self._source.table, self._subset or self._source.passing(restriction.filter)
        if restriction.fitting:
            *in_group, overall = restriction.fitting
            fitting = table.passing(overall, subset.rows)
            groups = table.groups.array[subset.rows]
            for group, conditions in enumerate(in_group):
                members = np.flatnonzero(~fitting & (groups == group))
                fitting[members] = table.passing(conditions, subset.rows[members])
            subset = self._source.index.subset(subset.rows[fitting])
        self._subset = subset
        return subset

    def _with_additions(self, found: Neighbours, count: int, conditions: Filter, depth: Depth) -> Shortlist:
        """With the nearest `count` added items of each group. Where there are more, the horizon says so."""
        table, additions, similarity = self._source.table, self._source.additions, self._similarity
        added = additions.nearest(similarity.query, count, conditions) if len(additions.rows) else NO_KEYS
        found = found._replace(rows=np.concatenate((found.rows, added)))
        shortlist = similarity.shortlist(table, self._seed_rows, found, depth)
        if len(additions.rows) > max(FEW, count):
            groups, relevance = table.groups.array[added], similarity.relevance_of(table, added)
            for group in np.flatnonzero(np.bincount(groups) == count):
                shortlist.horizons[group] = max(shortlist.horizons[group], relevance[groups == group].min())
        return shortlist
