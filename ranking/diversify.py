"""From utilities to a list. The earlier rule wins: caps, unlabelled items' places, tone coverage, the DPP."""

from typing import NamedTuple

import numpy as np
from numba import njit

from ranking.arrays import Flags, Floats, Groups, Integers, Matrix, Positions, Vectors
from ranking.dpp import fill_places
from ranking.queues import OPEN, fits, make_queues, merge_by_utility
from ranking.residuals import tone_kernel

DEFAULT_DIVERSITY = 0.5


class Caps(NamedTuple):
    values: Integers  # for each cap, each candidate's value; 0 for none
    limits: Integers


NO_CAPS = Caps(np.empty((0, 0), np.int64), np.empty(0, np.int64))
NO_VECTORS = np.empty((0, 0), np.float32)


class Diversifier:
    def __init__(self, tones: int, theta: float = 2.0, sigma: float = 0.5, window: int = 20) -> None:
        """`theta` weighs utility against diversity at the default position of the dial."""
        self._kernel = tone_kernel(tones, sigma)
        self._theta = theta
        self._window = window

    def select(
        self,
        utility: Floats,
        groups: Groups,
        liftable: Flags,
        k: int,
        diversity: float = DEFAULT_DIVERSITY,
        caps: Caps = NO_CAPS,
        vectors: Vectors = NO_VECTORS,
        content: float = 0.0,
    ) -> Positions:
        """The positions of up to k candidates, in list order. `liftable` marks those above the floor."""
        return _select(
            utility, groups, liftable, k, diversity, self._theta, self._kernel, self._window,
            vectors, content, caps.values, caps.limits,
        )  # fmt: skip


@njit(cache=True)
def _select(
    utility: Floats,
    groups: Groups,
    liftable: Flags,
    k: int,
    diversity: float,
    theta: float,
    kernel: Matrix,
    window: int,
    vectors: Vectors,
    content: float,
    cap_values: Integers,
    cap_limits: Integers,
) -> Positions:
    tones = len(kernel) - 1
    may_skip = len(cap_limits) > 0 or content > 0
    queues = make_queues(utility, groups, liftable, tones, max(1, len(utility) if may_skip else k))
    plain = merge_by_utility(queues, utility, k, cap_values, cap_limits)
    if diversity < 1e-9:
        return plain
    theta = max(theta * (1 - diversity) / diversity, 1e-6)  # above 0, so that utility still breaks ties

    labelled = np.empty(len(plain), np.int64)
    fixed, count, due = plain.copy(), 0, 0
    for place in range(len(plain)):
        if groups[plain[place]] < tones:
            labelled[count], fixed[place] = place, OPEN
            count += 1
    labelled = labelled[:count]
    for tone in range(tones):
        if diversity >= DEFAULT_DIVERSITY and queues[tone, 0] != OPEN:
            due |= 1 << tone

    reserved = 0
    while True:
        picks = fixed.copy()
        places = _reserve(picks, labelled, queues, reserved, cap_values, cap_limits) if reserved else labelled
        fill_places(
            picks, places, queues[: tones + 1], due, utility, groups, liftable, theta, kernel, window,
            vectors, content, cap_values, cap_limits,
        )  # fmt: skip
        shut_out = _missing(picks, groups, due) if len(cap_limits) else 0
        if not shut_out & ~reserved:
            break
        reserved |= shut_out
    if content:
        places = np.flatnonzero(groups[plain] == tones)
        picks[places] = OPEN
        fill_places(
            picks, places, queues[tones + 1 :], due, utility, groups, liftable, theta, kernel, window,
            vectors, content, cap_values, cap_limits,
        )  # fmt: skip
    # Several caps together can leave no item for a place; a full list comes first.
    return plain if len(picks) and picks.min() == OPEN else picks


@njit(cache=True)
def _missing(picks: Positions, groups: Groups, due: int) -> int:
    for pick in picks:
        if pick != OPEN:
            due &= ~(1 << groups[pick])
    return due


@njit(cache=True)
def _reserve(
    picks: Positions,
    places: Positions,
    queues: Positions,
    due: int,
    cap_values: Integers,
    cap_limits: Integers,
) -> Positions:
    """Seat one item of each due tone before others use up its caps, and return the places still open.

    The tone with the fewest items that fit goes first.
    """
    while len(places):
        scarcest, fewest = OPEN, queues.shape[1]
        choice = OPEN
        for tone in range(len(queues)):
            options, first = 0, OPEN
            for item in queues[tone]:
                if due >> tone & 1 and item != OPEN and fits(item, picks, cap_values, cap_limits):
                    first = item if first == OPEN else first
                    options += 1
            if 0 < options < fewest:
                scarcest, fewest, choice = tone, options, first
        if scarcest == OPEN:
            break
        picks[places[-1]] = choice
        places = places[:-1]
        due &= ~(1 << scarcest)
    return places
