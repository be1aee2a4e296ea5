"""Joins events to the lists that caused them, whichever came first.

An `unsave` or `unhide` that names the same list takes back what was done there. Any other is a later change of
mind, and leaves the row as it was.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from evenrank.ranking.engagement import ACTIONS
from evenrank.storage.contract import Traffic
from evenrank.storage.records import MARKING, Event, ListRecord

FLAGS = (*ACTIONS, "impression")


@dataclass
class Joined:
    """Some lists, and one row for each item in them."""

    lists: list[ListRecord]
    lengths: NDArray[np.int64]
    positions: NDArray[np.int64]
    flags: NDArray[np.int8]  # rows × FLAGS
    values: NDArray[np.float64]
    events: list[tuple[Event, ListRecord]]

    def item_ids(self) -> list[str]:
        return list(chain.from_iterable(record.item_ids for record in self.lists))

    def tones(self) -> list[str | None]:
        return [
            record.tones[group] if group < len(record.tones) else None
            for record in self.lists
            for group in record.groups
        ]


class Feedback:
    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._waiting: dict[tuple[str | None, str], list[Event]] = defaultdict(list)
        for event in chain.from_iterable(traffic.events()):
            self._waiting[event.request_id, event.user_id].append(event)

    def joined(self) -> Iterator[Joined]:
        pages = set()
        for stored in self._traffic.lists():
            lists = []
            for record in stored:
                if record.first_position > 1:  # a page that was fetched twice was shown once
                    if (page := (record.request_id, record.first_position)) in pages:
                        continue
                    pages.add(page)
                lists.append(record)
            if lists:
                yield self._join(lists)

    def unmatched(self) -> list[Event]:
        """Once `joined` has run out: the events with no list, or whose list did not hold their item."""
        return list(chain.from_iterable(self._waiting.values()))

    def _join(self, lists: list[ListRecord]) -> Joined:
        lengths = np.array([len(record.item_ids) for record in lists])
        starts = np.cumsum(lengths) - lengths
        firsts = np.array([record.first_position for record in lists])
        positions = np.arange(lengths.sum()) + np.repeat(firsts - starts, lengths)
        flags, values = np.zeros((len(positions), len(FLAGS)), np.int8), np.zeros(len(positions))
        matched, marked = [], defaultdict(list)
        for record, start in zip(lists, starts.tolist(), strict=True):
            for event in self._waiting.pop((record.request_id, record.user_id), ()):
                if event.item_id not in record.item_ids:  # it may be on another page
                    self._waiting[record.request_id, record.user_id].append(event)
                    continue
                row = start + record.item_ids.index(event.item_id)
                if event.type in MARKING:
                    kind, active = MARKING[event.type]
                    marked[row, FLAGS.index(kind)].append((event.ts, active))
                else:
                    flags[row, FLAGS.index(event.type)] = 1
                if event.type == "purchase":
                    values[row] += event.value or 0
                matched.append((event, record))
        for cell, history in marked.items():
            flags[cell] = _ends_active(history)
        return Joined(lists, lengths, positions, flags, values, matched)


def _ends_active(history: list[tuple[float, bool]]) -> bool:
    """The log keeps no order among events of the same time, so there each undo cancels one."""
    latest, _ = max(history)
    return sum(1 if active else -1 for ts, active in history if ts == latest) > 0
