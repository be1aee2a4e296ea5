"""The skin-tone DPP of Kumar et al. (section 3.2), by greedy MAP selection.

With L = diag(q)·S·diag(q) and q = exp(θ·utility), each step adds the item with the largest
2θ·utility + log d², which is the one that raises det L most.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ranking.arrays import Flags, Floats, Groups, Integers, Matrix, Positions, Vectors
from ranking.queues import OPEN, beats, fits
from ranking.residuals import ALPHA, condition, take_in


@njit(cache=True, error_model="numpy")
def fill_places(
    picks: Positions,
    places: Positions,
    queues: Positions,
    due: int,
    utility: Floats,
    groups: Groups,
    liftable: Flags,
    theta: float,
    kernel: Matrix,
    window: int,
    vectors: Vectors,
    content: float,
    cap_values: Integers,
    cap_limits: Integers,
) -> None:
    """Fill picks[places] from the queues. `due` has a bit for each tone that the list must hold."""
    capped = len(cap_limits) > 0
    heads = np.zeros(len(queues), np.int64)
    gone = np.zeros(len(utility), np.bool_)
    for pick in picks:
        if pick != OPEN:
            gone[pick] = True
            due &= ~(1 << groups[pick])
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

        top, top_value, missing = OPEN, 0.0, 0
        for queue in range(len(queues)):
            item = queues[queue, heads[queue]]
            while item != OPEN and (gone[item] or (capped and not fits(item, picks, cap_values, cap_limits))):
                heads[queue] += 1
                item = queues[queue, heads[queue]]
            if item != OPEN:
                missing += liftable[item] and due >> groups[item] & 1
                if beats(utility[item], item, top_value, top):
                    top, top_value = item, utility[item]
        if top == OPEN:
            return
        promise_steps_in = missing >= len(places) - step

        best, best_gain = OPEN, -np.inf
        for queue in range(len(queues)):
            item = queues[queue, heads[queue]]
            # Below the floor, an item takes no place that its utility would not give it.
            if item == OPEN or not (liftable[item] or item == top):
                continue
            if promise_steps_in and not (liftable[item] and due >> groups[item] & 1):
                continue
            if content and liftable[item]:
                item = _best_in(
                    queues[queue, heads[queue] :], best_gain, utility, residuals, liftable, gone, theta,
                    picks, cap_values, cap_limits,
                )  # fmt: skip
            # Without content a tone has one d², so only the head of its queue can win.
            residual = residuals[item] if content else 1 - ALPHA + covariance[groups[item], groups[item]]
            gain = 2 * theta * utility[item] + np.log(residual)
            if beats(gain, item, best_gain, best):
                best, best_gain = item, gain

        picks[places[step]] = recent[step] = best
        gone[best] = True
        due &= ~(1 << groups[best])


@njit(cache=True, _nrt=False)
def _best_in(
    queue: Positions,
    rival_gain: float,
    utility: Floats,
    residuals: Floats,
    liftable: Flags,
    gone: Flags,
    theta: float,
    picks: Positions,
    cap_values: Integers,
    cap_limits: Integers,
) -> int:
    """The item with the largest gain, if that reaches the rival's. Down a queue, the d² that it takes only rises."""
    best, best_gain, needed = queue[0], -np.inf, 0.0
    for at, item in enumerate(queue):
        if item == OPEN:
            break
        if at % 32 == 0:
            needed = np.exp(max(best_gain, rival_gain) - 2 * theta * utility[item] - 1e-9)  # ties stay in
        if (
            residuals[item] > needed
            and liftable[item]
            and not gone[item]
            and fits(item, picks, cap_values, cap_limits)
        ):
            gain, needed = 2 * theta * utility[item] + np.log(residuals[item]), residuals[item]
            if beats(gain, item, best_gain, best):
                best, best_gain = item, gain
    return int(best)


@njit(cache=True)
def _queued(queues: Positions, candidates: int) -> NDArray[np.uint32]:
    """In the order of their vectors in memory."""
    queued = np.zeros(candidates, np.bool_)
    for queue in queues[: len(queues) if candidates else 0]:
        for item in queue:
            if item == OPEN:
                break
            queued[item] = True
    return np.flatnonzero(queued).astype(np.uint32)
