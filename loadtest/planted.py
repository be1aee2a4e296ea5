"""A synthetic impression log with planted effects, and its users file."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenrank.catalog.tones import FOUR_RANGES

LISTS_PER_USER = 10
K = 20
LISTS_PER_BATCH = 50_000
START = np.datetime64(datetime(2027, 3, 1), "s")
# The chance that an item is of each range, light to dark, or unlabelled.
CONTROL_MIX = (0.40, 0.26, 0.09, 0.03, 0.22)
TREATED_MIX = (0.31, 0.25, 0.14, 0.08, 0.22)


def planted_log(
    users: int,
    seed: int = 0,
    items: int = 1000,
    save_lift: float = 1.0,
    treated_mix: tuple[float, ...] = TREATED_MIX,
    save_rate: float = 0.04,
) -> Iterator[pl.DataFrame]:
    """Random lists with known effects, in time order: four weeks each before, during and after an experiment.

    Activity is long-tailed and users differ in how readily they save, so rows of one user are correlated.
    """
    rng = np.random.default_rng(seed)
    activity = rng.lognormal(size=users)
    returns = rng.choice(users, users * (LISTS_PER_USER - 1), p=activity / activity.sum())
    periods = np.concatenate([np.ones(users, int), rng.choice(3, len(returns), p=(0.2, 0.7, 0.1))])
    seconds = ((periods - 1 + rng.random(len(periods))) * 28 * 86_400).astype(int)
    visitors = np.concatenate([np.arange(users), returns])
    arms, save_chance = rng.integers(2, size=users), save_rate * rng.gamma(2, 0.5, users)

    def item_ids(tones: NDArray[np.int64]) -> pl.Series:
        number = (items // 5 * rng.random(tones.shape) ** 2).astype(int) * 5 + tones
        return "item-" + pl.Series(number.ravel()).cast(pl.String)

    for lists in np.array_split(np.argsort(seconds), -(-len(seconds) // LISTS_PER_BATCH)):
        user, period, count = visitors[lists], periods[lists], len(lists)
        treated = ((arms[user] == 1) & (period == 1)) | (period == 2)
        mix = np.cumsum([CONTROL_MIX, treated_mix], axis=1)[treated.astype(int), None, :-1]
        tone = (rng.random((count, K, 1)) > mix).sum(axis=2)
        chance = np.outer(
            save_chance[user] * np.where(treated, save_lift, 1), np.linspace(1.5, 0.5, K)
        ).ravel()
        draw = rng.random(count * K)
        list_columns = pl.DataFrame(
            {
                "user_id": _user_ids(user),
                "variant": pl.Series(["control", "treatment"]).gather(arms[user]),
                "request_id": pl.Series(rng.integers(2**62, size=count)).cast(pl.String),
                "ts": (START + seconds[lists]).astype("datetime64[us]"),
                "focal_id": item_ids(rng.integers(5, size=count)),
                "period": pl.Series(["before", "during", "after"]).gather(period),
            }
        )
        yield list_columns[np.repeat(np.arange(count), K)].with_columns(
            position=np.tile(np.arange(1, K + 1, dtype=np.int16), count),
            item_id=item_ids(tone),
            skin_tone=pl.Series([*FOUR_RANGES, None]).gather(tone.ravel()),
            save=(draw < chance).astype(np.int8),
            click=(draw < 2 * chance).astype(np.int8),
            hide=(draw > 0.997).astype(np.int8),
            purchase=(draw < chance / 10).astype(np.int8),
            value=(draw < chance / 10) * rng.lognormal(3, 0.5, count * K).round(2),
        )


def planted_users(users: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "user_id": _user_ids(np.arange(users)),
            "country": rng.choice(["US", "GB", "CA", "AU"], users, p=(0.7, 0.15, 0.1, 0.05)),
            "gender": rng.choice(["female", "male", "unspecified"], users, p=(0.75, 0.2, 0.05)),
            "tenure_days": rng.integers(2000, size=users),
            "new_user": (rng.random(users) < 0.04).astype(np.int8),
        }
    )


def _user_ids(numbers: NDArray[np.int64]) -> pl.Series:
    return "user-" + pl.Series(numbers).cast(pl.String)
