"""The logged lists and their feedback, as arrays in time order."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from tqdm import tqdm

from evenrank.catalog.keys import Rows, keys_of
from evenrank.engine.model import ItemHistory
from evenrank.jobs.feedback import Feedback, Joined
from evenrank.jobs.outages import UNKNOWN, in_outage
from evenrank.ranking.arrays import Floats
from evenrank.ranking.engagement import ACTIONS, item_rates
from evenrank.storage.contract import Traffic
from evenrank.storage.records import RECENT_SAVES

POSITION_STARTS = np.array([*range(1, 21), 21, 31, 51, 101])  # deep positions share an effect
MAX_HISTORY_ITEMS = 2_000_000  # the most shown; others count as average
_LIST = np.dtype([("ts", float), ("user", np.int64), ("item", np.int64)])
_SAVE = np.dtype([*_LIST.descr, ("step", np.int64)])
_STEPS = {"save": 1, "unsave": -1}


class Shown(NamedTuple):
    """A row for each item that was seen."""

    items: NDArray[np.int32]
    places: NDArray[np.int8]  # indices into POSITION_STARTS
    relevance: Floats
    actions: NDArray[np.int8]  # 1, 0 or UNKNOWN


class TrainingLog:
    """Items are numbered, and `keys` has the key of each number.

    List `n` was made at `times[n]` for `focal_items[n]`, and its rows of `shown` begin at `starts[n]`.
    Its user's latest saves were then `saved_items[first_save[n] : end_save[n]]`.
    """

    def __init__(self, traffic: Traffic) -> None:
        feedback = Feedback(traffic)
        users, items = _numbering(), _numbering()
        lists, saves, lengths, parts = [], [], [np.empty(0, np.int64)], [_no_rows()]
        for joined in tqdm(feedback.joined(), "Reading the log", unit=" batches", delay=2, disable=None):
            lists += [(one.ts, users[one.user_id], items[one.focal_id or ""]) for one in joined.lists]
            saves += [  # never before its own list, whatever the caller's clock said
                (max(event.ts, record.ts), users[event.user_id], items[event.item_id], step)
                for event, record in joined.events
                if (step := _STEPS.get(event.type))
            ]
            seen, seen_by_list = _seen_rows(joined, items)
            parts.append(seen)
            lengths.append(seen_by_list)
        saves += [
            (event.ts, users[event.user_id], items[event.item_id], step)
            for event in feedback.unmatched()
            if (step := _STEPS.get(event.type))
        ]
        self.keys = keys_of(items)

        logged, length = np.array(lists, _LIST), np.concatenate(lengths)
        order, ends = np.argsort(logged["ts"], kind="stable"), np.cumsum(length)
        rows = spans((ends - length)[order], ends[order])
        self.shown = Shown._make(np.concatenate(column)[rows] for column in zip(*parts, strict=True))
        self.starts = np.append(0, np.cumsum(length[order]))
        self.times, self.focal_items = logged["ts"][order], logged["item"][order]
        self._replay_saves(np.array(saves, _SAVE), logged["user"][order])
        self._mark_outages()

    def _mark_outages(self) -> None:
        """`acted` and `in_outage` have a row for each action and a column for each list."""
        lengths = np.diff(self.starts)
        row, action = np.nonzero(self.shown.actions)
        self.acted = np.zeros((len(ACTIONS), len(lengths)), np.bool_)
        self.acted[action, np.searchsorted(self.starts, row, "right") - 1] = True
        self.in_outage = np.array([in_outage(acted) for acted in self.acted])
        for at in np.flatnonzero(self.in_outage.any(axis=1)):
            self.shown.actions[np.repeat(self.in_outage[at], lengths), at] = UNKNOWN

    def _replay_saves(self, saves: NDArray[np.void], users: Rows) -> None:
        """Finds each list's saves as the store had them. `users` has the user of each list."""
        changes = _net_changes(saves[np.lexsort((self.keys[saves["item"]], saves["ts"]))])
        saved: dict[int, dict[int, None]] = defaultdict(dict)  # each user's items, the latest last
        written: dict[int, tuple[int, int]] = {}  # where a user's latest are in `latest`, until they change
        latest, bounds, change = array("i"), array("q"), next(changes, None)
        for now, user in zip(self.times.tolist(), users.tolist(), strict=True):
            while change and change[0] < now:
                _, owner, item, active = change
                saved[owner].pop(item, None)
                if active:
                    saved[owner][item] = None
                written.pop(owner, None)
                change = next(changes, None)
            if user not in written:
                start = len(latest)
                latest.extend(reversed(list(islice(reversed(saved[user]), RECENT_SAVES))))
                written[user] = start, len(latest)
            bounds.extend(written[user])
        self.saved_items = np.array(latest, np.int32)
        self.first_save, self.end_save = np.array(bounds, np.int64).reshape(-1, 2).T

    def history(self, end: int) -> ItemHistory:
        """Each item's engagement in the lists before `end`, against that of the positions it was shown at."""
        rows = slice(self.starts[end])
        items, places, actions = self.shown.items[rows], self.shown.places[rows], self.shown.actions[rows]
        shape = len(self.keys), len(POSITION_STARTS)
        shown = coo_array((np.ones(len(items)), (items, places)), shape)
        observed, expected = np.zeros((2, len(self.keys), len(ACTIONS)))
        for at, outcomes in enumerate(actions.T):
            happened = np.flatnonzero(outcomes > 0)
            known = shown
            if self.in_outage[at].any():
                known = coo_array(((outcomes != UNKNOWN).astype(float), (items, places)), shape)
            if len(happened):
                observed[:, at] = np.bincount(items[happened], minlength=shape[0])
                by_place = np.bincount(places[happened], minlength=shape[1])
                expected[:, at] = known @ (by_place / np.maximum(known.sum(axis=0), 1))
        times_shown = shown.sum(axis=1)
        kept = np.flatnonzero(times_shown)
        if len(kept) > MAX_HISTORY_ITEMS:
            kept = np.argsort(-times_shown, kind="stable")[:MAX_HISTORY_ITEMS]
        return ItemHistory(self.keys[kept], item_rates(observed[kept], expected[kept]))


