"""The two-urn model (section 4): two products, and a recommender that favours whichever has sold more."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit

from evenrank.errors import InputError
from evenrank.ranking.metrics import gini

Floats = NDArray[np.float64]
SWEEP_POINTS = 31
SWEEP_PURCHASES = 1000
SETTLED = 1e-10  # once a market is this unlikely to be at the unstable share, none will change sides


@dataclass(frozen=True)
class Urn:
    p: float = 0.7  # the chance that a shopper prefers white
    r: float = 0.5  # the chance that a shopper takes the recommendation
    s: float = 50  # how sharply the recommender favours the leader

    def __post_init__(self) -> None:
        if np.isnan([self.p, self.r, self.s]).any():
            raise InputError("--p, --r and --s must be numbers")

    def chance_of_white(self, share: Floats | float) -> Floats:
        """Equation 5."""
        return np.asarray(self.p * (1 - self.r) + self.r * expit(self.s * (share - 0.5)))

    def fixed_points(self) -> dict[float, bool]:
        """The shares that reproduce themselves, and whether each is stable."""
        grid = np.linspace(0, 1, 4001)
        sign = np.sign(self.chance_of_white(grid) - grid)
        points = {
            float(brentq(lambda x: self.chance_of_white(x) - x, grid[at], grid[at + 1])): bool(sign[at] > 0)
            for at in np.flatnonzero(sign[:-1] * sign[1:] < 0)
        }
        around = np.concatenate(([1], sign, [-1]))
        points |= {float(grid[at]): bool(around[at] > around[at + 2]) for at in np.flatnonzero(sign == 0)}
        return dict(sorted(points.items()))

    def paths(self, count: int, purchases: int, seed: int) -> Floats:
        """White's share in `count` markets, after each purchase. The urn starts with one ball of each colour."""
        rng = np.random.default_rng(seed)
        white, shares = np.ones(count), np.full((purchases + 1, count), 0.5)
        for sold in range(purchases):
            white += rng.random(count) < self.chance_of_white(shares[sold])
            shares[sold + 1] = white / (sold + 3)
        return shares.T


def outcomes(urn: Urn, purchases: int) -> dict[float, float]:
    """The chance of ending at each stable share: that of being on its side of the unstable one."""
    points = urn.fixed_points()
    stable = [share for share, is_stable in points.items() if is_stable]
    if len(stable) == 1:
        return {stable[0]: 1.0}
    unstable_share = next(share for share, is_stable in points.items() if not is_stable)
    chances = _white_sales(float(urn.p), float(urn.r), float(urn.s), purchases, unstable_share)
    shares = np.arange(1, len(chances) + 1) / (len(chances) + 1)
    below = np.where(np.isclose(shares, unstable_share, rtol=0, atol=1e-9), 0.5, shares < unstable_share)
    low = float(chances @ below)
    return {stable[0]: low, stable[-1]: 1 - low}


@njit(cache=True)
def _white_sales(p: float, r: float, s: float, purchases: int, unstable_share: float) -> Floats:
    """Their distribution, carried forward by equation 5 until the last purchase or until the sides are settled."""
    chances = np.zeros(purchases + 1)
    chances[0] = 1
    for sold in range(purchases):
        at_stake = 0.0
        for white in range(sold, -1, -1):
            if chances[white] < SETTLED**2:  # too rare to matter, and slow to compute with
                continue
            share = (white + 1) / (sold + 2)
            if abs(share - unstable_share) * (sold + 2) <= 1:
                at_stake += chances[white]
            moving = chances[white] * (p * (1 - r) + r / (1 + np.exp(-s * (share - 0.5))))
            chances[white] -= moving
            chances[white + 1] += moving
        if at_stake < SETTLED:
            return chances[: sold + 2]
    return chances


def two_product_gini(share: float) -> float:
    return gini([share, 1 - share])


def expected_gini(chances: dict[float, float]) -> float:
    return sum(chance * two_product_gini(share) for share, chance in chances.items())


def summarise(urn: Urn, purchases: int) -> dict[str, Any]:
    points, chances = urn.fixed_points(), outcomes(urn, purchases)
    return {
        "version": 1,
        "settings": asdict(urn) | {"purchases": purchases},
        "fixed_points": list(points),
        "stable": list(points.values()),
        "outcomes": [{"share": share, "probability": chance} for share, chance in chances.items()],
        "expected_gini": expected_gini(chances),
        "gini_without": two_product_gini(urn.p),
    }


def sweep(urn: Urn) -> dict[str, Any]:
    """Figure 6: the expected change in the Gini, with a row for each r and a column for each p."""
    grid = np.linspace(0, 1, SWEEP_POINTS).tolist()
    urns = [replace(urn, p=p, r=r) for r in grid for p in grid]
    change = np.array(
        [expected_gini(outcomes(one, SWEEP_PURCHASES)) - two_product_gini(one.p) for one in urns]
    )
    return {
        "p": grid,
        "r": grid,
        "gini_change": change.reshape(SWEEP_POINTS, -1).tolist(),
        "share_concentrated": float(np.mean(change > 1e-6)),
        "share_diversified": float(np.mean(change < -1e-6)),
    }
