"""From a shortlist to candidates: exact cosines, eligibility, and whether the search went deep enough."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from retrieval.arrays import Flags, Floats, Vectors
from retrieval.caps import admit, cap_arrays
from retrieval.catalog import Catalog
from retrieval.cosines import nearest_first, worth_measuring
from retrieval.errors import InputError
from retrieval.filters import Condition, Filter
from retrieval.geometry import TYPICAL_NEIGHBOURS, relevance
from retrieval.keys import ABSENT, Keys, Rows, among, key_set
from retrieval.search import Candidates, Search

_UNFILTERED = np.empty(0, np.bool_)


def same_as(catalog: Catalog, row: int, names: tuple[str, ...]) -> Filter:
    """Conditions that rule out whatever shares one of those attributes with the item in `row`."""
    if row == ABSENT:
        raise InputError("exclude_same needs a focal item; send item_id instead of embedding")
    return tuple(Condition(name, none_of=catalog.attribute(name).packed_keys(row)) for name in names)


class Sieve:
    """One request's view of its shortlists. The first must be unfiltered, as it sets the relevance scale."""

    __slots__ = ("_random_cosine", "_typical", "filter", "search", "share", "short", "vector")

    def __init__(self, search: Search, conditions: Filter, vector: Vectors, random_cosine: float) -> None:
        self.search, self.filter, self.vector = search, conditions, vector
        self._random_cosine, self._typical = random_cosine, np.nan
        self.short = 0  # a bit for each group that must be searched deeper
        self.share = 1.0  # of the last shortlist that was eligible

    def short_groups(self) -> Flags:
        return np.array([self.short >> group & 1 for group in range(len(self.search.groups))], np.bool_)

    def sift(
        self,
        catalog: Catalog,
        focal_row: int,
        rows: Rows,
        searched: int,
        totals: Rows,
        in_order: bool = False,
    ) -> Candidates:
        """rows[:searched] are the nearest of each group, out of `totals`; the rest are further items.

        `in_order` says that they come group by group, nearest first, which saves measuring them all.
        """
        search = self.search
        passing = catalog.passing(self.filter, rows) if self.filter else _UNFILTERED
        kept, keys, groups, cosines, scaled, more, self._typical, self.short, self.share = _sift(
            rows, searched, totals, passing, catalog.vectors.array, catalog.groups.array, catalog.alive.array,
            catalog.index.keys.array, self.vector, focal_row, search.excluded, search.groups,
            *cap_arrays(catalog, search.caps, rows), search.k, search.spare, in_order, search.floor,
            self._typical, self._random_cosine,
        )  # fmt: skip
        return Candidates(catalog, focal_row, kept, keys, groups, cosines, scaled, more)


@njit(cache=True)
def _sift(
    rows: Rows,
    searched: int,
    totals: Rows,
    passing: Flags,
    vectors: Vectors,
    all_groups: NDArray[np.int8],
    alive: Flags,
    all_keys: Keys,
    query: Vectors,
    focal_row: int,
    excluded: Keys,
    wanted: Flags,
    cap_values: Keys,
    cap_limits: Keys,
    k: int,
    spare: int,
    in_order: bool,
    floor: float,
    typical: float,
    random_cosine: float,
) -> tuple[Rows, Keys, NDArray[np.int8], Floats, Floats, bool, float, int, float]:
    groups, keys, living = all_groups[rows], all_keys[rows], alive[rows]
    excluded = key_set(excluded)
    allowed = np.empty(len(rows), np.bool_)
    for entry, row in enumerate(rows):
        living[entry] &= row != focal_row
        allowed[entry] = living[entry] and wanted[groups[entry]] and not among(keys[entry], excluded)
        allowed[entry] &= not len(passing) or passing[entry]
    cosines = np.full(len(rows), np.nan)
    from_each = k // 2 + 1 + spare if in_order and not len(cap_limits) else len(rows)
    overall_need = max(k, TYPICAL_NEIGHBOURS) + spare
    measured = worth_measuring(
        vectors, rows, query, searched, groups, allowed, from_each, overall_need, cosines
    )

    # Nothing is known beyond a group's horizon, unless the search saw the whole group.
    horizons, seen = np.full(len(wanted), np.inf), np.zeros(len(wanted), np.int64)
    eligible = np.empty(len(rows), np.int64)
    count, neighbours, asked, total, previous = 0, 0, 0, 0.0, ABSENT
    for entry in measured[nearest_first(cosines[measured], rows[measured])]:
        if entry < searched:
            horizons[groups[entry]] = cosines[entry]
            seen[groups[entry]] += 1
        if rows[entry] == previous or not living[entry]:
            continue
        previous = rows[entry]
        if neighbours < TYPICAL_NEIGHBOURS:
            neighbours, total = neighbours + 1, total + cosines[entry]
        asked += wanted[groups[entry]]
        if allowed[entry]:
            eligible[count] = entry
            count += 1
    eligible = eligible[:count]
    if np.isnan(typical):
        typical = total / neighbours if neighbours else 1.0

    values = cap_values[:, eligible] if len(cap_limits) else cap_values
    overall, in_group = admit(groups[eligible], values, cap_limits, len(wanted), k + spare)
    # One more than k shows whether there is a next page.
    last_needed = cosines[eligible[overall][k]] if overall.sum() > k else -np.inf
    reach = relevance(horizons, typical, random_cosine)
    sure = np.zeros(len(wanted), np.int64)
    for entry in eligible[in_group]:
        sure[groups[entry]] += cosines[entry] >= horizons[groups[entry]]
    short = 0
    for group in range(len(wanted)):
        # Beyond what nearness alone gives it, the DPP gives a tone about half of a list at most.
        lifted_enough = group == len(wanted) - 1 or sure[group] > k // 2 or reach[group] < floor
        enough = sure[group] > k or (horizons[group] <= last_needed and lifted_enough)
        if wanted[group] and seen[group] < totals[group] and not enough:
            short |= 1 << group

    kept = eligible[overall | in_group]
    nearest = cosines[kept]
    scaled = relevance(nearest, typical, random_cosine)
    share = in_group.sum() / max(1, asked)
    return rows[kept], keys[kept], groups[kept], nearest, scaled, len(kept) < count, typical, short, share
