"""The skin-tone DPP of Kumar et al. (section 3.2), by greedy MAP selection.

With L = diag(q)·S·diag(q) and q = exp(θ·utility), each step adds the item with the largest
2θ·utility + log d², which is the one that raises det L most.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ranking.queues import OPEN, Positions, beats, fits
from ranking.residuals import ALPHA, Matrix, catch_up, condition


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
    factors, progress = np.empty((tracked, 2 * window + 1)), np.zeros((tracked, 2), np.int64)
    ceiling = np.zeros(tracked)  # log d² when last computed; it only falls until the window slides

    for step in range(len(places)):
        start = max(0, step - window)
        if start and content:
            progress[:, 0] = 0
            ceiling[:] = 0
            for at in range(start, step):
                catch_up(recent[at], recent, start, at, groups, kernel, vectors, content, factors, progress)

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

        best, best_gain = OPEN, 0.0
        for queue in range(len(queues)):
            for at in range(heads[queue], queues.shape[1]):
                item = queues[queue, at]
                # Below the floor, an item takes no place that its utility would not give it.
                if item == OPEN or not (liftable[item] or item == top):
                    break
                tone = groups[item]
                if promise_steps_in and not (liftable[item] and due >> tone & 1):
                    break
                gain = 2 * theta * (utility[item] - top_value)
                if not content:
                    # Items of one tone share d², so only the head of each queue can win.
                    gain += np.log(1 - ALPHA + covariance[tone, tone])
                    if beats(gain, item, best_gain, best):
                        best, best_gain = item, gain
                    break
                if best != OPEN and gain < best_gain:
                    break
                if gone[item] or not beats(gain + ceiling[item], item, best_gain, best):
                    continue
                if capped and not fits(item, picks, cap_values, cap_limits):
                    continue
                ceiling[item] = np.log(
                    catch_up(item, recent, start, step, groups, kernel, vectors, content, factors, progress)
                )
                if beats(gain + ceiling[item], item, best_gain, best):
                    best, best_gain = item, gain + ceiling[item]

        picks[places[step]] = recent[step] = best
        gone[best] = True
        due &= ~(1 << groups[best])
        if not content:
            condition(covariance, column, groups[best], 1.0)
            if step >= window:
                condition(covariance, column, groups[recent[step - window]], -1.0)
