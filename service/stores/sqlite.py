"""The store as one SQLite file, shared by the workers of one machine."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from retrieval.errors import InputError
from retrieval.keys import key_of
from service.stores import records, sqlite_inbox
from service.stores.base import Entry
from service.stores.records import NOBODY, Event, ListRecord, Remnant, UserState
from service.stores.sqlite_file import SqliteFile, insert, look_up

# Rows are indexed by user within segments: writes touch only the last segment's few pages,
# and an erasure looks once into each.
_SEGMENT = "id >> 13"
_UPGRADES = (  # from each format to the next, starting with an empty file
    f"""
    CREATE TABLE lists (id INTEGER PRIMARY KEY, user INTEGER, ts REAL, body BLOB);
    CREATE INDEX lists_by_user ON lists ({_SEGMENT}, user);
    CREATE TABLE events (id INTEGER PRIMARY KEY, user INTEGER, ts REAL, body BLOB);
    CREATE INDEX events_by_user ON events ({_SEGMENT}, user);
    CREATE TABLE seen (fingerprint TEXT PRIMARY KEY, ts REAL) WITHOUT ROWID;
    CREATE TABLE users (user INTEGER PRIMARY KEY, saves TEXT, hidden TEXT);
    CREATE TABLE erased (user INTEGER PRIMARY KEY, until REAL);
    CREATE TABLE journal (
        topic TEXT, sequence INTEGER, key TEXT, body BLOB, UNIQUE (topic, sequence), UNIQUE (topic, key)
    );""",
    f"CREATE TABLE {sqlite_inbox.TABLE};",
)
FORMAT = len(_UPGRADES)
_DELETED_AT_ONCE = 16
_SAVES_DIGITS = records.RECENT_SAVES * records.KEY_DIGITS
_EXTEND_USERS = f"""
    INSERT INTO users VALUES {{}} ON CONFLICT DO UPDATE
    SET saves = substr(saves || excluded.saves, -{_SAVES_DIGITS}), hidden = hidden || excluded.hidden"""
_REMNANTS = {
    "erased": ("erased", "user", "until"),
    "seen": ("seen", "fingerprint", "ts"),
    "state": ("users", "user", "saves || '|' || hidden"),
}


class SqliteStore:
    remote = False

    def __init__(self, path: Path, timeout: float, *, read_only: bool = False) -> None:
        """`read_only` leaves no lock file, log file or changed byte, even while a service writes the store.

        It therefore upgrades no older format; the journals can be read in any.
        """
        self._file, self._inbox = SqliteFile(path, timeout, read_only), sqlite_inbox.Inbox()
        if not read_only:
            with self._file.alone() as db:
                if upgrades := "".join(_UPGRADES[self._format() :]):
                    db.execute("PRAGMA journal_mode = WAL")
                    db.executescript(f"BEGIN; {upgrades} PRAGMA user_version = {FORMAT}; COMMIT")
        if (version := self._format()) > FORMAT:
            raise InputError(f"{path} has format {version}; upgrade evenrank to read it")

    def _format(self) -> int:
        return int(self._file.query("PRAGMA user_version")[0][0])

    def add_events(self, events: Sequence[Event]) -> list[bool]:
        users = [key_of(event.user_id) for event in events]
        fingerprints = [event.fingerprint() for event in events]
        accepted, rows = [], list[sqlite_inbox.Row]()
        saves, hidden = defaultdict[int, str](str), defaultdict[int, str](str)
        with self._file.transaction() as db:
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
                if event.type == "save":
                    saves[user] += event.item_digits()
                elif event.type == "hide":
                    hidden[user] += event.item_digits()
            self._inbox.add(db, rows)
            states = [(user, saves[user][-_SAVES_DIGITS:], hidden[user]) for user in {*saves, *hidden}]
            insert(db, _EXTEND_USERS, states)
        return accepted

    def add_lists(self, lists: Sequence[ListRecord]) -> None:
        rows = [(key_of(record.user_id), record.ts, _blob(record)) for record in lists]
        with self._file.transaction() as db:
            if erased := _erased_until(db, [user for user, _, _ in rows]):
                rows = [
                    (user, ts, body) for user, ts, body in rows if user not in erased or ts > erased[user]
                ]
            insert(db, "INSERT INTO lists (user, ts, body) VALUES {}", rows)

    def users(self, user_ids: Sequence[str]) -> list[UserState]:
        keys = list(map(key_of, user_ids))
        if len(keys) == 1:  # the usual case below capacity, and far less for SQLite to do
            rows = self._file.query("SELECT * FROM users WHERE user = ?", keys[0])
        else:
            rows = self._file.query(
                "SELECT users.* FROM json_each(?) CROSS JOIN users ON user = value", str(keys)
            )
        found = {user: digits for user, *digits in rows}
        return [UserState.from_digits(*found[key]) if key in found else NOBODY for key in keys]

    def erase(self, user_id: str, now: float) -> None:
        user = key_of(user_id)
        with self._file.transaction() as db:
            db.execute("REPLACE INTO erased VALUES (?, ?)", (user, now + records.ERASURE_QUIET_SECONDS))
            db.execute("DELETE FROM users WHERE user = ?", (user,))
            db.execute("UPDATE inbox SET user = NULL, body = NULL WHERE user = ?", (user,))
            for table in ("lists", "events"):
                db.execute(
                    f"WITH RECURSIVE segments(n) AS (SELECT min(id) >> 13 FROM {table} UNION ALL "
                    f"SELECT n + 1 FROM segments WHERE n < (SELECT max(id) >> 13 FROM {table})) "
                    f"DELETE FROM {table} WHERE {_SEGMENT} IN segments AND user = ?",
                    (user,),
                )
        with self._file.alone() as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the write-ahead log holds old copies of the pages

    def events(self) -> Iterator[list[Event]]:
        # One statement, so that an event which is filed meanwhile comes once.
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

    def remnants(self, kind: Remnant) -> Iterator[list[tuple[Any, Any]]]:
        yield from self._file.pages(*_REMNANTS[kind])
        if kind == "seen":
            yield self._file.query("SELECT fingerprint, ts FROM inbox")

    def expire(self, before: float) -> None:
        """A little at a time, so that other writers get their turn."""
        with self._file.transaction() as db:
            self._inbox.file(db)
        for table, key in (("lists", "id"), ("events", "id"), ("seen", "fingerprint")):
            for rows in self._file.pages(table, key, "ts", "ts < ?", before):
                statement = f"DELETE FROM {table} WHERE {key} BETWEEN ? AND ? AND ts < ?"
                with self._file.transaction() as db:
                    db.execute(statement, (rows[0][0], rows[-1][0], before))
        self._file.disconnect()

    def append(self, topic: str, entries: Sequence[tuple[str, bytes]]) -> None:
        with self._file.transaction() as db:
            (last,) = db.execute("SELECT max(sequence) FROM journal WHERE topic = ?", (topic,)).fetchone()
            first = max((last or 0) + 1, time.time_ns() // 1000)
            rows = [(topic, sequence, *entry) for sequence, entry in enumerate(entries, first)]
            insert(db, "REPLACE INTO journal VALUES {}", rows)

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
        with self._file.transaction() as db:
            changed = db.execute(replace, (body, topic, through)).rowcount
        while changed:  # a few at a time, so that other writers get their turn
            with self._file.transaction() as db:
                changed = db.execute(delete, (topic, through)).rowcount
        self._file.disconnect()

    def close(self) -> None:
        self._file.close()


def _blob(record: Event | ListRecord) -> bytearray:
    return bytearray(records.encode(record))  # sqlite3 binds this at once, but looks for an adapter for bytes


def _erased_until(db: sqlite3.Connection, users: Sequence[int]) -> dict[int, float]:
    return {int(user): until for user, until in look_up(db, "erased", "user", "until", users).items()}
