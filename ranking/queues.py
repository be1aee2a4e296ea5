"""Candidates waiting for a place, in one queue for each group, best first."""

import numpy as np
from numba import njit

from evenrank.ranking.arrays import Flags, Floats, Groups, Positions
from evenrank.ranking.caps import Caps, fits, take_room

OPEN = -1  # a place not yet filled; also ends a queue


@njit(cache=True)
def make_queues(utility: Floats, groups: Groups, above_floor: Flags, tones: int, room: int) -> Positions:
    """The best `room` of each tone, then of labelled items below the floor, then of unlabelled items."""
    queues = np.full((tones + 2, room + 1), OPEN)
    values = np.full(queues.shape, -np.inf)
    lengths = np.zeros(tones + 2, np.int64)
    for item in range(len(utility)):
        group, value = np.int64(groups[item]), utility[item]
        queue = (group if above_floor[item] else tones) + (group == tones)
        if value <= values[queue, room - 1]:
            continue
        place = min(lengths[queue], room - 1)
        lengths[queue] += 1
        while place and values[queue, place - 1] < value:
            queues[queue, place], values[queue, place] = queues[queue, place - 1], values[queue, place - 1]
            place -= 1
        queues[queue, place], values[queue, place] = item, value
    return queues


@njit(cache=True, inline="always")
def beats(value: float, item: int, best_value: float, best: int) -> bool:
    """Ties keep input order."""
    return best == OPEN or value > best_value or (value == best_value and item < best)


@njit(cache=True)
def merge_by_utility(queues: Positions, utility: Floats, k: int, caps: Caps) -> Positions:
    """The list with no diversification."""
    picks, room = np.full(k, OPEN), caps.limits.copy()
    heads = np.zeros(len(queues), np.int64)
    count = 0
    while count < k:
        best, best_queue, best_value = OPEN, 0, 0.0
        for queue in range(len(queues)):
            item = queues[queue, heads[queue]]
            if item != OPEN and beats(utility[item], item, best_value, best):
                best, best_queue, best_value = item, queue, utility[item]
        if best == OPEN:
            break
        heads[best_queue] += 1
        if fits(best, caps, room):
            take_room(best, caps, room)
            picks[count] = best
            count += 1
    return picks[:count]
