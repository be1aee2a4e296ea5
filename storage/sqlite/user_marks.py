"""What users saved and hid, in SQLite.

`marks` has a row for each user, kind and item. `users` repeats what lists need of it, in one row for each user.
"""

import sqlite3
import time
from collections.abc import Iterable, Sequence

from evenrank.storage.records import RECENT_SAVES, Mark
from evenrank.storage.sqlite.file import insert

TABLES = (
    """CREATE TABLE marks (
        user INTEGER, kind TEXT, item TEXT, ts REAL, active INTEGER, arrival INTEGER, PRIMARY KEY (user, kind, item)
    ) WITHOUT ROWID""",
    "CREATE INDEX saves_by_time ON marks (user, ts, arrival) WHERE kind = 'save' AND active",
)
EXPIRED = "ts < ? AND NOT (kind = 'hide' AND active)"
_ADD = """
    INSERT INTO marks VALUES {} ON CONFLICT DO UPDATE
    SET ts = excluded.ts, active = excluded.active, arrival = excluded.arrival WHERE excluded.ts >= ts"""
_REFRESH = {
    "save": f"""
        INSERT INTO users SELECT value, (
            SELECT coalesce(group_concat(item, ''), '') FROM (
                SELECT * FROM (
                    SELECT item, ts, arrival FROM marks INDEXED BY saves_by_time
                    WHERE user = value AND kind = 'save' AND active
                    ORDER BY ts DESC, arrival DESC LIMIT {RECENT_SAVES}
                ) ORDER BY ts, arrival
            )
        ), '' FROM json_each(?) WHERE true ON CONFLICT DO UPDATE SET saves = excluded.saves""",
    "hide": """
        INSERT INTO users SELECT value, '', (
            SELECT coalesce(group_concat(item, ''), '') FROM marks WHERE user = value AND kind = 'hide' AND active
        ) FROM json_each(?) WHERE true ON CONFLICT DO UPDATE SET hidden = excluded.hidden""",
}


def add(db: sqlite3.Connection, marks: Sequence[Mark]) -> None:
    """Leaves `users` for the caller to refresh."""
    insert(db, _ADD, [(*mark, arrival) for arrival, mark in enumerate(marks, time.time_ns())])


def refresh(db: sqlite3.Connection, kind: str, users: Iterable[int]) -> None:
    if distinct := list(set(users)):
        db.execute(_REFRESH[kind], (str(distinct),))


def apply(db: sqlite3.Connection, marks: Sequence[Mark]) -> None:
    add(db, marks)
    for kind in _REFRESH:
        refresh(db, kind, (mark.user for mark in marks if mark.kind == kind))


def expire(db: sqlite3.Connection, users: Sequence[int], before: float) -> None:
    among = "user IN (SELECT value FROM json_each(?))"
    db.execute(f"DELETE FROM marks WHERE {among} AND {EXPIRED}", (str(users), before))
    refresh(db, "save", users)
    db.execute(
        f"DELETE FROM users WHERE {among} AND NOT EXISTS (SELECT 1 FROM marks WHERE user = users.user)",
        (str(users),),
    )
