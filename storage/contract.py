"""The store interface. A write that returns is on disk; one that cannot be done raises Unavailable."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from evenrank.storage.records import Event, ListRecord, Mark, Tombstone, UserState

ITEMS, CONTROL, COUNTS = "items", "control", "counts"  # journals


class Entry(NamedTuple):
    sequence: int
    key: str
    body: bytes


class Traffic(Protocol):
    def events(self) -> Iterator[list[Event]]:
        """All of them, some at a time, in no particular order."""

    def lists(self) -> Iterator[list[ListRecord]]: ...


class Store(Traffic, Protocol):
    remote: bool  # whether reads wait on the network
    identity: str  # made with the store, and lost with its data

    def verify(self) -> None:
        """Raises Unavailable if the store has been emptied or replaced since it was opened. So does any write."""

    def add_events(self, events: Sequence[Event]) -> list[bool]:
        """Store all or none, and say which were new. A repeated event id, or an erased user's event, is not."""

    def add_lists(self, lists: Sequence[ListRecord]) -> None: ...

    def users(self, user_ids: Sequence[str]) -> list[UserState]: ...

    def erase(self, user_id: str, now: float) -> None: ...

    def expire(self, before: float) -> None:
        """Delete older lists, events and saves. What users hid stays hidden."""

    def append(self, topic: str, entries: Sequence[tuple[str, bytes]], once: bool = False) -> None:
        """Add all or none to a journal, each replacing the earlier entry with its key.

        With `once`, such an earlier entry stays instead, so that a retry adds nothing.
        Sequence numbers rise, and start from the time in microseconds, so a new store never reuses one.
        """

    def read(self, topic: str, after: int = 0, limit: int = 1000) -> list[Entry]: ...

    def squash(self, topic: str, through: int, body: bytes) -> None:
        """Replace the entry `through` and all before it by one, unless that entry is gone.

        A reader may still meet some of the earlier ones first, so the body has to override them.
        """

    def close(self) -> None: ...


class Movable(Store, Protocol):
    """A store whose whole contents can be read out, for `migrate`."""

    def tombstones(self, kind: Tombstone) -> Iterator[list[tuple[Any, Any]]]: ...

    def marks(self) -> Iterator[list[Mark]]:
        """Each user's in the order of their arrival."""

    def topics(self) -> list[str]: ...

    def is_empty(self) -> bool:
        """Whether it holds nothing about any user, no item change, no model and no stopped experiment."""


def read_all(store: Store, topic: str, after: int = 0, at_once: int = 1000) -> Iterator[Entry]:
    while entries := store.read(topic, after, at_once):
        yield from entries
        after = entries[-1].sequence