def spans(starts: Rows, ends: Rows) -> Rows:
    """Those ranges, laid end to end."""
    lengths = ends - starts
    return np.asarray(np.arange(lengths.sum()) + np.repeat(ends - np.cumsum(lengths), lengths))


def _net_changes(saves: NDArray[np.void]) -> Iterator[tuple[float, int, int, bool]]:
    """Each time, user and item, and whether it is then saved. At one time, each unsave cancels one save."""
    net: dict[tuple[float, int, int], int] = defaultdict(int)
    for ts, user, item, step in saves.tolist():
        net[ts, user, item] += step
    return ((*moment, steps > 0) for moment, steps in net.items())


def _numbering() -> dict[str, int]:
    return defaultdict(count().__next__)


def _no_rows() -> Shown:
    return Shown(
        np.empty(0, np.int32), np.empty(0, np.int8), np.empty(0), np.empty((0, len(ACTIONS)), np.int8)
    )


def _seen_rows(joined: Joined, numbers: dict[str, int]) -> tuple[Shown, Rows]:
    """Where impressions are reported, an item that was neither seen nor acted on says nothing."""
    actions, confirmed = joined.flags[:, :-1], joined.flags[:, -1]
    owners = np.repeat(np.arange(len(joined.lists)), joined.lengths)
    every_row = Shown(
        np.fromiter(map(numbers.__getitem__, joined.item_ids()), np.int32, len(owners)),
        np.searchsorted(POSITION_STARTS, joined.positions, "right").astype(np.int8) - 1,
        np.frombuffer(b"".join(record.relevance for record in joined.lists)),
        actions,
    )
    if not confirmed.any():
        return every_row, joined.lengths
    seen = joined.flags.any(axis=1) | (np.bincount(owners, confirmed) == 0)[owners]
    seen_by_list = np.bincount(owners[seen], minlength=len(joined.lists))
    return Shown._make(column[seen] for column in every_row), seen_by_list
