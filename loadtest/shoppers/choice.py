"""What a shopper does with a list. Nothing here comes from the ranker, or sees its scores.

An item's appeal is in log odds. Each decision has a seed of its own and makes the same draws whatever is
shown, so that two shoppers with one seed differ only by what their lists held.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evenrank.loadtest.shoppers.item_traits import NO_TONE, Rows, TraitArrays
from evenrank.loadtest.shoppers.people import Tastes
from evenrank.storage.records import EventType

ACTIONS: tuple[EventType, ...] = ("click", "save", "hide")
CLICK, SAVE, HIDE = range(3)
LEAVES = -1

FIT = 6.0  # the log odds lost for each unit of distance from the focal item
TASTE = 3.0  # and from the nearest of the shopper's favourites
CLICK_ODDS, SAVE_ODDS, HIDE_ODDS = -2.3, -4.3, -5.5  # for an appeal of 0
DISLIKE = 0.5  # how much of a loss in appeal adds to the odds of a hide; most poor items are just passed over
FEED = 16  # items met elsewhere, of which one starts a visit


@njit(cache=True, fastmath=True)
def distance(arrays: TraitArrays, first: int, second: int) -> float:
    """How unlike two items truly are: 0 for the same item, and about 1 for two at random."""
    seen = hidden = np.float32(0)
    for at in range(arrays.vectors.shape[1]):
        step = arrays.vectors[first, at] - arrays.vectors[second, at]
        seen += step * step
    for at in range(arrays.hidden.shape[1]):
        step = arrays.hidden[first, at] - arrays.hidden[second, at]
        hidden += step * step
    return float(np.sqrt(arrays.vector_weight * seen + hidden))


@njit(cache=True)
def liking(arrays: TraitArrays, tastes: Tastes, person: int, item: int) -> float:
    """An item's appeal apart from what it is shown beside."""
    nearest = np.inf
    for favourite in tastes.favourites[person]:
        nearest = min(nearest, distance(arrays, favourite, item))
    taste = TASTE * ((1 + arrays.close) / 2 - nearest)
    # An item with no tone counts as a third of the scale away, where a preference neither adds nor takes.
    tone_gap = 1 / 3 if arrays.tone[item] == NO_TONE else abs(arrays.tone[item] - tastes.tone[person])
    tone = tastes.tone_care[person] * (1 / 3 - tone_gap) - tastes.tone_need * tone_gap
    return float(arrays.quality[item] + taste + tone)


@njit(cache=True)
def first_items(arrays: TraitArrays, tastes: Tastes, people: Rows, seeds: Rows) -> Rows:
    """The item that starts each one's visit: a logit choice from their feed."""
    chosen = np.empty(len(people), np.int64)
    for at, person in enumerate(people):
        np.random.seed(seeds[at])
        best = -np.inf
        for _ in range(FEED):
            item = int(np.searchsorted(arrays.popularity, np.random.random(), "right"))
            pull = liking(arrays, tastes, person, item) + np.random.gumbel(0.0, 1.0)
            if pull > best:
                best, chosen[at] = pull, item
    return chosen


@njit(cache=True)
def react(
    arrays: TraitArrays, tastes: Tastes, people: Rows, seeds: Rows, focals: Rows, lengths: Rows, items: Rows
) -> tuple[NDArray[np.bool_], Rows]:
    """For lists laid end to end: the ACTIONS on each item, and each shopper's next focal item or LEAVES."""
    actions, onward = np.zeros((len(items), len(ACTIONS)), np.bool_), np.full(len(people), LEAVES)
    start = 0
    for at, person in enumerate(people):
        np.random.seed(seeds[at])
        best = -np.inf
        for place in range(start, start + lengths[at]):
            item, draws = items[place], np.random.random(len(ACTIONS) + 1)
            fit = FIT * (arrays.close - distance(arrays, focals[at], item))
            appeal = fit + liking(arrays, tastes, person, item)
            if _happens(HIDE_ODDS - DISLIKE * appeal, draws[HIDE]):
                actions[place, HIDE] = True
            else:
                actions[place, SAVE] = _happens(SAVE_ODDS + tastes.keenness[person] + appeal, draws[SAVE])
                actions[place, CLICK] = _happens(CLICK_ODDS + appeal, draws[CLICK])
                if actions[place, CLICK] and appeal > best:
                    best, onward[at] = appeal, item
            if draws[-1] > tastes.patience[person]:
                break
        start += lengths[at]
    return actions, onward


@njit(cache=True)
def _happens(log_odds: float, draw: float) -> bool:
    return bool(draw * (1 + np.exp(-log_odds)) < 1)
