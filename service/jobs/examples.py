"""Training examples: each logged row with the features that it had when it was shown."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ranking.engagement import ACTIONS, FEATURES, Floats, item_rates
from retrieval.keys import ABSENT, NO_KEYS, Keys, Rows, key_of, keys_of
from retrieval.search import Retriever
from service.jobs.feedback import Feedback
from service.model import ItemHistory
from service.stores.base import Store
from service.stores.records import RECENT_SAVES

POSITION_STARTS = np.array([*range(1, 21), 21, 31, 51, 101])  # deep positions share an effect
MAX_HISTORY_ITEMS = 2_000_000  # the most shown; others count as average


@dataclass
class Examples:
    features: NDArray[np.float32]
    places: NDArray[np.int8]  # indices into POSITION_STARTS
    actions: NDArray[np.int8]
    groups: NDArray[np.int8]
    lists: Rows

    @classmethod
    def stacked(cls, parts: list["Examples"]) -> "Examples":
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in cls.__annotations__))


class Log:
    """All logged lists in time order, as arrays."""

    def __init__(self, store: Store) -> None:
        feedback = Feedback(store)
        lists: list[tuple[float, int, int, int]] = []
        parts, saves = [], defaultdict(list)
        for joined in tqdm(feedback.joined(), "Reading the log", unit=" batches", delay=2, disable=None):
            lists += (
                (one.ts, key_of(one.user_id), key_of(one.focal_id or ""), len(one.item_ids))
                for one in joined.lists
            )
            # Where impressions are reported, an item that was neither seen nor acted on says nothing.
            owners = np.repeat(np.arange(len(joined.lists)), joined.lengths)
            seen = joined.flags.any(axis=1) | (np.bincount(owners, joined.flags[:, -1]) == 0)[owners]
            relevance = np.frombuffer(b"".join(record.relevance for record in joined.lists))
            places = np.searchsorted(POSITION_STARTS, joined.positions, "right").astype(np.int8) - 1
            parts.append((keys_of(joined.item_ids()), places, relevance, joined.flags[:, :-1], seen))
            for event, record in joined.events:
                if event.type == "save":  # never before its own list, whatever the caller's clock said
                    saves[key_of(event.user_id)].append((max(event.ts, record.ts), key_of(event.item_id)))
        for event in feedback.unmatched():
            if event.type == "save":
                saves[key_of(event.user_id)].append((event.ts, key_of(event.item_id)))
        self._saves = {user: sorted(saved) for user, saved in saves.items()}

        table = np.array(
            lists, [("ts", float), ("user", np.int64), ("focal", np.int64), ("length", np.int64)]
        )
        order = np.argsort(table["ts"], kind="stable")
        self._lists, self.times = table[order], table["ts"][order]
        if not lists:
            return
        owners = np.repeat(np.argsort(order), table["length"])
        keys, places, relevance, actions, seen = map(np.concatenate, zip(*parts, strict=True))
        rows = np.flatnonzero(seen)[np.argsort(owners[seen], kind="stable")]
        self._items, self._item_of = np.unique(keys[rows], return_inverse=True)
        self._places, self._relevance, self._actions = places[rows], relevance[rows], actions[rows]
        self._starts = np.searchsorted(owners[rows], np.arange(len(lists) + 1))

    def history(self, end: int) -> ItemHistory:
        """Each item's engagement in the lists before `end`, against that of the positions it was shown at."""
        shown = slice(self._starts[end])
        items, places, size = self._item_of[shown], self._places[shown], len(self._items)
        observed, expected = np.zeros((2, size, len(ACTIONS)))
        for action, happened in enumerate(self._actions[shown].T):
            rates = np.bincount(places, happened) / np.maximum(np.bincount(places), 1)
            observed[:, action] = np.bincount(items, happened, size)
            expected[:, action] = np.bincount(items, rates[places], size)
        times_shown = np.bincount(items, minlength=size)
        kept = np.argsort(-times_shown, kind="stable")[
            : min(np.count_nonzero(times_shown), MAX_HISTORY_ITEMS)
        ]
        return ItemHistory(self._items[kept], item_rates(observed[kept], expected[kept]))

    def examples(self, retriever: Retriever, history: ItemHistory, lists: range) -> Examples:
        """Items that have left the catalog have no features, and are left out."""
        none = np.empty(0, np.int64)
        parts = [(np.empty((0, len(FEATURES)), np.float32), none, none.astype(np.int8), none)]
        for at in lists:
            ts, user, focal, _ = self._lists[at].item()
            logged = np.arange(self._starts[at], self._starts[at + 1])
            keys = self._items[self._item_of[logged]]
            catalog, rows = retriever.gather(np.append(keys, focal))
            known = rows[:-1] != ABSENT
            focal_row, rows, logged = int(rows[-1]), rows[:-1][known], logged[known]
            relevance: Floats = self._relevance[logged]
            saves = self._saves_before(user, ts)
            features = history.features(
                retriever, catalog, focal_row, rows, keys[known], relevance, saves, ts
            )
            parts.append((features, logged, catalog.groups.array[rows], np.full(len(rows), at)))
        features, logged, groups, owners = map(np.concatenate, zip(*parts, strict=True))
        return Examples(features, self._places[logged], self._actions[logged], groups, owners)

    def _saves_before(self, user: int, ts: float) -> Keys:
        saved = self._saves.get(user, ())
        end = bisect_left(saved, (ts, -1))
        return np.array([key for _, key in saved[max(0, end - RECENT_SAVES) : end]]) if end else NO_KEYS
