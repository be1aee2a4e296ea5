"""Utility: a weighted sum of named objectives (Kumar et al., section 3)."""

from collections.abc import Mapping

import numpy as np
from numba import njit

from evenrank.ranking.arrays import Flags, Floats

EXPOSURE_LIMIT = 0.7


def weighted_sum(weights: Mapping[str, float], objectives: Mapping[str, Floats]) -> Floats:
    utility = np.zeros(len(objectives["relevance"]))
    for name, values in objectives.items():
        add_term(utility, weights[name], values)
    return utility


@njit(cache=True)
def add_term(utility: Floats, weight: float, values: Floats) -> None:
    """A missing value (NaN) adds nothing."""
    for item, value in enumerate(values):
        if not np.isnan(value):
            utility[item] += weight * min(max(value, -1e100), 1e100)


def no_gain_below_floor(values: Floats, weight: float, above_floor: Flags) -> Floats:
    """Items below the floor get the objective's worst value, so that it lifts no unrelated item."""
    return np.where(above_floor, values, values.min() if weight > 0 else values.max())


def on_relevance_scale(weights: dict[str, float], slopes: Mapping[str, float]) -> dict[str, float]:
    """Weights under which a unit of relevance is worth as much utility with predictions as without them.

    Predictions rise with relevance, each by its slope, so they would count it a second time and outweigh θ, exposure
    and boosts. Shrinking relevance and the predictions by one factor undoes that, and keeps their order.
    """
    unit = weights["relevance"] if weights["relevance"] > 0 else 1.0
    total = weights["relevance"] + sum(weights[name] * slope for name, slope in slopes.items())
    factor = unit / max(total, unit)
    return weights | {name: factor * weights[name] for name in ("relevance", *slopes)}


@njit(cache=True)
def underexposure(shown: Floats, mean_shown: float, above_floor: Flags, out: Floats) -> None:
    """Fleder and Hosanagar's popularity discount, on a log scale: 0 for an item shown as often as most.

    Items below the floor count as the most shown, so that the discount never lifts one of them.
    """
    most = shown.max() if len(shown) else 0.0
    for item in range(len(shown)):
        out[item] = np.log((1 + mean_shown) / (1 + (shown[item] if above_floor[item] else most)))


@njit(cache=True)
def exposure_bonus(shown: Floats, mean_shown: float, above_floor: Flags) -> Floats:
    """The discount, levelled off. Far from the mean it would cost much relevance and barely move the Gini."""
    discount = np.empty(len(shown))
    underexposure(shown, mean_shown, above_floor, discount)
    return EXPOSURE_LIMIT * np.tanh(discount / EXPOSURE_LIMIT)


def on_unit_scale(scores: Floats) -> Floats:
    """A caller's scores from 0 (the worst) to 1 (the best), whatever their scale and sign."""
    above_worst = scores / 2 - scores.min() / 2  # halved, so that the range cannot overflow
    return np.asarray(above_worst / (above_worst.max() or 1))
