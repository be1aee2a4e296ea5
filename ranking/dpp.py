"""The skin-tone DPP of Kumar et al. (section 3.2), by greedy MAP selection.

With L = diag(q)·S·diag(q) and q = exp(θ·utility), each step adds the item with the largest
2θ·utility + log d², which is the one that raises det L most.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ranking.queues import OPEN, Positions, beats, fits
from ranking.residuals import ALPHA, Matrix, compare, condition, eliminate


@njit(cache=True, error_model="numpy")
def fill_places(
    picks: Positions,
    places: Positions,
    queues: Positions,
    due: int,
    utility: NDArray[np.float64],
    groups: NDArray[np.int8],
    liftable: NDArray[np.bool_],
    theta: float,
    kernel: Matrix,
    window: int,
    vectors: NDArray[np.float32],
    content: float,
    cap_values: NDArray[np.int64],
    cap_limits: NDArray[np.int64],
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
    tracked = len(utility) if content else 0
    factors = np.empty((window, tracked))
    similarities = np.empty((window, tracked))  # a ring, with a row for each recent pick
    residuals = np.ones(tracked)

    for step in range(len(places)):
        if step and content:
            compare(recent[step - 1], groups, kernel, vectors, content, similarities[(step - 1) % window])
            start = max(0, step - window)
            if start:  # the oldest pick has left the window, so the factors start again
                residuals[:] = 1
            for at in range(start or step - 1, step):
                eliminate(recent[at], similarities[at % window], factors, at - start, residuals)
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
            # Down a queue utility falls, so only a larger d² can win. Without content, a tone has one d².
            largest = 0.0
            for at in range(
                heads[queue], queues.shape[1] if content and liftable[item] else heads[queue] + 1
            ):
                item = queues[queue, at]
                if item == OPEN:
                    break
                if content and residuals[item] <= largest:
                    continue
                if gone[item] or not (liftable[item] or item == top):
                    continue
                if content and capped and not fits(item, picks, cap_values, cap_limits):
                    continue
                residual = residuals[item] if content else 1 - ALPHA + covariance[groups[item], groups[item]]
                largest, gain = residual, 2 * theta * utility[item] + np.log(residual)
                if beats(gain, item, best_gain, best):
                    best, best_gain = item, gain

        picks[places[step]] = recent[step] = best
        gone[best] = True
        due &= ~(1 << groups[best])
