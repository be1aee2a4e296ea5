"""`max_per` as retrieval sees it: which items still fit, so that a search can pass over the rest."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evenrank.catalog.filters import Condition, Filter
from evenrank.catalog.keys import NO_KEYS, Keys, Rows
from evenrank.catalog.table import ItemTable
from evenrank.ranking.arrays import Flags
from evenrank.ranking.caps import NO_CAPS, Caps, fits, make_caps, take_room
from evenrank.retrieval.search import Candidates, MaxPer, Search


class Admission(NamedTuple):
    """Which items fit the caps when taken in order: in a list of their own group, and in one list of all groups."""

    in_group: Flags
    overall: Flags
    room: Rows  # left in each quota: a row for each group's list, and then one for the list of all


def caps_of(table: ItemTable, max_per: MaxPer, rows: Rows) -> Caps:
    return _quotas(table, max_per, rows)[0] if max_per else NO_CAPS


def _quotas(table: ItemTable, max_per: MaxPer, rows: Rows) -> tuple[Caps, list[Keys]]:
    """The caps on those rows, and the values of each attribute in the order of their quotas."""
    owners, quotas, values = [], [], list[Keys]()
    for name, _ in max_per:
        attribute = table.attribute(name)
        lists = attribute.members
        held_by, keys = _held_values(attribute.keys.array, lists.spans.values, lists.pool.array, rows)
        distinct = np.unique(keys)
        owners.append(held_by)
        quotas.append(distinct.searchsorted(keys) + sum(map(len, values)))
        values.append(distinct)
    limits = np.repeat([limit for _, limit in max_per], list(map(len, values)))
    return make_caps(len(rows), np.concatenate(owners), np.concatenate(quotas), limits), values


@njit(cache=True)
def _held_values(keys: Keys, spans: Rows, members: Keys, rows: Rows) -> tuple[Rows, Keys]:
    """Pairs of a position among the rows and a value that its item holds, alone or in a list."""
    most = len(rows)
    for row in rows[: len(rows) if len(spans) else 0]:
        most += spans[row, 1] - spans[row, 0]
    owners, values, count = np.empty(most, np.int64), np.empty(most, np.int64), 0
    for at, row in enumerate(rows):
        if keys[row]:
            owners[count], values[count] = at, keys[row]
            count += 1
        elif len(spans):
            for member in range(spans[row, 0], spans[row, 1]):
                owners[count], values[count] = at, members[member]
                count += 1
    return owners[:count], values[:count]


@njit(cache=True)
def admit(order: Rows, groups: NDArray[np.int8], caps: Caps, group_count: int, length: int) -> Admission:
    """Take the candidates in that order into lists of that length."""
    admitted = np.zeros((2, len(order)), np.bool_)
    room = np.empty((group_count + 1, len(caps.limits)), np.int64)
    lengths = np.zeros(group_count + 1, np.int64)
    for which in range(group_count + 1):
        for quota, limit in enumerate(caps.limits):
            room[which, quota] = limit
    for at, item in enumerate(order):
        for overall in range(2):
            which = group_count if overall else groups[item]
            if lengths[which] == length:
                continue
            if len(caps.limits):
                if not fits(item, caps, room[which]):
                    continue
                take_room(item, caps, room[which])
            admitted[overall, at] = True
            lengths[which] += 1
    return Admission(admitted[0], admitted[1], room)


def still_fitting(search: Search, found: Candidates) -> tuple[Filter, ...]:
    """What a further item must pass to fit beside those found: in each group's list, and then in the list of all."""
    caps, values = _quotas(found.table, search.caps, found.rows)
    everyone = np.arange(len(found.rows))
    room = admit(everyone, found.groups, caps, len(search.groups), len(everyone)).room
    by_attribute = np.split(room == 0, np.cumsum(list(map(len, values)))[:-1], axis=1)
    return tuple(
        tuple(
            Condition(name, none_of=keys[full[which]].tobytes())
            for (name, _), keys, full in zip(search.caps, values, by_attribute, strict=True)
        )
        for which in range(len(room))
    )


def compile_rules(table: ItemTable) -> None:
    """Compile the filters and the caps now, so that no request waits for them."""
    for name in list(table.attributes)[:1]:
        table.passing((Condition(name, any_of=b"", low=0.0),), NO_KEYS)
        caps = caps_of(table, ((name, 1),), NO_KEYS)
        admit(NO_KEYS, table.groups.array, caps, 1, 0)
