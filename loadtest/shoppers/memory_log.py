"""The lists and events of a simulation in this process. They are needed only during the run, so stay in memory."""

from collections import deque
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from evenrank.catalog.keys import key_of
from evenrank.storage.records import NOBODY, RECENT_SAVES, Event, ListRecord, UserState

_encode = msgspec.msgpack.Encoder().encode  # a batch takes a quarter of the memory of its records
_decode_lists = msgspec.msgpack.Decoder(list[ListRecord]).decode
_decode_events = msgspec.msgpack.Decoder(list[Event]).decode


class MemoryLog:
    """Users' states and the traffic to train on, as a store would give them."""

    def __init__(self) -> None:
        self._users: dict[str, UserState] = {}
        self._lists: deque[tuple[float, bytes]] = deque()
        self._events: deque[tuple[float, bytes]] = deque()
        self._saves: list[bytes] = []

    def users(self, user_ids: Sequence[str]) -> list[UserState]:
        return [self._users.get(user_id, NOBODY) for user_id in user_ids]

    def add_lists(self, lists: Sequence[ListRecord], now: float) -> None:
        self._lists.append((now, _encode(lists)))

    def add_events(self, events: Sequence[Event], now: float) -> None:
        self._saves.append(_encode([event for event in events if event.type == "save"]))
        self._events.append((now, _encode([event for event in events if event.type != "save"])))
        for event in events:
            if event.type in ("save", "hide"):
                saves, hidden = self._users.get(event.user_id, NOBODY)
                key = key_of(event.item_id)
                if event.type == "save":
                    saves = np.append(saves[saves != key], key)[-RECENT_SAVES:]
                else:
                    hidden = np.append(hidden[hidden != key], key)
                self._users[event.user_id] = UserState(saves, hidden)

    def forget(self, before: float) -> None:
        """All but the saves, which training knows a shopper's taste by."""
        for batches in (self._lists, self._events):
            while batches and batches[0][0] < before:
                batches.popleft()

    def lists(self) -> Iterator[list[ListRecord]]:
        return (_decode_lists(batch) for _, batch in self._lists)

    def events(self) -> Iterator[list[Event]]:
        return map(_decode_events, [*self._saves, *(batch for _, batch in self._events)])
