"""A trial as an impression log, a users file, and the saves of matched shoppers compared."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.stats import sem, t

from evenrank.experiments.reading.summary import TOP
from evenrank.loadtest.shoppers.choice import ACTIONS, SAVE
from evenrank.loadtest.shoppers.item_traits import Rows
from evenrank.loadtest.shoppers.sessions import ListBatch
from evenrank.loadtest.shoppers.trial import DAY, Trial


class MatchedChange(NamedTuple):
    variant: str
    change: float
    low: float
    high: float


def log_frames(trial: Trial) -> Iterator[pl.DataFrame]:
    """A day at a time, with the columns of `evenrank logs --experiment`. Lists are numbered in order."""
    catalog = trial.sessions.item_traits.catalog
    item_ids, user_ids = pl.Series(trial.sessions.item_traits.ids), pl.Series(trial.sessions.user_ids)
    tones = pl.Series([*catalog.tones.names, None]).gather(catalog.groups.values)
    triggered: list[str | None] = [None] * len(user_ids)
    for list_batch in trial.list_batches["during"]:
        for shopper, variant in zip(list_batch.shoppers.tolist(), list_batch.variants, strict=True):
            triggered[shopper] = variant or triggered[shopper]
    arms, numbered = pl.Series(triggered, dtype=pl.String), 0
    for period, list_batches in trial.list_batches.items():
        for _, group in groupby(list_batches, lambda list_batch: list_batch.now // DAY):
            day = list(group)
            shoppers, focals, lengths, items, actions = (
                np.concatenate([getattr(list_batch, name) for list_batch in day])
                for name in ("shoppers", "focals", "lengths", "items", "actions")
            )
            served = pl.Series(
                [variant for list_batch in day for variant in list_batch.variants], dtype=pl.String
            )
            seconds = np.concatenate(
                [np.full(len(list_batch.shoppers), int(list_batch.now)) for list_batch in day]
            )
            lists = pl.DataFrame(
                {
                    "user_id": user_ids.gather(shoppers),
                    "variant": served if period == "during" else arms.gather(shoppers),
                    "request_id": "list-" + pl.Series(numbered + np.arange(len(shoppers))).cast(pl.String),
                    "ts": pl.Series(seconds * 1_000_000).cast(pl.Datetime("us", "UTC")),
                    "focal_id": item_ids.gather(focals),
                }
            )
            numbered += len(shoppers)
            yield lists[np.repeat(np.arange(len(shoppers)), lengths)].with_columns(
                position=pl.Series(_positions(lengths), dtype=pl.Int16),
                item_id=item_ids.gather(items),
                skin_tone=tones.gather(items),
                **{name: pl.Series(actions[:, at], dtype=pl.Int8) for at, name in enumerate(ACTIONS)},
                period=pl.lit(period),
                simulated=pl.lit(1, pl.Int8),
            )


def _positions(lengths: Rows) -> Rows:
    return np.asarray(np.arange(1, lengths.sum() + 1) - np.repeat(np.cumsum(lengths) - lengths, lengths))


def users_table(trial: Trial) -> pl.DataFrame:
    sessions = trial.sessions
    traits = sessions.people.table(sessions.item_traits, trial.plan.days)[sessions.persons]
    return traits.insert_column(0, pl.Series("user_id", sessions.user_ids))


def matched_saves(trial: Trial, control: str) -> list[MatchedChange]:
    """Each arm's change in saves with its 95% interval, from the people who are in both it and the control."""
    saves = np.zeros(trial.plan.users)
    for list_batch in trial.list_batches["during"]:
        np.add.at(saves, _savers(list_batch), 1)
    arms = np.array(trial.arms)
    by_arm = {variant.name: saves[arms == at] for at, variant in enumerate(trial.plan.experiment.variants)}
    baseline, changes = by_arm.pop(control), []
    for name, treated in by_arm.items():
        pairs = min(len(baseline), len(treated))
        if pairs > 1 and (mean := baseline[:pairs].mean()):
            ratio = treated[:pairs].mean() / mean
            reach = t.ppf(0.975, pairs - 1) * sem(treated[:pairs] - ratio * baseline[:pairs]) / mean
            changes.append(MatchedChange(name, ratio - 1, ratio - 1 - reach, ratio - 1 + reach))
    return changes


def _savers(list_batch: ListBatch) -> Rows:
    """The shopper of each save that the report counts: in an arm, and near the top."""
    in_arm = np.repeat([variant is not None for variant in list_batch.variants], list_batch.lengths)
    counted = list_batch.actions[:, SAVE] & in_arm & (_positions(list_batch.lengths) <= TOP)
    return np.asarray(np.repeat(list_batch.shoppers, list_batch.lengths)[counted])
