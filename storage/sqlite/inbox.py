"""A table without indexes that buffers new events on disk, until they are flushed in bulk.

Inserting an event into the indexed tables changes a page of the seen ids and a page of the index by user, and
a commit writes whole pages. So a commit only appends to the inbox, and a flush writes each of those pages
once for thousands of events.
"""

import sqlite3
from collections.abc import Sequence

from evenrank.storage.sqlite.file import insert, look_up

FULL = 10_000  # flushing this many holds up other writers no longer than the largest batch does
# An erased user's event has no user or body, but its id is still known. Row ids are never used again.
TABLE = "inbox (id INTEGER PRIMARY KEY AUTOINCREMENT, fingerprint TEXT, ts REAL, user INTEGER, body BLOB)"
Row = tuple[str, float, int | None, bytearray | None]


class Inbox:
    """Has no index: each process remembers the ids in it. Its methods need a write transaction."""

    def __init__(self) -> None:
        self._waiting: set[str] = set()
        self._first = self._last = 0  # the rows that `_waiting` covers

    def known(self, db: sqlite3.Connection, fingerprints: Sequence[str]) -> set[str]:
        """Those that are stored, whether flushed or not. Called before any other write of the transaction."""
        self._catch_up(db)
        return self._waiting.intersection(fingerprints).union(
            look_up(db, "seen", "fingerprint", "0", fingerprints)
        )

    def _catch_up(self, db: sqlite3.Connection) -> None:
        """Even this process's own rows are read back, so nothing of a failed commit is remembered."""
        first, last, added = db.execute(
            "SELECT (SELECT min(id) FROM inbox), max(id), group_concat(fingerprint) FROM inbox WHERE id > ?",
            (self._last,),
        ).fetchone()
        if first != self._first:  # it has been flushed since
            self._waiting, self._first = set(), first
        if added:
            self._waiting.update(added.split(","))
            self._last = last

    def add(self, db: sqlite3.Connection, rows: Sequence[Row]) -> None:
        insert(db, "INSERT INTO inbox (fingerprint, ts, user, body) VALUES {}", rows)
        if len(self._waiting) + len(rows) >= FULL:
            self.flush(db)

    def flush(self, db: sqlite3.Connection) -> None:
        db.execute("INSERT OR IGNORE INTO seen SELECT fingerprint, ts FROM inbox ORDER BY 1")
        db.execute("INSERT INTO events (user, ts, body) SELECT user, ts, body FROM inbox WHERE body NOT NULL")
        db.execute("DELETE FROM inbox")
