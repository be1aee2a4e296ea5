"""One batch of an impression log, checked and summed into a row for each run of one list's rows."""

import re
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np
import polars as pl
from numba import njit
from numpy.typing import NDArray

from evenrank.catalog.keys import Keys
from evenrank.catalog.reading.cells import MISSING, without_missing
from evenrank.catalog.reading.formats import ROW
from evenrank.catalog.reading.ids import as_text, fingerprints
from evenrank.catalog.tones import NO_PERSON, plain_name
from evenrank.experiments.reading import values
from evenrank.ranking.metrics import position_weights

REQUIRED = ("user_id", "variant", "request_id", "ts", "focal_id", "position", "item_id", "skin_tone", "save")
OPTIONAL = ("click", "hide", "purchase", "value", "period", "simulated")
ACTIONS = {"save": "saves", "click": "clicks", "hide": "hides", "purchase": "purchases"}
PERIODS = pl.Enum(["before", "during", "after"])
LIST_KEY = ("user_id", "request_id", "variant", "period")
TOP = 20  # the positions that outcomes count, as in Kumar et al.
MAX_TONES = 12
UNLABELLED = -1
POSITION_WEIGHTS = position_weights(range(1, TOP + 1)).astype(np.float32)


@dataclass(frozen=True)
class Summary:
    """A run is a stretch of consecutive rows of one list. `runs` has a row for each, over its TOP positions:

    - `shown`, each action, `shown:TONE` and `saved:TONE` count rows;
    - the `at:` columns add one bit for each position, so a list that repeats a position has fewer bits than rows;
    - `weight:TONE` sums the weights of the positions that show the tone;
    - `height:TONE` is how high the tone first appears: TOP for position 1, and 0 if it is absent.

    `lengths` counts the rows of each run. `tone`, `item` and `saved` have a value for each row of the batch.
    """

    runs: pl.DataFrame
    lengths: NDArray[np.intp]
    tones: list[str]
    tone: NDArray[np.int8]
    item: Keys
    saved: NDArray[np.bool_]
    simulated: bool
    first_user: str  # an example for error messages


def summarise(batch: pl.DataFrame) -> Summary:
    # A list's rows usually lie together, so what they share is parsed once for each run of rows.
    key = [name for name in LIST_KEY if name in batch.columns]
    changed = reduce(or_, (column[1:].ne_missing(column[:-1]) for column in batch.select(key)))
    starts = np.append(0, changed.arg_true().to_numpy() + 1).astype(np.intp)
    lengths = np.diff(starts, append=len(batch))
    shared = _shared_columns(batch.select(ROW, *key, "ts", "focal_id")[starts])

    tones, tone = _tones(batch)
    done = {
        plural: flags.to_numpy()
        for name, plural in ACTIONS.items()
        if name in batch.columns and (flags := values.actions(batch, name, name in REQUIRED)) is not None
    }
    position = np.minimum(values.positions(batch).to_numpy(), TOP + 1).astype(np.uint8)
    actions = np.stack(list(done.values()))
    counts, bits, weights, heights = _sum_runs(lengths, position, tone, len(tones), actions, POSITION_WEIGHTS)
    by_tone = [f"{kind}:{name}" for kind in ("shown", "saved") for name in tones]
    sums = dict(zip(["shown", *done, *by_tone], counts, strict=True))
    sums |= dict(zip(["at:shown", "at:saves", *(f"at:saved:{name}" for name in tones)], bits, strict=True))
    for name, weight, height in zip(tones, weights, heights, strict=True):
        sums |= {f"weight:{name}": weight, f"height:{name}": height}
    if "value" in batch.columns and (amounts := values.amounts(batch, "value")) is not None:
        counted = (position <= TOP) & done.get("purchases", True)
        sums["revenue"] = np.add.reduceat(amounts.to_numpy() * counted, starts)
    item = fingerprints(values.ids(batch, "item_id"))
    runs = shared.hstack(pl.DataFrame(sums))
    return Summary(
        runs=runs,
        lengths=lengths,
        tones=tones,
        tone=tone,
        item=item,
        saved=done["saves"],
        simulated=_is_simulated(batch),
        first_user=as_text(batch["user_id"].head(1)).item(),
    )


