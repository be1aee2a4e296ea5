"""Writes the impression log: one row for each item shown."""

from dataclasses import dataclass, field
from itertools import chain
from math import inf
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from evenrank.catalog.writing import write_table
from evenrank.errors import InputError
from evenrank.jobs.feedback import FLAGS, Feedback, Joined
from evenrank.storage.contract import Store
from evenrank.storage.records import Event, ListRecord
from evenrank.storage.simulation_mark import is_simulated

_TEXT = pl.String()
_COLUMNS = "user_id variant request_id ts focal_id position item_id skin_tone save click hide purchase value"


@dataclass
class Written:
    rows: int
    unmatched: int
    unmatched_file: Path


@dataclass
class _Timeline:
    """When an experiment ran, and who was in which arm, as the log itself shows."""

    name: str
    start: float = inf
    end: float = -inf
    arms: dict[str, str] = field(default_factory=dict)

    def period(self, record: ListRecord) -> str:
        return "before" if record.ts < self.start else "after" if record.ts > self.end else "during"

    def variant(self, record: ListRecord) -> str | None:
        """While it ran, a list outside the trigger, or one that set its own policy, is in no arm."""
        if self.period(record) != "during":
            return self.arms.get(record.user_id)
        return record.variant if record.experiment == self.name else None


def _timeline(store: Store, name: str) -> _Timeline:
    timeline, known = _Timeline(name), set[str]()
    for record in chain.from_iterable(store.lists()):
        known.update(record.running)
        if name in record.running:
            timeline.start, timeline.end = min(timeline.start, record.ts), max(timeline.end, record.ts)
        if record.experiment == name and record.variant:
            timeline.arms[record.user_id] = record.variant
    if name not in known:
        others = ", ".join(sorted(known)) or "no experiment"
        raise InputError(f"no list was logged while {name!r} ran; the log knows: {others}")
    return timeline


def write_log(
    store: Store, out: Path, experiment: str | None = None, spreadsheet_safe: bool = True
) -> Written:
    timeline = _timeline(store, experiment) if experiment else None
    feedback = Feedback(store)
    none = np.zeros(0, np.int64)  # an empty log still gets its columns
    nothing = Joined([], none, none, np.zeros((0, len(FLAGS)), np.int8), np.zeros(0), [])
    mark = {"simulated": pl.lit(1, pl.Int8)} if is_simulated(store) else {}
    frames = (_rows(joined, timeline).with_columns(**mark) for joined in chain([nothing], feedback.joined()))
    rows = write_table(out, frames, spreadsheet_safe, private=True)
    unmatched_file = out.with_suffix(".unmatched" + out.suffix)
    if unmatched := feedback.unmatched():
        write_table(unmatched_file, [_events(unmatched).with_columns(**mark)], spreadsheet_safe, private=True)
    else:
        unmatched_file.unlink(missing_ok=True)
    return Written(rows, len(unmatched), unmatched_file)


def _utc_times(seconds: list[float]) -> pl.Series:
    return pl.Series(np.round(np.array(seconds) * 1e6).astype(np.int64)).cast(pl.Datetime("us", "UTC"))


def _rows(joined: Joined, timeline: _Timeline | None) -> pl.DataFrame:
    def text(name: str) -> pl.Series:
        return pl.Series([getattr(record, name) for record in joined.lists], dtype=_TEXT)

    lists = {
        name: text(name) for name in ("user_id", "variant", "request_id", "focal_id", "policy", "experiment")
    }
    lists["ts"] = _utc_times([record.ts for record in joined.lists])
    if timeline:
        lists["variant"] = pl.Series(list(map(timeline.variant, joined.lists)), dtype=_TEXT)
        lists["period"] = pl.Series(list(map(timeline.period, joined.lists)), dtype=_TEXT)
    frame = pl.DataFrame(lists)[np.repeat(np.arange(len(joined.lists)), joined.lengths)].with_columns(
        position=pl.Series(joined.positions, dtype=pl.Int16),
        item_id=pl.Series(joined.item_ids(), dtype=_TEXT),
        skin_tone=pl.Series(joined.tones(), dtype=_TEXT),
        value=pl.Series(joined.values),
        **{name: pl.Series(joined.flags[:, at]) for at, name in enumerate(FLAGS)},
    )
    first = _COLUMNS.split()
    return frame.rename({"impression": "confirmed"}).select(*first, pl.exclude(first))


def _events(events: list[Event]) -> pl.DataFrame:
    schema = dict.fromkeys(Event.__struct_fields__, _TEXT) | {"ts": pl.Float64(), "value": pl.Float64()}
    frame = pl.DataFrame(list(map(msgspec.structs.astuple, events)), schema, orient="row")
    return frame.with_columns(ts=_utc_times([event.ts for event in events]))
