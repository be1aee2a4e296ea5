"""What is measured for each user, and the model that suits each measure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from evenrank.experiments.regression import Model
from evenrank.ranking.metrics import entropy_bits


@dataclass(frozen=True)
class Outcome:
    label: str
    model: Model
    missing: str = ""  # why a log might lack it


NO_ORDER = "the order of the tone groups is unknown; give it, light to dark, with --tones"
NO_TONES = "the log has fewer than two tone groups"
OUTCOMES = {
    "saves": Outcome("Saves", "poisson"),
    "deeper_saves": Outcome("Deeper-tone saves", "poisson", NO_ORDER),
    "entropy": Outcome("Tone entropy of saves", "ols", NO_TONES),
    "saved_all_tones": Outcome("Saved every tone", "logit", NO_TONES),
    "successful_queries": Outcome("Lists with a save", "poisson"),
    "days_active": Outcome("Days active", "poisson"),
    "queries": Outcome("Lists viewed", "poisson"),
    "clicks": Outcome("Clicks", "poisson", "the log has no click column, or it is empty"),
    "hides": Outcome("Hides", "poisson", "the log has no hide column, or it is empty"),
    "purchases": Outcome("Purchases", "poisson", "the log has no purchase column, or it is empty"),
    "revenue": Outcome("Revenue", "ols", "the log has no value column, or it is empty"),
    "shown": Outcome("Impressions", "poisson"),
    "deeper_shown": Outcome("Deeper-tone share of impressions", "ols", NO_ORDER),
    "complete": Outcome("Lists with every tone", "ols", NO_TONES),
    "tones_listed": Outcome("Tones in a list", "ols", NO_TONES),
    "exposure_entropy": Outcome("Tone entropy of impressions", "ols", NO_TONES),
}
TABLE_1 = ("saves", "deeper_saves", "entropy", "saved_all_tones")
PER_LIST = ("saves", "deeper_saves")  # entropy and every-tone describe a user, not a list


def effect_label(outcome: str, model: Model) -> str:
    return OUTCOMES[outcome].label + (" (odds)" if model == "logit" else "")


def by_user(lists: pl.DataFrame, tones: Sequence[str]) -> pl.DataFrame:
    """Every outcome that the lists allow, for each user in them."""
    shown, saved = ([f"{kind}:{tone}" for tone in tones] for kind in ("shown", "saved"))
    sums = [name for name in lists.columns if name in OUTCOMES]
    user = lists["user"].to_numpy().astype(np.intp)
    present = np.bincount(user) > 0

    def total(column: pl.Series) -> pl.Series:
        totals = pl.Series(column.name, np.bincount(user, column.to_numpy())[present], pl.Float64)
        return totals if column.dtype.is_float() else totals.cast(pl.UInt32)

    counted = lists.select(
        *sums, *shown, *saved, queries=pl.col("shown") > 0, successful_queries=pl.col("saves") > 0
    )
    users = pl.DataFrame([pl.Series("user", np.flatnonzero(present), pl.UInt32), *map(total, counted)])
    visits = np.sort(user << 32 | lists["day"].to_physical().to_numpy().view(np.uint32))  # a user and a day
    distinct = visits[np.diff(visits, prepend=-1) > 0]
    users = users.with_columns(days_active=np.bincount(distinct >> 32)[present])
    if len(tones) < 2:
        return users
    return users.with_columns(
        entropy=entropy_bits(users.select(saved).to_numpy()),
        exposure_entropy=entropy_bits(users.select(shown).to_numpy()),
        saved_all_tones=pl.all_horizontal(pl.col(saved) > 0).cast(pl.UInt8),
    )
