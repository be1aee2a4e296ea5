"""From a shortlist to candidates: which items are eligible, and which groups need a deeper search."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evenrank.catalog.filters import Filter
from evenrank.catalog.keys import Keys, Rows, among, key_set
from evenrank.ranking.arrays import Flags, Floats
from evenrank.ranking.caps import Caps
from evenrank.retrieval.caps import admit, caps_of
from evenrank.retrieval.search import Candidates, Search
from evenrank.retrieval.source import Shortlist

_UNFILTERED = np.empty(0, np.bool_)


class Selection(NamedTuple):
    found: Candidates
    short: int  # a bit for each group that must be searched deeper
    pool_is_short: bool  # whether one of the nearest eligible items may be missing
    usable_share: float  # of the shortlist


class _Needs(NamedTuple):
    groups: Flags
    excluded: Keys
    k: int
    spare: int
    pool: int
    floor: float


class _Entries(NamedTuple):
    """A shortlist's items."""

    keys: Keys
    groups: NDArray[np.int8]
    relevance: Floats
    passing: Flags  # empty where there is no filter


def select_candidates(search: Search, conditions: Filter, shortlist: Shortlist) -> Selection:
    table, rows = shortlist.table, shortlist.rows
    keys, groups = table.index.keys.array[rows], table.groups.array[rows]
    passing = table.passing(conditions, rows) if conditions else _UNFILTERED
    kept, more, short, short_of_pool, usable_share = _keep(
        _Entries(keys, groups, shortlist.relevance, passing),
        shortlist.horizons,
        caps_of(table, search.caps, rows),
        _Needs(search.groups, search.excluded, search.k, search.spare, search.pool, search.floor),
    )
    scores = {name: values[kept] for name, values in shortlist.scores.items()}
    found = Candidates(
        table,
        shortlist.seed_rows,
        rows[kept],
        keys[kept],
        groups[kept],
        shortlist.relevance[kept],
        scores,
        more,
    )
    return Selection(found, short | short_of_pool, short_of_pool != 0, usable_share)


@njit(cache=True)
def _eligible(entries: _Entries, wanted: Flags, excluded: Keys) -> tuple[Rows, int]:
    """The positions of the eligible items, and how many items are of a wanted group."""
    keys, groups, _, passing = entries
    excluded_set = key_set(excluded)
    eligible, count, wanted_count = np.empty(len(keys), np.int64), 0, 0
    for at, key in enumerate(keys):
        wanted_count += wanted[groups[at]]
        if wanted[groups[at]] and not among(key, excluded_set) and (not len(passing) or passing[at]):
            eligible[count] = at
            count += 1
    return eligible[:count], wanted_count


@njit(cache=True)
def _keep(
    entries: _Entries, horizons: Floats, caps: Caps, needs: _Needs
) -> tuple[Rows, bool, int, int, float]:
    """Keep the pool, and the most relevant items that fit the caps, overall and in each group.

    Returns their positions, whether any eligible item was left out, the groups that are short for the list and
    those that are short for the pool (a bit for each), and the usable share of the shortlist.
    """
    _, groups, relevance, _ = entries
    wanted, excluded, k, spare, pool, floor = needs
    eligible, wanted_count = _eligible(entries, wanted, excluded)
    in_group, overall, _ = admit(eligible, groups, caps, len(wanted), k + spare)
    kept, count, listed = np.empty_like(eligible), 0, 0
    last_of_list = -np.inf
    certain = np.zeros(len(wanted), np.int64)  # of each group, the items that no deeper search can displace
    for rank, at in enumerate(eligible):
        if rank < pool or overall[rank] or in_group[rank]:
            kept[count] = at
            count += 1
        certain[groups[at]] += in_group[rank] and relevance[at] >= horizons[groups[at]]
        listed += overall[rank]
        if overall[rank] and listed == k + 1:  # one more than k shows whether there is a next page
            last_of_list = relevance[at]
    last_of_pool = relevance[eligible[pool - 1]] if 0 < pool <= len(eligible) else -np.inf

    short = short_of_pool = 0
    for group, horizon in enumerate(horizons):
        if wanted[group] and horizon > -np.inf:
            # Beyond what relevance alone gives it, the DPP gives a tone about half of a list at most.
            enough_to_diversify = group == len(wanted) - 1 or certain[group] > k // 2 or horizon < floor
            enough = certain[group] > k or (horizon <= last_of_list and enough_to_diversify)
            short |= (not enough) << group
            short_of_pool |= (pool > 0 and horizon > last_of_pool) << group
    usable = int(in_group.sum()) if len(caps.limits) else len(eligible)
    return kept[:count], count < len(eligible), short, short_of_pool, usable / max(1, wanted_count)
