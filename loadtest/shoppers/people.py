"""Who the shoppers are. The US share is that of Kumar et al., section 5.3; the rest are assumptions."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenrank.loadtest.shoppers.item_traits import NO_TONE, Floats, ItemTraits, Rows

COUNTRIES = {"US": 0.79, "GB": 0.08, "CA": 0.06, "AU": 0.045, "IE": 0.015, "NZ": 0.01}
NEW_A_DAY = 0.05 / 28  # the share who join on each day from the experiment's start
MEAN_TENURE_DAYS = 900
MEDIAN_VISITS_A_DAY, ACTIVITY_SPREAD = 0.045, 1.0
FAVOURITES = 3
MEAN_TONE_CARE = 0.75  # the log odds that an item loses at the far end from a shopper's preferred tone
FULL_TONE_NEED = 6.0  # and what it loses besides where the tone must match: 2 for each of four ranges away
KEENNESS_SPREAD = 0.7
MEAN_DEPTH = 12


class Tastes(NamedTuple):
    favourites: Rows  # items that stand for a shopper's interests
    tone: Floats  # the tone that they most like to see, or that they need
    tone_care: Floats
    tone_need: float  # the same for everyone, as it comes from what the shop sells
    keenness: Floats  # added to the log odds of a save
    patience: Floats  # the chance of looking at one more item


class People(NamedTuple):
    tastes: Tastes
    activity: Floats  # visits a day
    joined: Rows  # in days from the experiment's start
    country: NDArray[np.str_]

    def table(self, item_traits: ItemTraits, days: int) -> pl.DataFrame:
        names = item_traits.catalog.tones.names
        return pl.DataFrame(
            {
                "country": self.country,
                "tenure_days": np.maximum(-self.joined, 0),
                "new_user": self.joined >= 0,
                "activity": (self.activity * days).round(2),
                "preferred_tone": np.array(names)[np.rint(self.tastes.tone * (len(names) - 1)).astype(int)],
            }
        )


def draw_people(
    item_traits: ItemTraits, count: int, days_ahead: int, tone_matters: float, rng: np.random.Generator
) -> People:
    """Preferred tones follow the catalog's own mix, which assumes no unmet demand for any tone."""
    labelled = item_traits.arrays.tone[
        (item_traits.arrays.tone != NO_TONE) & item_traits.catalog.alive.values
    ]
    depth = 1 + rng.gamma(4, (MEAN_DEPTH - 1) / 4, count)
    tastes = Tastes(
        favourites=item_traits.draw_by_popularity(rng.random((count, FAVOURITES))),
        tone=rng.choice(labelled, count) if len(labelled) else np.zeros(count),
        tone_care=rng.exponential(MEAN_TONE_CARE, count),
        tone_need=FULL_TONE_NEED * tone_matters,
        keenness=rng.normal(0, KEENNESS_SPREAD, count),
        patience=1 - 1 / depth,
    )
    is_new = rng.random(count) < min(0.5, NEW_A_DAY * days_ahead)
    tenure = 1 + rng.exponential(MEAN_TENURE_DAYS, count).astype(np.int64)
    return People(
        tastes,
        activity=rng.lognormal(np.log(MEDIAN_VISITS_A_DAY), ACTIVITY_SPREAD, count),
        joined=np.where(is_new, rng.integers(max(1, days_ahead), size=count), -tenure),
        country=rng.choice(np.array(list(COUNTRIES), np.str_), count, p=list(COUNTRIES.values())),
    )
