"""The skin-tone DPP of Kumar et al. (section 3.2), by greedy MAP selection.

With L = diag(q)·S·diag(q) and q = exp(θ·utility), each step adds the item with the largest
2θ·utility + log d², which is the one that raises det L most.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evenrank.ranking.arrays import Flags, Floats, Groups, Integers, Matrix, Positions, Vectors
from evenrank.ranking.caps import NO_CAPS, Caps, fits, take_room
from evenrank.ranking.queues import OPEN, beats
from evenrank.ranking.residuals import ALPHA, condition, take_in

NO_VECTORS = np.empty((0, 0), np.float32)


class Pool(NamedTuple):
    """The candidates that a list is chosen from."""

    utility: Floats
    groups: Groups
    above_floor: Flags
    vectors: Vectors = NO_VECTORS  # needed only where content has weight
    caps: Caps = NO_CAPS


class Parameters(NamedTuple):
    theta: float
    kernel: Matrix  # on tones
    window: int
    content: float
    first_screen: int


@njit(cache=True, error_model="numpy")
def fill_places(
    picks: Positions, places: Positions, queues: Positions, promised: int, pool: Pool, parameters: Parameters
) -> None:
    """Fill picks[places] from the queues. `promised` has a bit for each tone that the first screen must hold."""
    utility, groups, above_floor, vectors, caps = pool
    theta, kernel, window, content, first_screen = parameters
    room = room_left(picks, caps)
    heads = np.zeros(len(queues), np.int64)
    taken = np.zeros(len(utility), np.bool_)
    for pick in picks:
        if pick != OPEN:
            taken[pick] = True
            promised &= ~(1 << groups[pick])
    on_first_screen = 0
    for place in places:
        on_first_screen += place < first_screen
    recent = np.empty(len(places), np.int64)
    covariance, column = ALPHA * kernel, np.empty(len(kernel))
    waiting = _queued(queues, len(utility) if content else 0)
    residuals = np.ones(len(utility) if content else 0)
    basis = np.empty((window if content else 0, vectors.shape[1] + len(kernel)), np.float32)

    for step in range(len(places)):
        if step and content:
            take_in(recent[:step], basis, waiting, vectors, groups, kernel, content, residuals)
        elif step:
            condition(covariance, column, groups[recent[step - 1]], 1.0)
            if step > window:
                condition(covariance, column, groups[recent[step - 1 - window]], -1.0)

        top, top_value, missing, missing_count = OPEN, 0.0, 0, 0
        for queue in range(len(queues)):
            item = queues[queue, heads[queue]]
            while item != OPEN and (taken[item] or not fits(item, caps, room)):
                heads[queue] += 1
                item = queues[queue, heads[queue]]
            if item == OPEN:
                continue
            if above_floor[item] and promised >> groups[item] & 1:
                missing |= 1 << groups[item]
                missing_count += 1
            if beats(utility[item], item, top_value, top):
                top, top_value = item, utility[item]
        if top == OPEN:
            return
        # The promise costs least if it steps in only when the first screen has no place to spare.
        only_missing = missing_count >= max(1, on_first_screen - step)

        best, best_gain = OPEN, -np.inf
        for queue in range(len(queues)):
            item = queues[queue, heads[queue]]
            # Below the floor, an item takes no place that its utility would not give it.
            if item == OPEN or not (above_floor[item] or item == top):
                continue
            if only_missing and not missing >> groups[item] & 1:
                continue
            # Without content a tone has one d², so only the head of its queue can win.
            if content and above_floor[item]:
                item = _best_in(queues[queue, heads[queue] :], best_gain, pool, residuals, taken, room, theta)
            residual = residuals[item] if content else 1 - ALPHA + covariance[groups[item], groups[item]]
            gain = 2 * theta * utility[item] + np.log(residual)
            if beats(gain, item, best_gain, best):
                best, best_gain = item, gain

        picks[places[step]] = recent[step] = best
        taken[best] = True
        take_room(best, caps, room)
        promised &= ~(1 << groups[best])


@njit(cache=True)
def room_left(picks: Positions, caps: Caps) -> Integers:
    """How many more items each quota can take."""
    room = caps.limits.copy()
    for pick in picks:
        if pick != OPEN:
            take_room(pick, caps, room)
    return room


@njit(cache=True)
def _best_in(
    queue: Positions,
    rival_gain: float,
    pool: Pool,
    residuals: Floats,
    taken: Flags,
    room: Integers,
    theta: float,
) -> int:
    """The item with the largest gain, if that reaches the rival's.

    Utility falls along a queue, so the d² that an item needs in order to win only rises.
    """
    utility, _, above_floor, _, caps = pool
    best, best_gain, needed = queue[0], -np.inf, 0.0
    for at, item in enumerate(queue):
        if item == OPEN:
            break
        if at % 32 == 0:
            needed = np.exp(max(best_gain, rival_gain) - 2 * theta * utility[item] - 1e-9)  # ties stay in
        if residuals[item] > needed and above_floor[item] and not taken[item] and fits(item, caps, room):
            gain, needed = 2 * theta * utility[item] + np.log(residuals[item]), residuals[item]
            if beats(gain, item, best_gain, best):
                best, best_gain = item, gain
    return int(best)


@njit(cache=True)
def _queued(queues: Positions, candidates: int) -> NDArray[np.uint32]:
    """The candidates that are in any queue, in the order of their vectors in memory."""
    queued = np.zeros(candidates, np.bool_)
    for queue in queues[: len(queues) if candidates else 0]:
        for item in queue:
            if item == OPEN:
                break
            queued[item] = True
    return np.flatnonzero(queued).astype(np.uint32)
