"""Logistic regression on a few features and a position, with the ridge penalty of a standard normal prior.

A general solver would spread the position over a column for each place, and spend ten times as long on zeros.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import logit

from ranking.engagement import Floats


class Fit(NamedTuple):
    intercept: float
    coefficients: Floats
    position_effects: Floats


def fit_logistic(
    features: NDArray[np.float32],
    places: NDArray[np.int8],
    place_count: int,
    happened: NDArray[np.bool_],
    weights: Floats,
) -> Fit:
    first_place = 1 + features.shape[1]
    start = np.zeros(first_place + place_count)
    start[0] = logit(np.average(happened, weights=weights))
    penalty = np.append(0.0, np.ones(len(start) - 1))  # none on the intercept

    @lru_cache(maxsize=1)
    def penalised(*point: float) -> tuple[float, Floats, Floats]:
        at = np.array(point)
        loss, gradient, hessian = _log_loss(at, features, places, happened, weights)
        return loss + penalty @ at**2 / 2, gradient + penalty * at, hessian + np.diag(penalty)

    best = minimize(
        lambda at: penalised(*at)[:2],
        start,
        jac=True,
        hess=lambda at: penalised(*at)[2],
        method="trust-exact",
        options={"initial_trust_radius": 10, "gtol": 0.01},
    ).x
    return Fit(best[0], best[1:first_place], best[first_place:])


@njit(cache=True, fastmath=True, nogil=True)
def _log_loss(
    parameters: Floats,
    features: NDArray[np.float32],
    places: NDArray[np.int8],
    happened: NDArray[np.bool_],
    weights: Floats,
) -> tuple[float, Floats, Floats]:
    """With its gradient and Hessian. The parameters are the intercept, the features' and the places'."""
    width = 1 + features.shape[1]
    loss, gradient, lower = 0.0, np.zeros(len(parameters)), np.zeros((len(parameters), len(parameters)))
    values = np.ones(width)
    for row in range(len(features)):
        place = width + places[row]
        log_odds = parameters[0] + parameters[place]
        for one in range(1, width):
            values[one] = features[row, one - 1]
            log_odds += parameters[one] * values[one]
        lesser_odds = np.exp(-abs(log_odds))  # which cannot overflow
        chance = (1 if log_odds > 0 else lesser_odds) / (1 + lesser_odds)
        loss += weights[row] * (np.log(1 + lesser_odds) + max(log_odds, 0) - happened[row] * log_odds)
        slope, curve = weights[row] * (chance - happened[row]), weights[row] * chance * (1 - chance)
        gradient[place] += slope
        lower[place, place] += curve
        for one in range(width):
            gradient[one] += slope * values[one]
            bend = curve * values[one]
            lower[place, one] += bend
            for other in range(one + 1):
                lower[one, other] += bend * values[other]
    return loss, gradient, lower + np.tril(lower, -1).T