def _is_simulated(batch: pl.DataFrame) -> bool:
    """The `simulated` column says so. Release 0.1.0 had no such column, so its ids are recognised instead."""
    if "simulated" in batch.columns and (marks := values.actions(batch, "simulated", False)) is not None:
        return bool(marks.any())
    user, request = (as_text(batch[name].head(1)).item() for name in ("user_id", "request_id"))
    return bool(re.fullmatch(r"shopper-\d+-\d{6}", user) and re.fullmatch(r"list-\d+", request))


def _shared_columns(batch: pl.DataFrame) -> pl.DataFrame:
    user = values.ids(batch, "user_id")
    variant = values.relabelled(batch["variant"], without_missing)
    period = _periods(batch)
    identity = pl.DataFrame([user, values.ids(batch, "request_id"), variant, period]).hash_rows()
    return pl.DataFrame(
        {
            "key": fingerprints(identity),
            "user": fingerprints(user),
            "variant": variant,
            "period": period,
            "ts": values.times(batch, "ts"),
            "focal": fingerprints(values.text(batch["focal_id"])),
        }
    )


def _periods(batch: pl.DataFrame) -> pl.Series:
    if "period" not in batch.columns:
        return pl.repeat("during", len(batch), dtype=PERIODS, eager=True).alias("period")
    periods = values.relabelled(
        batch["period"],
        lambda labels: (
            without_missing(labels).str.to_lowercase().fill_null("during").cast(PERIODS, strict=False)
        ),
    )
    values.refuse(batch, "period", periods.is_null(), "before, during or after")
    return periods


def _tones(batch: pl.DataFrame) -> tuple[list[str], NDArray[np.int8]]:
    """The tone groups, and each row's index among them. Labels are few, so each gets one comparison."""
    labels = as_text(batch["skin_tone"])
    keys = labels.hash().to_numpy()
    names: list[str] = []
    codes = np.full(len(labels), UNLABELLED, np.int8)
    pending = np.ones(len(labels), bool)
    while pending[row := int(pending.argmax())]:
        rows = keys == keys[row]
        pending ^= rows
        if (name := plain_name(labels[row] or "")) in (NO_PERSON, *MISSING):
            continue
        if name not in names:
            names.append(name)
        if len(names) > MAX_TONES:
            values.refuse(batch, "skin_tone", pl.Series(rows), f"at most {MAX_TONES} tone groups")
        codes += rows * np.int8(names.index(name) - UNLABELLED)
    return names, codes


@njit(cache=True, nogil=True)
def _sum_runs(
    lengths: NDArray[np.intp],
    position: NDArray[np.uint8],
    tone: NDArray[np.int8],
    tones: int,
    done: NDArray[np.bool_],
    weight_at: NDArray[np.float32],
) -> tuple[NDArray[np.uint32], NDArray[np.uint32], NDArray[np.float32], NDArray[np.uint8]]:
    """Each run's counts, position bits, weights and heights, as `Summary` lists them. `done[0]` is saves."""
    first_tone = 1 + len(done)
    counts = np.zeros((first_tone + 2 * tones, len(lengths)), np.uint32)
    bits = np.zeros((2 + tones, len(lengths)), np.uint32)
    weights, heights = np.zeros((tones, len(lengths)), np.float32), np.zeros((tones, len(lengths)), np.uint8)
    end = 0
    for run, length in enumerate(lengths):
        start, end = end, end + length
        for row in range(start, end):
            if position[row] > TOP:
                continue
            bit = 1 << (position[row] - 1)
            counts[0, run] += 1
            bits[0, run] += bit
            for action in range(len(done)):
                counts[1 + action, run] += done[action, row]
            if tone[row] != UNLABELLED:
                counts[first_tone + tone[row], run] += 1
                weights[tone[row], run] += weight_at[position[row] - 1]
                heights[tone[row], run] = max(heights[tone[row], run], TOP + 1 - position[row])
            if done[0, row]:
                bits[1, run] += bit
                if tone[row] != UNLABELLED:
                    counts[first_tone + tones + tone[row], run] += 1
                    bits[2 + tone[row], run] += bit
    return counts, bits, weights, heights
