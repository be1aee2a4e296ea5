"""The store as one SQLite file, shared by the workers of one machine."""

import fcntl
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from retrieval.errors import InputError, Unavailable
from retrieval.keys import key_of
from service.stores import records
from service.stores.base import Entry
from service.stores.records import NOBODY, Event, ListRecord, UserState

# Rows are indexed by user within segments: writes touch only the last segment's few pages,
# and an erasure looks once into each.
_SEGMENT = "id >> 13"
_SCHEMA = [
    *(
        statement
        for table in ("lists", "events")
        for statement in (
            f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, user INTEGER, ts REAL, body BLOB)",
            f"CREATE INDEX {table}_by_user ON {table} ({_SEGMENT}, user)",
        )
    ),
    "CREATE TABLE seen (fingerprint TEXT PRIMARY KEY, ts REAL) WITHOUT ROWID",
    "CREATE TABLE users (user INTEGER PRIMARY KEY, saves TEXT, hidden TEXT)",
    "CREATE TABLE erased (user INTEGER PRIMARY KEY, until REAL)",
    "CREATE TABLE journal (topic TEXT, sequence INTEGER, key TEXT, body BLOB, "
    "UNIQUE (topic, sequence), UNIQUE (topic, key))",
    f"PRAGMA user_version = {records.FORMAT}",
]
_CHUNK = 2_000


