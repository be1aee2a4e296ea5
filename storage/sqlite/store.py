"""The store as one SQLite file, shared by the workers of one machine."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evenrank.catalog.keys import key_of
from evenrank.errors import InputError, Unavailable
from evenrank.storage import records
from evenrank.storage.contract import CONTROL, ITEMS, Entry
from evenrank.storage.records import NOBODY, Event, ListRecord, Mark, Tombstone, UserState
from evenrank.storage.sqlite import inbox, schema, user_marks
from evenrank.storage.sqlite.file import SqliteFile, insert, look_up
from evenrank.storage.sqlite.schema import FORMAT, SEGMENT

_DELETED_AT_ONCE = 16
_IDENTITY = "SELECT id FROM identity"
_TOMBSTONES = {"erased": ("erased", "user", "until"), "seen": ("seen", "fingerprint", "ts")}


class SqliteStore:
    remote = False

    def __init__(self, path: Path, timeout: float, *, read_only: bool = False) -> None:
        """`read_only` leaves no lock file, log file or changed byte, even while a service writes the store.

        It therefore upgrades no older format; the journals can be read in any.
        """
        self._file, self._inbox = SqliteFile(path, timeout, read_only), inbox.Inbox()
        if not read_only:
            with self._file.locked() as db:
                if (version := self._format()) < FORMAT:
                    schema.upgrade(db, version)
        if (version := self._format()) > FORMAT:
            raise InputError(f"{path} has format {version}; upgrade evenrank to read it")
        self.identity = self._file.query(_IDENTITY)[0][0] if version >= schema.FIRST_WITH_IDENTITY else ""

    def verify(self) -> None:
        self._require_same(self._file.query(_IDENTITY)[0][0])

    def _require_same(self, identity: str) -> None:
        if identity != self.identity or not self._file.is_in_place():
            raise Unavailable(
                f"the store {self._file.path} has been deleted or replaced; put it back, and restart the service"
            )

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._file.transaction() as db:
            self.verify()
            yield db

    def _format(self) -> int:
        return int(self._file.query("PRAGMA user_version")[0][0])

    def add_events(self, events: Sequence[Event]) -> list[bool]:
        users = [key_of(event.user_id) for event in events]
        fingerprints = [event.fingerprint() for event in events]
        accepted, rows, marks = [], list[inbox.Row](), []
        with self._writing() as db:
            known, erased = self._inbox.known(db, fingerprints), _erased_until(db, users)
            for event, user, fingerprint in zip(events, users, fingerprints, strict=True):
                if fingerprint in known:
                    accepted.append(False)
                    continue
                known.add(fingerprint)
                if user in erased and event.ts <= erased[user]:
                    accepted.append(False)
                    rows.append((fingerprint, event.ts, None, None))
                    continue
                accepted.append(True)
                rows.append((fingerprint, event.ts, user, _blob(event)))
                if mark := event.mark(user):
                    marks.append(mark)
            self._inbox.add(db, rows)
            user_marks.apply(db, marks)
        return accepted

    def add_lists(self, lists: Sequence[ListRecord]) -> None:
        rows = [(key_of(record.user_id), record.ts, _blob(record)) for record in lists]
        with self._writing() as db:
            if erased := _erased_until(db, [user for user, _, _ in rows]):
                rows = [
                    (user, ts, body) for user, ts, body in rows if user not in erased or ts > erased[user]
                ]
            insert(db, "INSERT INTO lists (user, ts, body) VALUES {}", rows)

    def users(self, user_ids: Sequence[str]) -> list[UserState]:
        keys = list(map(key_of, user_ids))
        columns = "SELECT id, user, saves, hidden FROM identity"
        if len(keys) == 1:  # the usual case below capacity, and far less for SQLite to do
            rows = self._file.query(f"{columns} LEFT JOIN users ON user = ?", keys[0])
        else:
            rows = self._file.query(
                f"{columns} LEFT JOIN users ON user IN (SELECT value FROM json_each(?))", str(keys)
            )
        self._require_same(rows[0][0])
        found = {user: digits for _, user, *digits in rows}
        return [UserState.from_digits(*found[key]) if key in found else NOBODY for key in keys]

    def erase(self, user_id: str, now: float) -> None:
        user = key_of(user_id)
        with self._writing() as db:
            db.execute("REPLACE INTO erased VALUES (?, ?)", (user, now + records.ERASURE_QUIET_SECONDS))
            db.execute("DELETE FROM users WHERE user = ?", (user,))
            db.execute("DELETE FROM marks WHERE user = ?", (user,))
            db.execute("UPDATE inbox SET user = NULL, body = NULL WHERE user = ?", (user,))
            for table in ("lists", "events"):
                db.execute(
                    f"WITH RECURSIVE segments(n) AS (SELECT min(id) >> 13 FROM {table} UNION ALL "
                    f"SELECT n + 1 FROM segments WHERE n < (SELECT max(id) >> 13 FROM {table})) "
                    f"DELETE FROM {table} WHERE {SEGMENT} IN segments AND user = ?",
                    (user,),
                )
        with self._file.locked() as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the write-ahead log holds old copies of the pages

    def events(self) -> Iterator[list[Event]]:
        # One statement, so that an event which is flushed from the inbox meanwhile is read exactly once.
        (newest,), *waiting = self._file.query(
            "SELECT max(id) FROM events UNION ALL SELECT body FROM inbox WHERE body NOT NULL"
        )
        for rows in self._file.pages("events", "id", "body", "id <= ?", newest):
            yield [records.decode_event(body) for _, body in rows]
        if waiting:
            yield [records.decode_event(body) for (body,) in waiting]

    def lists(self) -> Iterator[list[ListRecord]]:
        newest = self._file.query("SELECT max(id) FROM lists")[0][0]
        for rows in self._file.pages("lists", "id", "body", "id <= ?", newest):
            yield [records.decode_list(body) for _, body in rows]

    def tombstones(self, kind: Tombstone) -> Iterator[list[tuple[Any, Any]]]:
        yield from self._file.pages(*_TOMBSTONES[kind])
        if kind == "seen":
            yield self._file.query("SELECT fingerprint, ts FROM inbox")

    def marks(self) -> Iterator[list[Mark]]:
        statement = "SELECT * FROM marks WHERE user BETWEEN ? AND ? ORDER BY arrival"
        for users in self._file.pages("users", "user", "1"):
            rows = self._file.query(statement, users[0][0], users[-1][0])
            yield [Mark(user, kind, item, ts, bool(active)) for user, kind, item, ts, active, _ in rows]

    def topics(self) -> list[str]:
        return [topic for (topic,) in self._file.query("SELECT DISTINCT topic FROM journal")]

    def is_empty(self) -> bool:
        rows = [
            f"SELECT 1 FROM {table}" for table in self._tables("lists", "events", "inbox", "users", "erased")
        ]
        rows += [
            f"SELECT 1 FROM {one} WHERE topic IN ('{ITEMS}', '{CONTROL}')" for one in self._tables("journal")
        ]
        return not any(self._file.query(f"{statement} LIMIT 1") for statement in rows)

    def last_written(self) -> float:
        """The time of the newest thing in the store, in seconds."""
        times = dict.fromkeys(("lists", "events", "inbox"), "ts")
        times |= {"journal": "sequence / 1e6", "erased": f"until - {records.ERASURE_QUIET_SECONDS}"}
        newest = (
            self._file.query(f"SELECT max({times[table]}) FROM {table}") for table in self._tables(*times)
        )
        return float(max((rows[0][0] or 0 for rows in newest), default=0))

    def _tables(self, *names: str) -> list[str]:
        """Those of these tables that exist. A file that is opened read-only may have an older format."""
        return [name for (name,) in self._file.query("SELECT name FROM sqlite_schema") if name in names]

    def expire(self, before: float) -> None:
        """A little at a time, so that other writers get their turn."""
        with self._writing() as db:
            self._inbox.flush(db)
        for table, key in (("lists", "id"), ("events", "id"), ("seen", "fingerprint")):
            for rows in self._file.pages(table, key, "ts", "ts < ?", before):
                statement = f"DELETE FROM {table} WHERE {key} BETWEEN ? AND ? AND ts < ?"
                with self._writing() as db:
                    db.execute(statement, (rows[0][0], rows[-1][0], before))
        for rows in self._file.pages("marks", "user", "1", user_marks.EXPIRED, before):
            with self._writing() as db:
                user_marks.expire(db, list({user for user, _ in rows}), before)
        self._file.disconnect()

    def append(self, topic: str, entries: Sequence[tuple[str, bytes]], once: bool = False) -> None:
        with self._writing() as db:
            (last,) = db.execute("SELECT max(sequence) FROM journal WHERE topic = ?", (topic,)).fetchone()
            first = max((last or 0) + 1, time.time_ns() // 1000)
            rows = [(topic, sequence, *entry) for sequence, entry in enumerate(entries, first)]
            insert(db, f"INSERT OR {'IGNORE' if once else 'REPLACE'} INTO journal VALUES {{}}", rows)

    def read(self, topic: str, after: int = 0, limit: int = 1000) -> list[Entry]:
        statement = (
            "SELECT sequence, key, body FROM journal WHERE topic = ? AND sequence > ? ORDER BY 1 LIMIT ?"
        )
        return [Entry(*row) for row in self._file.query(statement, topic, after, limit)]

    def squash(self, topic: str, through: int, body: bytes) -> None:
        replace = "UPDATE journal SET body = ? WHERE topic = ? AND sequence = ?"
        delete = (
            "DELETE FROM journal WHERE rowid IN "
            f"(SELECT rowid FROM journal WHERE topic = ? AND sequence < ? LIMIT {_DELETED_AT_ONCE})"
        )
        with self._writing() as db:
            changed = db.execute(replace, (body, topic, through)).rowcount
        while changed:  # a few at a time, so that other writers get their turn
            with self._writing() as db:
                changed = db.execute(delete, (topic, through)).rowcount
        self._file.disconnect()

    def close(self) -> None:
        self._file.close()


def _blob(record: Event | ListRecord) -> bytearray:
    return bytearray(records.encode(record))  # sqlite3 binds this at once, but looks for an adapter for bytes


def _erased_until(db: sqlite3.Connection, users: Sequence[int]) -> dict[int, float]:
    return {int(user): until for user, until in look_up(db, "erased", "user", "until", users).items()}
