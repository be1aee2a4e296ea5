"""Predicted engagement. Training and serving both get their features from here.

Skin tone is no feature, and the personal feature is blind to the directions in which tones differ.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evenrank.ranking.arrays import Floats, Integers, Vectors

ACTIONS = ("click", "save", "hide", "purchase")
FEATURES = (
    "relevance",
    *(f"item_{action}_rate" for action in ACTIONS),
    "already_saved",
    "freshness",
    "taste",
    "has_taste",
)
RELEVANCE = FEATURES.index("relevance")
HALF_FRESH_SECONDS = 14 * 86_400.0
PRIOR_EVENTS = 3.0  # an item is taken to be average until it could have had about this many events


class Shown(NamedTuple):
    """The items of one list, or the candidates for it."""

    rows: Integers  # of their vectors
    keys: Integers
    relevance: Floats
    created: Floats
    rate_rows: Integers  # -1 for an item with no history


class Context(NamedTuple):
    now: float
    focal_row: int  # -1 for none
    taste: Vectors
    saves: Integers  # the keys of the user's recent saves


def item_rates(observed: Floats, expected: Floats) -> NDArray[np.float32]:
    """The log of an item's events over those expected at the positions where it was shown, smoothed."""
    return np.asarray(np.log((observed + PRIOR_EVENTS) / (expected + PRIOR_EVENTS)), np.float32)


@njit(cache=True, fastmath=True)
def taste(vectors: Vectors, saved_rows: Integers, tone_directions: Vectors) -> Vectors:
    """The mean of a user's recent saves, less its tone; empty if there are none. Row -1 is an unknown item."""
    mean = np.zeros(vectors.shape[1], np.float32)
    known = 0
    for row in saved_rows:
        if row >= 0:
            known += 1
            for dimension in range(len(mean)):
                mean[dimension] += vectors[row, dimension]
    for direction in tone_directions:
        along = np.float32(0)
        for dimension in range(len(mean)):
            along += mean[dimension] * direction[dimension]
        for dimension in range(len(mean)):
            mean[dimension] -= along * direction[dimension]
    return mean / np.float32(known) if known else mean[:0]


@njit(cache=True, fastmath=True)
def _closeness(vectors: Vectors, row: int, liked: Vectors) -> float:
    total = np.float32(0)
    for dimension in range(len(liked)):
        total += vectors[row, dimension] * liked[dimension]
    return float(total)


@njit(cache=True)
def features(
    shown: Shown, context: Context, vectors: Vectors, rates: NDArray[np.float32]
) -> NDArray[np.float32]:
    """One row of FEATURES for each item."""
    rows, keys, relevance, created, rate_rows = shown
    now, focal_row, liked, saves = context
    table = np.zeros((len(rows), len(FEATURES)), np.float32)
    # Measured from the focal item, so that it compares candidates and does not merely mark the user's topic.
    baseline = _closeness(vectors, focal_row, liked) if focal_row >= 0 else 0.0
    for item, row in enumerate(rows):
        table[item, 0] = min(max(relevance[item], -1.0), 2.0)
        if rate_rows[item] >= 0:
            for action in range(len(ACTIONS)):
                table[item, 1 + action] = rates[rate_rows[item], action]
        saved = False
        for key in saves:
            saved |= key == keys[item]
        table[item, -4] = saved
        if not np.isnan(created[item]):
            table[item, -3] = 1 / (1 + max(0.0, now - created[item]) / HALF_FRESH_SECONDS)
        table[item, -2] = _closeness(vectors, row, liked) - baseline
        table[item, -1] = len(liked) > 0
    return table


@njit(cache=True, fastmath=True, error_model="numpy")
def lifts(table: NDArray[np.float32], coefficients: Floats, intercepts: Floats, base_rates: Floats) -> Floats:
    """For each action, how much likelier it is than on average: 0 for as likely, 1 for twice as likely."""
    out = np.zeros((len(ACTIONS), len(table)))
    for action in range(len(ACTIONS)):
        for item in range(len(table) if coefficients[action].any() else 0):
            logit = intercepts[action]
            for feature in range(len(FEATURES)):
                logit += coefficients[action, feature] * table[item, feature]
            out[action, item] = 1 / ((1 + np.exp(min(-logit, 50.0))) * base_rates[action]) - 1
    return out
