"""A SQLite file that several threads and processes use at once."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from evenrank.errors import Unavailable

CHUNK = 2_000
CACHED_STATEMENTS = 20  # each holds on to its last values, and each size of batch is another statement
_PRAGMAS = """
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON; -- macOS's plain fsync leaves a write in the drive's cache
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY; -- or each statement copies the pages that it changes to a file
    PRAGMA wal_autocheckpoint = 4000;
"""


def files_of(path: Path) -> list[Path]:
    """The database, its write-ahead log and the log's index."""
    return [path, Path(f"{path}-wal"), Path(f"{path}-shm")]


@contextmanager
def write_lock(path: Path) -> Iterator[None]:
    """Up to 3.51.2, SQLite can lose a write that races another process's checkpoint, so writers take turns."""
    try:
        with path.with_suffix(".lock").open("ab", buffering=0) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except Unavailable:
        raise
    except (sqlite3.DatabaseError, OSError) as error:
        raise Unavailable(f"the store {path} cannot be written: {error}") from None


class SqliteFile:
    def __init__(self, path: Path, timeout: float, read_only: bool) -> None:
        self.path, self._timeout, self._read_only = path, timeout, read_only
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []
        if not read_only:
            with write_lock(path):
                self._make_private()
        self._opened = path.stat()

    def _make_private(self) -> None:
        """Creates the file if need be. SQLite gives the same mode to the files that it adds beside it."""
        # An existing file must not be opened here: closing it would drop this process's SQLite locks.
        with suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)
        for file in files_of(self.path):
            with suppress(FileNotFoundError, PermissionError):  # only its owner may change it
                if (mode := file.stat().st_mode) & 0o077:
                    file.chmod(mode & 0o700)

    def is_in_place(self) -> bool:
        """SQLite goes on writing to a file that has been deleted or replaced, where nobody will find it."""
        try:
            return os.path.samestat(self.path.stat(), self._opened)
        except OSError:
            return False

    def _db(self) -> sqlite3.Connection:
        """This thread's connection."""
        db: sqlite3.Connection | None = getattr(self._local, "db", None)
        if db is None:
            uri = self.path.resolve().as_uri()
            if self._read_only:
                in_use = Path(f"{self.path}-wal").exists()
                uri += "?mode=ro&readonly_shm=1" if in_use else "?immutable=1"
            else:
                uri += "?mode=rw"  # a file that has gone is not made again
            db = sqlite3.connect(
                uri,
                timeout=self._timeout,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=CACHED_STATEMENTS,
                uri=True,
            )
            db.executescript(_PRAGMAS)
            self._local.db = db
            self._connections.append(db)
        return db

    def query(self, statement: str, *parameters: Any) -> list[Any]:
        try:
            return self._db().execute(statement, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise Unavailable(f"the store {self.path} cannot be read: {error}") from None

    def pages(
        self, table: str, key: str, columns: str, where: str = "1", *values: Any
    ) -> Iterator[list[Any]]:
        """Rows that start with their key, a few at a time, so that no read stays open to hold up a checkpoint."""
        statement = (
            f"SELECT {key}, {columns} FROM {table} WHERE {key} > ? AND {where} ORDER BY 1 LIMIT {CHUNK}"
        )
        last = -1  # below any number or text
        while rows := self.query(statement, last, *values):
            yield rows
            last = rows[-1][0]

    @contextmanager
    def locked(self) -> Iterator[sqlite3.Connection]:
        with write_lock(self.path):
            yield self._db()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.locked() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def disconnect(self) -> None:
        """Closes this thread's connection after a large job, to free its cached pages and values."""
        with self.locked() as db:
            self._connections.remove(db)
            del self._local.db
            db.close()

    def close(self) -> None:
        # The last connection to close makes a checkpoint, which is a write.
        with nullcontext() if self._read_only else write_lock(self.path):
            while self._connections:
                self._connections.pop().close()


# Each step of a statement gives up the interpreter lock, which a busy worker is slow to hand back.
# Both helpers therefore do a whole batch in one step.


def insert(db: sqlite3.Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
    for start in range(0, len(rows), CHUNK):
        chunk = rows[start : start + CHUNK]
        places = f"({','.join('?' * len(chunk[0]))})"
        db.execute(statement.format(",".join([places] * len(chunk))), list(chain.from_iterable(chunk)))


def look_up(
    db: sqlite3.Connection, table: str, key: str, value: str, keys: Sequence[int | str]
) -> dict[str, float]:
    """The values of the keys that are there, by the keys as text."""
    statement = (
        f"SELECT json_group_object('' || {key}, {value}) "
        f"FROM json_each(?) AS wanted CROSS JOIN {table} ON {key} = wanted.value"
    )
    found = db.execute(statement, (msgspec.json.encode(keys).decode(),)).fetchone()[0]
    return msgspec.json.decode(found, type=dict[str, float])
