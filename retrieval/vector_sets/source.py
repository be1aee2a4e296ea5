"""Nearest neighbours by embedding, from the vector sets of a catalog in Redis."""

from collections.abc import Sequence

import numpy as np

from evenrank.catalog.keys import ABSENT, NO_KEYS, Keys, key_of
from evenrank.errors import Unavailable, UnknownItem
from evenrank.ranking.arrays import Flags
from evenrank.retrieval.caps import compile_rules
from evenrank.retrieval.similarity import EVERYTHING, Neighbours, Similarity, mean_direction
from evenrank.retrieval.source import Depth, Restriction, Seed, Shortlist
from evenrank.retrieval.vector_sets.catalog import RedisCatalog
from evenrank.retrieval.vector_sets.expressions import clauses
from evenrank.retrieval.vector_sets.fanout import Fanout, Shortlists
from evenrank.retrieval.vector_sets.records import element_of, vector_of

MARGIN = 1.125  # on the depth, for neighbours that 8-bit vectors put slightly too far down


class VectorSetSource:
    def __init__(self, catalog: RedisCatalog) -> None:
        self._catalog = catalog

    def look_up(self, seeds: Sequence[Seed]) -> VectorSetLookup:
        catalog, fanout = self._catalog, self._catalog.fanout()
        item_ids = [seed for seed in seeds if isinstance(seed, str)]
        vectors = [seed for seed in seeds if not isinstance(seed, str)]
        elements = [element_of(key_of(item_id)) for item_id in item_ids]
        for item_id, record in zip(item_ids, fanout.require(elements), strict=True):
            if record is None:
                raise UnknownItem(item_id)
            vectors.append(vector_of(record, catalog.dimensions))
        return VectorSetLookup(
            catalog, fanout, Similarity(mean_direction(vectors), catalog.random_cosine), elements
        )

    def warm_up(self) -> None:
        compile_rules(self._catalog.table_of([]))


class VectorSetLookup:
    def __init__(
        self, catalog: RedisCatalog, fanout: Fanout, similarity: Similarity, seeds: list[bytes]
    ) -> None:
        self._catalog, self._fanout, self._similarity, self._seeds = catalog, fanout, similarity, seeds
        self._groups = catalog.tones.unlabelled + 1

    @property
    def expired(self) -> bool:
        return self._fanout.expired

    @property
    def degraded(self) -> bool:
        return self._fanout.degraded

    def first(self, depth: Depth, thorough: bool) -> Shortlist:
        searched = with_margin(Depth(max(depth), max(depth)) if thorough else depth)
        everything = dict.fromkeys(range(self._groups), "")
        shortlist = self._scored(self._fanout.nearest(self._similarity.query.tobytes(), searched, everything))
        if self.degraded and not self._fanout.records:
            raise Unavailable("no shard of the catalog answers; try again shortly")
        return shortlist

    def deeper(self, depth: int, groups: Flags, restriction: Restriction, known: Keys) -> Shortlist:
        expressions = {
            group: self._expression(restriction, group) for group in np.flatnonzero(groups).tolist()
        }
        query, searched = self._similarity.query.tobytes(), with_margin(Depth(depth, 0))
        return self._scored(
            self._catalog.rare_filters.nearest(self._fanout, query, searched, expressions), known
        )

    def should_filter_by_caps(self, depth: int) -> bool:
        return True

    def _expression(self, restriction: Restriction, group: int) -> str:
        kinds = self._catalog.kinds
        required = clauses(restriction.filter, kinds)
        if restriction.fitting:
            own, overall = (" and ".join(clauses(restriction.fitting[at], kinds)) for at in (group, -1))
            if own and overall:
                required.append(f"(({own}) or ({overall}))")
        return " and ".join(required)

    def _scored(self, shortlists: Shortlists, known: Keys = NO_KEYS) -> Shortlist:
        catalog, fanout = self._catalog, self._fanout
        listed = [element for elements, _ in shortlists.values() for element in elements]
        fanout.fetch(listed)
        table = catalog.table_of(fanout.records.values())
        seed_rows, rows = np.split(table.rows_of(self._seeds + listed), [len(self._seeds)])
        rows = rows[rows != ABSENT]  # deleted since the search, or on a shard that has failed since
        totals = np.bincount(table.groups.array[rows], minlength=self._groups)
        for group, (_, more) in shortlists.items():
            totals[group] += more
        found = Neighbours(np.concatenate((rows, table.index.rows(known))), len(rows), totals)
        return self._similarity.shortlist(table, seed_rows, found, EVERYTHING)


def with_margin(depth: Depth) -> Depth:
    return Depth(int(depth.each * MARGIN) + 1, int(depth.overall * MARGIN) + 1)
