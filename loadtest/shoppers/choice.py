"""What a shopper does with a list. Nothing here comes from the ranker, or sees its scores.

An item's appeal is in log odds. Each decision has a seed of its own and makes the same draws whatever is
shown, so that two shoppers with one seed differ only by what their lists held.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from loadtest.shoppers.people import Tastes
from loadtest.shoppers.shelf import NO_TONE, Looks, Rows
from service.stores.records import EventType

ACTIONS: tuple[EventType, ...] = ("click", "save", "hide")
CLICK, SAVE, HIDE = range(3)
LEAVES = -1

FIT = 3.0  # an unrelated item has a twentieth of the odds of a close match
TASTE = 1.5
CLICK_ODDS, SAVE_ODDS, HIDE_ODDS = -2.0, -4.0, -6.0  # for an appeal of 0
FEED = 16  # items met elsewhere, of which one starts a visit


@njit(cache=True, fastmath=True)
def likeness(looks: Looks, first: int, second: int) -> float:
    """In style: 0 for unrelated items, 1 for near neighbours."""
    dot = np.float32(0)
    for at in range(looks.vectors.shape[1]):
        dot += looks.vectors[first, at] * looks.vectors[second, at]
    for at in range(looks.toned.shape[1]):
        dot -= looks.toned[first, at] * looks.toned[second, at]
    cosine = dot * looks.stretch[first] * looks.stretch[second]
    return float(min((cosine - looks.unrelated) / (looks.close - looks.unrelated), 1.5))


@njit(cache=True)
def liking(looks: Looks, tastes: Tastes, person: int, item: int) -> float:
    """An item's appeal apart from what it is shown beside."""
    nearest = -1.0
    for favourite in tastes.favourites[person]:
        nearest = max(nearest, likeness(looks, favourite, item))
    # An item with no tone neither pleases nor puts off: it counts as a third of the scale away.
    distance = 1 / 3 if looks.tone[item] == NO_TONE else abs(looks.tone[item] - tastes.tone[person])
    return float(
        looks.quality[item] + TASTE * (nearest - 0.5) - tastes.tone_care[person] * (distance - 1 / 3)
    )


@njit(cache=True)
def first_items(looks: Looks, tastes: Tastes, people: Rows, seeds: Rows) -> Rows:
    """The item that starts each one's visit: a logit choice from their feed."""
    chosen = np.empty(len(people), np.int64)
    for at, person in enumerate(people):
        np.random.seed(seeds[at])
        best = -np.inf
        for _ in range(FEED):
            item = int(np.searchsorted(looks.fame, np.random.random(), "right"))
            pull = liking(looks, tastes, person, item) + np.random.gumbel(0.0, 1.0)
            if pull > best:
                best, chosen[at] = pull, item
    return chosen


@njit(cache=True)
def react(
    looks: Looks, tastes: Tastes, people: Rows, seeds: Rows, focals: Rows, lengths: Rows, items: Rows
) -> tuple[NDArray[np.bool_], Rows]:
    """For lists laid end to end: the ACTIONS on each item, and each shopper's next focal item or LEAVES."""
    actions, onward = np.zeros((len(items), len(ACTIONS)), np.bool_), np.full(len(people), LEAVES)
    start = 0
    for at, person in enumerate(people):
        np.random.seed(seeds[at])
        best = -np.inf
        for place in range(start, start + lengths[at]):
            item, draws = items[place], np.random.random(len(ACTIONS) + 1)
            appeal = FIT * (likeness(looks, focals[at], item) - 1) + liking(looks, tastes, person, item)
            if _happens(HIDE_ODDS - appeal, draws[HIDE]):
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
