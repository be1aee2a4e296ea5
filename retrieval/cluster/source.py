"""Nearest neighbours by embedding, from the vector sets of a catalog in Redis."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from retrieval.arrays import Flags
from retrieval.cluster.expressions import clauses
from retrieval.cluster.fanout import Fanout, Shortlists
from retrieval.cluster.rare_filters import RareFilters
from retrieval.cluster.records import Fetched, Kinds, element_of, vector_of
from retrieval.errors import Unavailable, UnknownItem
from retrieval.keys import ABSENT, NO_KEYS, Keys, key_of
from retrieval.similarity import EVERYTHING, Neighbours, Similarity, mean_direction
from retrieval.source import Depth, Restriction, Seed, Shortlist
from retrieval.tones import Tones

MARGIN = 1.125  # on the depth, for neighbours that 8-bit vectors put slightly too far down


class Shards(Protocol):
    """What the source needs to know of the catalog."""

    tones: Tones
    dimensions: int
    random_cosine: float
    kinds: Kinds
    rare_filters: RareFilters

    def fanout(self) -> Fanout: ...


class VectorSetSource:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards

    def look_up(self, seeds: Sequence[Seed]) -> VectorSetLookup:
        shards, fanout = self._shards, self._shards.fanout()
        item_ids = [seed for seed in seeds if isinstance(seed, str)]
        vectors = [seed for seed in seeds if not isinstance(seed, str)]
        elements = [element_of(key_of(item_id)) for item_id in item_ids]
        for item_id, record in zip(item_ids, fanout.require(elements), strict=True):
            if record is None:
                raise UnknownItem(item_id)
            vectors.append(vector_of(record, shards.dimensions))
        return VectorSetLookup(
            shards, fanout, Similarity(mean_direction(vectors), shards.random_cosine), elements
        )


class VectorSetLookup:
    def __init__(self, shards: Shards, fanout: Fanout, similarity: Similarity, seeds: list[bytes]) -> None:
        self._shards, self._fanout, self._similarity, self._seeds = shards, fanout, similarity, seeds
        self._groups = shards.tones.unlabelled + 1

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
            self._shards.rare_filters.nearest(self._fanout, query, searched, expressions), known
        )

    def gains_from_caps(self, depth: int) -> bool:
        return True

    def _expression(self, restriction: Restriction, group: int) -> str:
        kinds = self._shards.kinds
        required = clauses(restriction.filter, kinds)
        if restriction.fitting:
            own, overall = (" and ".join(clauses(restriction.fitting[at], kinds)) for at in (group, -1))
            if own and overall:
                required.append(f"(({own}) or ({overall}))")
        return " and ".join(required)

    def _scored(self, shortlists: Shortlists, known: Keys = NO_KEYS) -> Shortlist:
        shards, fanout = self._shards, self._fanout
        listed = [element for elements, _ in shortlists.values() for element in elements]
        fanout.fetch(listed)
        catalog = Fetched(
            shards.tones, shards.dimensions, shards.kinds, filter(None, fanout.records.values())
        )
        seed_rows, rows = np.split(catalog.rows_of(self._seeds + listed), [len(self._seeds)])
        rows = rows[rows != ABSENT]  # deleted since the search, or on a shard that has failed since
        totals = np.bincount(catalog.groups.array[rows], minlength=self._groups)
        for group, (_, more) in shortlists.items():
            totals[group] += more
        found = Neighbours(np.concatenate((rows, catalog.index.rows(known))), len(rows), totals)
        return self._similarity.shortlist(catalog, seed_rows, found, EVERYTHING)


def with_margin(depth: Depth) -> Depth:
    return Depth(int(depth.each * MARGIN) + 1, int(depth.overall * MARGIN) + 1)
