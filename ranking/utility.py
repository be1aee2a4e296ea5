"""Utility: a weighted sum of named objectives (Kumar et al., section 3)."""

import numpy as np
from numba import njit

from ranking.arrays import Flags, Floats

EXPOSURE_LIMIT = 0.7


@njit(cache=True)
def weighted_sum(weights: Floats, objectives: Floats) -> Floats:
    """`objectives` has a row for each weight. A missing value (NaN) adds nothing."""
    utility = np.zeros(objectives.shape[1])
    for row, weight in enumerate(weights):
        for item in range(len(utility)):
            if not np.isnan(objectives[row, item]):
                utility[item] += weight * min(max(objectives[row, item], -1e100), 1e100)
    return utility


@njit(cache=True)
def underexposure(shown: Floats, mean_shown: float, liftable: Flags, out: Floats) -> None:
    """Fleder and Hosanagar's popularity discount, on a log scale: 0 for an item shown as often as most.

    Items below the floor count as the most shown, so that the discount never lifts one of them.
    """
    most = shown.max() if len(shown) else 0.0
    for item in range(len(shown)):
        out[item] = np.log((1 + mean_shown) / (1 + (shown[item] if liftable[item] else most)))


@njit(cache=True)
def exposure_bonus(shown: Floats, mean_shown: float, liftable: Flags, out: Floats) -> None:
    """The discount, levelled off. Far from the mean it would cost much relevance and barely move the Gini."""
    underexposure(shown, mean_shown, liftable, out)
    out[:] = EXPOSURE_LIMIT * np.tanh(out / EXPOSURE_LIMIT)


def on_unit_scale(scores: Floats) -> Floats:
    """A caller's scores from 0 (the worst) to 1 (the best), whatever their scale and sign."""
    above_worst = scores / 2 - scores.min() / 2  # halved, so that the range cannot overflow
    return np.asarray(above_worst / (above_worst.max() or 1))
