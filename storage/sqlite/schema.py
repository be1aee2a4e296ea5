"""The SQLite store's tables, and the upgrades from each format to the next."""

import secrets
import sqlite3
from collections.abc import Callable

from evenrank.storage import records
from evenrank.storage.sqlite import inbox, user_marks
from evenrank.storage.sqlite.file import CHUNK

# Rows are indexed by user within segments: writes touch only the last segment's few pages,
# and an erasure looks once into each.
SEGMENT = "id >> 13"
_FIRST_TABLES = (
    "CREATE TABLE lists (id INTEGER PRIMARY KEY, user INTEGER, ts REAL, body BLOB)",
    f"CREATE INDEX lists_by_user ON lists ({SEGMENT}, user)",
    "CREATE TABLE events (id INTEGER PRIMARY KEY, user INTEGER, ts REAL, body BLOB)",
    f"CREATE INDEX events_by_user ON events ({SEGMENT}, user)",
    "CREATE TABLE seen (fingerprint TEXT PRIMARY KEY, ts REAL) WITHOUT ROWID",
    "CREATE TABLE users (user INTEGER PRIMARY KEY, saves TEXT, hidden TEXT)",
    "CREATE TABLE erased (user INTEGER PRIMARY KEY, until REAL)",
    """CREATE TABLE journal (
        topic TEXT, sequence INTEGER, key TEXT, body BLOB, UNIQUE (topic, sequence), UNIQUE (topic, key)
    )""",
)


def _create_tables(db: sqlite3.Connection) -> None:
    for statement in _FIRST_TABLES:
        db.execute(statement)


def _add_inbox(db: sqlite3.Connection) -> None:
    db.execute(f"CREATE TABLE {inbox.TABLE}")


def _add_identity_and_marks(db: sqlite3.Connection) -> None:
    """Saves get their times from the events. One whose event has expired is past retention, and is dropped."""
    db.execute("CREATE TABLE identity (id TEXT)")
    db.execute("INSERT INTO identity VALUES (?)", (secrets.token_hex(8),))
    for statement in user_marks.TABLES:
        db.execute(statement)
    for user, hidden in db.execute("SELECT user, hidden FROM users WHERE hidden != ''"):
        user_marks.add(db, records.undated_hides(user, hidden))
    for table in ("events", "inbox"):
        stored = db.execute(f"SELECT user, body FROM {table} WHERE body NOT NULL ORDER BY id")
        while rows := stored.fetchmany(CHUNK):
            user_marks.add(
                db, [mark for user, body in rows if (mark := records.decode_event(body).mark(user))]
            )
    user_marks.refresh(db, "save", (user for (user,) in db.execute("SELECT user FROM users")))
    db.execute("DELETE FROM users WHERE saves = '' AND hidden = ''")


_UPGRADES: list[Callable[[sqlite3.Connection], None]] = [_create_tables, _add_inbox, _add_identity_and_marks]
FORMAT = len(_UPGRADES)
FIRST_WITH_IDENTITY = 3


def upgrade(db: sqlite3.Connection, version: int) -> None:
    """All or none. An empty file has version 0."""
    db.execute("PRAGMA journal_mode = WAL")
    with db:
        db.execute("BEGIN IMMEDIATE")
        for step in _UPGRADES[version:]:
            step(db)
        db.execute(f"PRAGMA user_version = {FORMAT}")
