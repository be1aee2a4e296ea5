"""The store interface. A write that returns is on disk; one that cannot be done raises Unavailable."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import structlog

from retrieval.data_folder import DataFolder
from retrieval.errors import InputError
from service.settings import Settings
from service.stores.records import Event, ListRecord, UserState

SQLITE_FILE, _REDIS_NOTE = "store.sqlite", "served-with-redis"  # in a data folder
log = structlog.get_logger()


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

    def add_events(self, events: Sequence[Event]) -> list[bool]:
        """Store all or none, and say which were new. A repeated event id, or an erased user's event, is not."""

    def add_lists(self, lists: Sequence[ListRecord]) -> None: ...

    def users(self, user_ids: Sequence[str]) -> list[UserState]: ...

    def erase(self, user_id: str, now: float) -> None: ...

    def expire(self, before: float) -> None:
        """Delete older lists and events. What users hid stays hidden."""

    def append(self, topic: str, entries: Sequence[tuple[str, bytes]]) -> None:
        """Add all or none to a journal, each replacing the earlier entry with its key.

        Sequence numbers rise, and start from the time in microseconds, so a new store never reuses one.
        """

    def read(self, topic: str, after: int = 0, limit: int = 1000) -> list[Entry]: ...

    def squash(self, topic: str, through: int, body: bytes) -> None:
        """Replace the entry `through` and all before it by one, unless that entry is gone.

        A reader may still meet some of the earlier ones first, so the body has to override them.
        """

    def close(self) -> None: ...


def open_store(folder: Path, settings: Settings) -> Store:
    timeout = settings.write_timeout_ms / 1000
    if settings.redis_url:
        from service.stores.redis import open_redis

        return open_redis(settings.redis_url, timeout)
    from service.stores.sqlite import SqliteStore

    return SqliteStore(sqlite_path(folder), timeout)


def note_redis_store(folder: Path) -> None:
    with suppress(OSError):  # a replica needs no folder, nor one that it can write to
        (folder / _REDIS_NOTE).touch()


@contextmanager
def choosing_store(folder: Path, in_redis: bool) -> Iterator[None]:
    """Around a service's start. If that succeeds, the other commands have to use the same store."""
    note = folder / _REDIS_NOTE
    if leaving := note.exists() and not in_redis:
        note.unlink()
    try:
        yield
    except BaseException:
        if leaving:
            note_redis_store(folder)
        raise
    if in_redis:
        note_redis_store(folder)
    elif leaving:
        log.warning(
            "store_changed", cause="now SQLite, without what Redis holds", remedy="set EVENRANK_REDIS_URL"
        )


def sqlite_path(folder: Path) -> Path:
    """Refused where the store is in Redis: a command would otherwise quietly miss what is there."""
    if (note := folder / _REDIS_NOTE).exists():
        raise InputError(
            f"the feedback and live changes of {folder} are in Redis; set EVENRANK_REDIS_URL, "
            f"or delete {note} to use SQLite without them"
        )
    return folder / SQLITE_FILE


def store_of(data: Path, settings: Settings) -> closing[Store]:
    """For a command. A mistyped folder is an error, and does not get an empty store."""
    if not settings.redis_url:
        DataFolder(data).current()
    return closing(open_store(data, settings))


def read_all(store: Store, topic: str, after: int = 0, at_once: int = 1000) -> Iterator[Entry]:
    while entries := store.read(topic, after, at_once):
        yield from entries
        after = entries[-1].sequence
