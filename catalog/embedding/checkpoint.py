"""Vectors made so far, kept beside the output so that an interrupted job resumes."""

import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from evenrank.errors import InputError

FORMAT_VERSION = 1  # raise it when the same input and model would give another vector


class Checkpoint:
    """Vectors by a hash of what made them, so a changed source or model never gets a stale one."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder = folder
        self._database = database
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = NORMAL")  # a power cut costs only the latest batches
        database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)")

    def get(self, key: bytes) -> NDArray[np.float32] | None:
        found = self._database.execute("SELECT vector FROM vectors WHERE key = ?", (key,)).fetchone()
        return np.frombuffer(found[0], np.float32) if found else None

    def put(self, vectors: Iterable[tuple[bytes, NDArray[np.float32]]]) -> None:
        with self._database:
            rows = [(key, vector.tobytes()) for key, vector in vectors]
            self._database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)

    def count(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM vectors").fetchone()[0])


@contextmanager
def checkpoint_for(out: Path) -> Iterator[Checkpoint]:
    """The checkpoint is removed when the block ends well, and stays when it does not."""
    folder = out.with_name(f".{out.name}.resume")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / "lock", timeout=0):
            with closing(sqlite3.connect(folder / f"vectors-v{FORMAT_VERSION}.sqlite")) as database:
                yield Checkpoint(folder, database)
            shutil.rmtree(folder)
    except Timeout as error:
        raise InputError(f"another `evenrank embed` is writing {out}; wait, or use another --out") from error
    except sqlite3.Error as error:
        raise InputError(
            f"cannot use the saved progress in {folder} ({error}); free some space, or remove it"
        ) from error