class SqliteStore:
    remote = False

    def __init__(self, path: Path, timeout: float, *, read_only: bool = False) -> None:
        """`read_only` leaves no lock file, log file or changed byte, even while a service writes the store."""
        self._path, self._timeout, self._read_only = path, timeout, read_only
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []
        with self._alone() as db:
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version == 0:
                db.execute("PRAGMA journal_mode = WAL")
                db.executescript(";".join(["BEGIN", *_SCHEMA, "COMMIT"]))
        if version > records.FORMAT:
            raise InputError(f"{path} has format {version}; upgrade evenrank to read it")

    def _db(self) -> sqlite3.Connection:
        db: sqlite3.Connection | None = getattr(self._local, "db", None)
        if db is None:
            uri = self._path.resolve().as_uri()
            if self._read_only:
                in_use = Path(f"{self._path}-wal").exists()
                uri += "?mode=ro&readonly_shm=1" if in_use else "?immutable=1"
            db = sqlite3.connect(uri, self._timeout, isolation_level=None, check_same_thread=False, uri=True)
            db.executescript(
                "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 4000"
            )
            self._local.db = db
            self._connections.append(db)
        return db

    def _query(self, statement: str, *parameters: Any) -> list[Any]:
        try:
            return self._db().execute(statement, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise Unavailable(f"the store {self._path} cannot be read: {error}") from None

    @contextmanager
    def _alone(self) -> Iterator[sqlite3.Connection]:
        """Up to 3.51.2, SQLite can lose a write that races another process's checkpoint, so writers take turns."""
        try:
            if self._read_only:
                yield self._db()
                return
            with self._path.with_suffix(".lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield self._db()
        except (sqlite3.DatabaseError, OSError) as error:
            raise Unavailable(f"the store {self._path} cannot be written: {error}") from None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._alone() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def add_events(self, events: Sequence[Event]) -> list[bool]:
        users = [key_of(event.user_id) for event in events]
        fingerprints = [event.fingerprint() for event in events]
        with self._transaction() as db:
            seen = _lookup(db, "seen", "fingerprint", "ts", fingerprints)
            erased = _lookup(db, "erased", "user", "until", users)
            accepted, rows, firsts = [], [], []
            states: dict[int, list[str]] = defaultdict(lambda: ["", ""])
            for event, user, fingerprint in zip(events, users, fingerprints, strict=True):
                first = fingerprint not in seen
                accepted.append(first and not (erased and event.ts <= erased.get(str(user), -1e18)))
                if first:
                    seen[fingerprint] = event.ts
                    firsts.append((fingerprint, event.ts))
                if accepted[-1]:
                    rows.append((user, event.ts, records.encode(event)))
                    if event.type in ("save", "hide"):
                        states[user][event.type == "hide"] += event.item_digits()
            _insert(db, "INSERT INTO seen VALUES {}", firsts)
            _insert(db, "INSERT INTO events (user, ts, body) VALUES {}", rows)
            recent = records.RECENT_SAVES * records.KEY_DIGITS
            _insert(
                db,
                "INSERT INTO users VALUES {} ON CONFLICT DO UPDATE SET "
                f"saves = substr(saves || excluded.saves, -{recent}), hidden = hidden || excluded.hidden",
                [(user, saves[-recent:], hidden) for user, (saves, hidden) in states.items()],
            )
        return accepted

    def add_lists(self, lists: Sequence[ListRecord]) -> None:
        rows = [(key_of(record.user_id), record.ts, records.encode(record)) for record in lists]
        with self._transaction() as db:
            if erased := _lookup(db, "erased", "user", "until", [row[0] for row in rows]):
                rows = [row for row in rows if row[1] > erased.get(str(row[0]), -1e18)]
            _insert(db, "INSERT INTO lists (user, ts, body) VALUES {}", rows)

    def users(self, user_ids: Sequence[str]) -> list[UserState]:
        keys = list(map(key_of, user_ids))
        statement = "SELECT user, saves, hidden FROM json_each(?) CROSS JOIN users ON user = value"
        found = {user: digits for user, *digits in self._query(statement, str(keys))}
        return [UserState.from_digits(*found[key]) if key in found else NOBODY for key in keys]

    def erase(self, user_id: str, now: float) -> None:
        user = key_of(user_id)
        with self._transaction() as db:
            db.execute("REPLACE INTO erased VALUES (?, ?)", (user, now + records.ERASURE_QUIET_SECONDS))
            db.execute("DELETE FROM users WHERE user = ?", (user,))
            for table in ("lists", "events"):
                db.execute(
                    f"WITH RECURSIVE segments(n) AS (SELECT min(id) >> 13 FROM {table} UNION ALL "
                    f"SELECT n + 1 FROM segments WHERE n < (SELECT max(id) >> 13 FROM {table})) "
                    f"DELETE FROM {table} WHERE {_SEGMENT} IN segments AND user = ?",
                    (user,),
                )
        with self._alone() as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the write-ahead log holds old copies of the pages

    def _bodies(self, table: str) -> Iterator[list[Any]]:
        last, newest = 0, self._query(f"SELECT max(id) FROM {table}")[0][0]
        statement = f"SELECT id, body FROM {table} WHERE id > ? AND id <= ? ORDER BY id LIMIT 10000"
        while rows := self._query(statement, last, newest):
            yield rows
            last = rows[-1][0]

    def events(self) -> Iterator[list[Event]]:
        return ([records.decode_event(body) for _, body in rows] for rows in self._bodies("events"))

    def lists(self) -> Iterator[list[ListRecord]]:
        return ([records.decode_list(body) for _, body in rows] for rows in self._bodies("lists"))

    def expire(self, before: float) -> None:
        for table, key in (("lists", "id"), ("events", "id"), ("seen", "fingerprint")):
            last: int | str = -1  # below any number or text
            find = f"SELECT {key} FROM {table} WHERE {key} > ? AND ts < ? ORDER BY {key} LIMIT {_CHUNK}"
            while rows := self._query(
                find, last, before
            ):  # a little at a time, so that other writers get their turn
                with self._transaction() as db:
                    db.execute(
                        f"DELETE FROM {table} WHERE {key} BETWEEN ? AND ? AND ts < ?",
                        (*rows[0], *rows[-1], before),
                    )
                last = rows[-1][0]

    def append(self, topic: str, entries: Sequence[tuple[str, bytes]]) -> None:
        with self._transaction() as db:
            last = (
                db.execute("SELECT max(sequence) FROM journal WHERE topic = ?", (topic,)).fetchone()[0] or 0
            )
            first = max(last + 1, time.time_ns() // 1000)
            _insert(
                db,
                "REPLACE INTO journal VALUES {}",
                [(topic, at, *entry) for at, entry in enumerate(entries, first)],
            )

    def read(self, topic: str, after: int = 0, limit: int = 1000) -> list[Entry]:
        statement = (
            "SELECT sequence, key, body FROM journal WHERE topic = ? AND sequence > ? ORDER BY 1 LIMIT ?"
        )
        return [Entry(*row) for row in self._query(statement, topic, after, limit)]

    def squash(self, topic: str, through: int, body: bytes) -> None:
        with self._transaction() as db:
            if db.execute(
                "UPDATE journal SET body = ? WHERE topic = ? AND sequence = ?", (body, topic, through)
            ).rowcount:
                db.execute("DELETE FROM journal WHERE topic = ? AND sequence < ?", (topic, through))

    def close(self) -> None:
        with self._alone():
            while self._connections:
                self._connections.pop().close()


# Each step of a statement gives up the interpreter lock, which a busy worker is slow to hand back.
# Both helpers therefore do a whole batch in one step.


def _insert(db: sqlite3.Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
    for start in range(0, len(rows), _CHUNK):
        chunk = rows[start : start + _CHUNK]
        places = f"({','.join('?' * len(chunk[0]))})"
        db.execute(statement.format(",".join([places] * len(chunk))), list(chain.from_iterable(chunk)))


def _lookup(
    db: sqlite3.Connection, table: str, key: str, value: str, keys: Sequence[int | str]
) -> dict[str, float]:
    statement = (
        f"SELECT json_group_object('' || {key}, {value}) FROM {table} "
        f"WHERE {key} IN (SELECT value FROM json_each(?))"
    )
    found = db.execute(statement, (msgspec.json.encode(keys).decode(),)).fetchone()[0]
    return msgspec.json.decode(found, type=dict[str, float])
