"""`max_per` caps as retrieval sees them: who still fits, so that a search can pass over the rest."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from retrieval.arrays import Flags
from retrieval.catalog import Catalog
from retrieval.errors import InputError
from retrieval.keys import Keys, Rows
from retrieval.search import Candidates, Search

_UNCAPPED = np.empty((0, 0), np.int64), np.empty(0, np.int64)


def cap_arrays(catalog: Catalog, caps: tuple[tuple[str, int], ...], rows: Rows) -> tuple[Keys, Keys]:
    """Each cap's value for each row, and the limits."""
    if not caps:
        return _UNCAPPED
    values = np.empty((len(caps), len(rows)), np.int64)
    for at, (name, _) in enumerate(caps):
        attribute = catalog.attribute(name)
        if attribute.members.pool.used:
            raise InputError(
                f"max_per cannot cap {name!r}, which holds lists; use an attribute with one value"
            )
        values[at] = attribute.keys.array[rows]
    return values, np.array([limit for _, limit in caps])


@njit(cache=True)
def admit(
    groups: NDArray[np.int8], values: Keys, limits: Keys, group_count: int, room: int
) -> tuple[Flags, Flags]:
    """Who gets in under the caps, taken in order: into one list of all, and into a list of their own group."""
    admitted = np.zeros((2, len(groups)), np.bool_)
    lists = np.empty((group_count + 1, room), np.int64)
    lengths = np.zeros(group_count + 1, np.int64)
    for entry, group in enumerate(groups):
        for kind in range(2):
            which = group if kind else group_count
            fits = lengths[which] < room
            for cap in range(len(limits)):
                if fits and values[cap, entry]:
                    used = 0
                    for other in range(lengths[which]):
                        used += values[cap, lists[which, other]] == values[cap, entry]
                    fits = used < limits[cap]
            if fits:
                admitted[kind, entry] = True
                lists[which, lengths[which]] = entry
                lengths[which] += 1
    return admitted[0], admitted[1]


def unblocked(search: Search, found: Candidates, rows: Rows) -> Rows:
    """Those rows that the caps could still admit beside the candidates found so far."""
    catalog, caps = found.catalog, search.caps
    values, limits = cap_arrays(catalog, caps, found.rows)
    overall, in_group = admit(found.groups, values, limits, len(search.groups), len(found.rows))
    others, groups = cap_arrays(catalog, caps, rows)[0], catalog.groups.array[rows]

    def blocked(taken: Flags, candidates: Keys) -> Flags:
        result = np.zeros(candidates.shape[1], np.bool_)
        for cap, limit in enumerate(limits):
            used, counts = np.unique(values[cap, taken], return_counts=True)
            result |= np.isin(candidates[cap], used[(counts >= limit) & (used != 0)])
        return result

    shut = blocked(overall, others)
    for group in range(len(search.groups)):
        members = np.flatnonzero(shut & (groups == group))
        shut[members] = blocked(in_group & (found.groups == group), others[:, members])
    return rows[~shut]
