"""Scores the neighbours that a search found by their exact cosines, and puts those on the scale of relevance."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evenrank.catalog.geometry import TYPICAL_NEIGHBOURS, relevance
from evenrank.catalog.keys import ABSENT, Rows
from evenrank.catalog.table import ItemTable
from evenrank.ranking.arrays import Flags, Floats, Vectors
from evenrank.retrieval.cosines import measure, nearest_first
from evenrank.retrieval.source import Depth, Shortlist

EVERYTHING = Depth(2**62, 2**62)


class Neighbours(NamedTuple):
    """rows[:searched] are the nearest of each group, out of `totals`. The rest are further items, in any order."""

    rows: Rows
    searched: int
    totals: Rows


class _Items(NamedTuple):
    vectors: Vectors
    groups: NDArray[np.int8]
    alive: Flags


def mean_direction(vectors: list[Vectors]) -> Vectors:
    if len(vectors) == 1:
        return vectors[0]
    total = np.sum(vectors, axis=0)
    return np.asarray(total / (np.linalg.norm(total) or 1), np.float32)


class Similarity:
    """For one request. Its first shortlist must be unrestricted, as that sets the scale of relevance."""

    __slots__ = ("_random_cosine", "_typical", "query")

    def __init__(self, query: Vectors, random_cosine: float) -> None:
        self.query, self._random_cosine = query, random_cosine
        self._typical: float | None = None

    def shortlist(self, table: ItemTable, seed_rows: Rows, found: Neighbours, depth: Depth) -> Shortlist:
        """A `depth` short of EVERYTHING saves cosines. The searched rows must then come by group, nearest first."""
        items = _Items(table.vectors.array, table.groups.array, table.alive.array)
        rows, cosines, horizons, typical = _rank_listable(items, self.query, seed_rows, found, depth)
        if self._typical is None:
            self._typical = typical
        scale = self._typical, self._random_cosine
        scores = {"similarity": cosines}
        return Shortlist(
            table, seed_rows, rows, relevance(cosines, *scale), scores, relevance(horizons, *scale)
        )

    def relevance_of(self, table: ItemTable, rows: Rows) -> Floats:
        """Once a first shortlist has set the scale."""
        assert self._typical is not None
        cosines = np.empty(len(rows))
        measure(table.vectors.array, rows, self.query, np.arange(len(rows)), cosines)
        return relevance(cosines, self._typical, self._random_cosine)


@njit(cache=True)
def _rank_listable(
    items: _Items, query: Vectors, seed_rows: Rows, found: Neighbours, depth: Depth
) -> tuple[Rows, Floats, Floats, float]:
    """The rows, nearest first; their cosines; each group's horizon; and the cosine of a typical good match."""
    rows, searched, totals = found
    groups, listable = items.groups[rows], items.alive[rows]
    for seed_row in seed_rows:
        for entry, row in enumerate(rows):
            listable[entry] &= row != seed_row
    cosines = np.full(len(rows), np.nan)
    measured = _measure_within(items.vectors, query, found, groups, listable, depth, cosines)

    horizons, seen = np.full(len(totals), np.inf), np.zeros(len(totals), np.int64)
    nearest, their_cosines = np.empty(len(measured), np.int64), np.empty(len(measured))
    count, previous, total = 0, ABSENT, 0.0
    for entry in measured[nearest_first(cosines[measured], rows[measured])]:
        if entry < searched:
            horizons[groups[entry]] = cosines[entry]
            seen[groups[entry]] += 1
        if listable[entry] and rows[entry] != previous:
            previous = nearest[count] = rows[entry]
            their_cosines[count] = cosines[entry]
            total += cosines[entry] if count < TYPICAL_NEIGHBOURS else 0.0
            count += 1
    for group in range(len(totals)):
        if seen[group] >= totals[group]:
            horizons[group] = -np.inf
    typical = total / min(count, TYPICAL_NEIGHBOURS) if count else 1.0
    return nearest[:count], their_cosines[:count], horizons, typical


@njit(cache=True)
def _measure_within(
    vectors: Vectors,
    query: Vectors,
    found: Neighbours,
    groups: NDArray[np.int8],
    listable: Flags,
    depth: Depth,
    cosines: Floats,
) -> Rows:
    """Fill in the cosines of the entries that could be within the depth, and return those entries.

    Each group's run is in order. It is read for `depth.each` items, and further only while it may still be
    among the `depth.overall` nearest.
    """
    rows, searched, _ = found
    chosen, later = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    count, waiting, taken = 0, 0, 0
    for entry in range(len(rows)):
        taken = taken if entry and groups[entry] == groups[entry - 1] else 0
        if taken < depth.each or entry >= searched:
            chosen[count] = entry
            count += 1
        elif taken < depth.overall:
            later[waiting] = entry
            waiting += 1
        taken += listable[entry]
    measure(vectors, rows, query, chosen[:count], cosines)
    if not waiting:
        return chosen[:count]
    known = np.array([-cosines[entry] for entry in chosen[:count] if listable[entry] and entry < searched])
    bound = -np.partition(known, depth.overall)[depth.overall] if len(known) > depth.overall else -np.inf
    for at, entry in enumerate(later[:waiting]):
        if cosines[entry - 1] >= bound:
            measure(vectors, rows, query, later[at : at + 1], cosines)
            chosen[count] = entry
            count += 1
    return chosen[:count]
