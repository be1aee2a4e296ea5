"""The market simulation (section 5): shoppers and products on a map, choosing by a multinomial logit."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from evenrank.experiments.concentration.recommenders import (
    NONE,
    RECOMMENDERS,
    Floats,
    recommend,
    record,
    start_history,
)

CARRY_OVER = 0.75  # how much of a shopper's habit outlasts each purchase


class Market(NamedTuple):
    """The paper's settings, then the extensions of its section 7, which are off by default."""

    shoppers: int = 50
    products: int = 50
    periods: int = 100  # without the recommender, and then as many with it
    k: float = 10.0  # how much distance matters
    delta: float = 15.0  # the salience of a recommended product
    neighbours: int = 5
    eta: float = 1.25  # the strength of discovery's exposure control
    loyalty: float = 0.0  # the utility of a habit; below zero, variety seeking
    awareness: float = 1.0  # the share of products that a shopper knows without being told
    externality: float = 0.0  # utility for each unit of log popularity


class Phase(NamedTuple):
    sales: Floats  # shoppers × products
    welfare: float  # mean utility of a purchase, with loyalty and the externality but without salience
    accepted: float  # the share of purchases that were the recommended product
    habits: Floats


class Run(NamedTuple):
    utility: Floats  # shoppers × products: equation 9
    before: Phase
    after: dict[str, Phase]
    shoppers: Floats
    products: Floats


def simulate(market: Market, seed: int, number: int) -> Run:
    """One map. Every recommender starts from the same sales and meets the same random draws."""
    rng = np.random.default_rng([seed, number])
    shoppers, products = rng.normal(size=(market.shoppers, 2)), rng.normal(size=(market.products, 2))
    utility = -market.k * np.log(cdist(shoppers, products))
    chance = rng.random(utility.shape)
    aware = (chance < market.awareness) | (chance == chance.min(axis=1, keepdims=True))
    draws = rng.random((2, market.periods, market.shoppers))
    nothing = np.zeros_like(utility)
    before = shop(market, NONE, utility, aware, nothing, nothing, draws[0])
    after = {
        name: shop(market, code, utility, aware, before.sales, before.habits, draws[1])
        for code, name in enumerate(RECOMMENDERS)
    }
    return Run(utility, before, after, shoppers, products)


@njit(cache=True, nogil=True)
def shop(
    market: Market,
    recommender: int,
    utility: Floats,
    aware: NDArray[np.bool_],
    earlier_sales: Floats,
    earlier_habits: Floats,
    draws: Floats,
) -> Phase:
    """Figure 7: in each period, each shopper in turn buys one product."""
    history, habits = start_history(earlier_sales, recommender), earlier_habits.copy()
    appeal = np.exp(utility)
    known_appeal = appeal * aware
    popularity_factor = (1 + history.totals) ** market.externality
    salience = np.exp(market.delta)
    odds = np.empty(market.products)
    welfare, accepted = 0.0, 0
    for period in range(len(draws)):
        for shopper in range(market.shoppers):
            recommended = recommend(history, shopper, recommender, market.neighbours, market.eta)
            if recommended >= 0:
                known_appeal[shopper, recommended] = appeal[shopper, recommended]
            for product in range(market.products):
                odds[product] = known_appeal[shopper, product] * popularity_factor[product]
            if market.loyalty:
                odds *= np.exp(market.loyalty * habits[shopper])
            if recommended >= 0:
                odds[recommended] *= salience
            bought = _pick(odds, draws[period, shopper])

            accepted += bought == recommended
            welfare += utility[shopper, bought] + market.loyalty * habits[shopper, bought]
            if market.externality:
                popularity = (1 + history.totals[bought]) / (1 + history.totals.mean())
                welfare += market.externality * np.log(popularity)
                popularity_factor[bought] = (2 + history.totals[bought]) ** market.externality
            if market.loyalty:
                habits[shopper] *= CARRY_OVER
                habits[shopper, bought] += 1 - CARRY_OVER
            record(history, shopper, bought, recommender)
    return Phase(history.sales - earlier_sales, welfare / draws.size, accepted / draws.size, habits)


@njit(cache=True, nogil=True)
def _pick(odds: Floats, draw: float) -> int:
    """Equation 8, by inverting the cumulative odds."""
    left = draw * odds.sum()
    for product in range(len(odds)):
        left -= odds[product]
        if left < 0:
            return product
    return int(odds.argmax())
