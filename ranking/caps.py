"""Caps on how many items of a list may share a value of an attribute."""

from typing import NamedTuple

import numpy as np
from numba import njit

from evenrank.ranking.arrays import Integers


class Caps(NamedTuple):
    """A quota is one value of one capped attribute. An item whose value is a list counts against several."""

    starts: Integers  # candidate i counts against quotas[starts[i] : starts[i + 1]]
    quotas: Integers
    limits: Integers  # of each quota


NO_CAPS = Caps(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.int64))


def make_caps(count: int, candidates: Integers, quotas: Integers, limits: Integers) -> Caps:
    """From pairs of a candidate and a quota, in any order. A pair that is given twice counts once."""
    if not len(limits):
        return NO_CAPS
    owners, quotas = np.divmod(np.unique(candidates * len(limits) + quotas), len(limits))
    return Caps(owners.searchsorted(np.arange(count + 1)), quotas, limits)


@njit(cache=True, inline="always")
def fits(item: int, caps: Caps, room: Integers) -> bool:
    """Whether each of the item's quotas has room. `room` starts as a copy of the limits."""
    fitting = True
    if len(room):
        for at in range(caps.starts[item], caps.starts[item + 1]):
            fitting &= room[caps.quotas[at]] > 0
    return fitting


@njit(cache=True, inline="always")
def take_room(item: int, caps: Caps, room: Integers) -> None:
    if len(room):
        for at in range(caps.starts[item], caps.starts[item + 1]):
            room[caps.quotas[at]] -= 1
