"""Which store a data folder belongs to.

With any other store, items that were deleted, hidden or erased would come back and nothing would show it.
"""

import os
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from evenrank.catalog.files import write_durably
from evenrank.errors import InputError
from evenrank.storage.contract import Store
from evenrank.storage.sqlite.file import files_of, write_lock
from evenrank.storage.sqlite.store import SqliteStore

FORMAT = 1
RECORD_FILE, SQLITE_FILE = "store.json", "store.sqlite"
_OLD_NOTE = "served-with-redis"  # all that release 0.1.0 recorded
MOVE_TOPIC = "migration"  # a journal of the steps that `migrate` has finished
_INSPECTION_TIMEOUT = 60.0


class Owner(msgspec.Struct, frozen=True):
    kind: Literal["sqlite", "redis"]
    identity: str  # empty where release 0.1.0 noted only that it is a Redis
    format: int = FORMAT


def owner_of(folder: Path) -> Owner | None:
    """None if the folder has never been used with a store, or only by release 0.1.0 with SQLite."""
    file = folder / RECORD_FILE
    try:
        stored = file.read_bytes()
        if (version := msgspec.json.decode(stored, type=dict[str, int | str]).get("format")) != FORMAT:
            raise InputError(f"{file} has format {version}; upgrade evenrank to read it")
        return msgspec.json.decode(stored, type=Owner)
    except FileNotFoundError:
        return Owner("redis", "") if (folder / _OLD_NOTE).exists() else None
    except ValueError:
        raise InputError(f"{file} is damaged; check the settings, and run {_adopt(folder)}") from None


def record_owner(folder: Path, owner: Owner) -> None:
    write_durably(folder / RECORD_FILE, msgspec.json.encode(owner))
    (folder / _OLD_NOTE).unlink(missing_ok=True)


@dataclass(frozen=True)
class Move:
    """What a Redis store says of the last `migrate` into it."""

    origin: str = ""  # the source's identity; release 0.1.0 wrote "SNAPSHOT from SQLite" or "… from Redis"
    copied_at: float | None = None  # None until the whole store has been copied
    has_catalog: bool = False

    @classmethod
    def into(cls, store: Store) -> Move:
        steps = {entry.key: entry for entry in store.read(MOVE_TOPIC)}
        if "begun" not in steps:
            return cls()
        origin = steps["begun"].body
        done = {step: entry.sequence / 1e6 for step, entry in steps.items() if entry.body == origin}
        return cls(origin.decode(), done.get("store"), "catalog" in done)

    @property
    def interrupted(self) -> bool:
        """Release 0.1.0 let a half-filled Redis be served, so one that it left counts as in use."""
        return bool(self.origin) and self.copied_at is None and " from " not in self.origin

    def copied(self, identity: str) -> bool:
        return self.copied_at is not None and self.origin == identity

    def require_finished(self) -> None:
        if self.interrupted:
            raise InputError(
                "a move into this Redis has not finished; wait for it, or run `evenrank migrate` again"
            )


def require_sqlite(folder: Path, owner: Owner | None) -> Path:
    """The path of the folder's own SQLite store, which is checked before opening it could create one."""
    path = folder / SQLITE_FILE
    if owner and owner.kind == "redis":
        raise InputError(
            f"the feedback and live changes of {folder} are in Redis; set EVENRANK_REDIS_URL, "
            f"or run {_adopt(folder)} to use SQLite without them"
        )
    if owner and not path.exists():
        raise _lost(folder, f"{path} is missing")
    return path


def require_same_sqlite(folder: Path, owner: Owner | None, identity: str) -> None:
    if owner and owner.identity != identity:
        raise _lost(folder, f"{folder / SQLITE_FILE} has been emptied or replaced")


def require_same_redis(folder: Path, owner: Owner | None, identity: str, used: bool, move: Move) -> None:
    """`used` says whether any release of evenrank has used this Redis."""
    if owner is None or move.copied(owner.identity):
        return
    if owner.kind == "sqlite":  # `require_sqlite_unneeded` looks at what it holds
        require_sqlite(folder, owner)
    elif (owner.identity and owner.identity != identity) or not (used or identity):
        cause = "is another store" if identity else "has been emptied, or is another server"
        raise _lost(folder, f"this Redis {cause}", "correct EVENRANK_REDIS_URL or restore Redis's data")


def require_sqlite_unneeded(folder: Path, owner: Owner | None, move: Move) -> None:
    """Beside a Redis store, a SQLite file must be unused, or hold only what was moved."""
    if not (path := folder / SQLITE_FILE).exists():
        return
    with closing(SqliteStore(path, _INSPECTION_TIMEOUT, read_only=True)) as old:
        if owner and owner.kind == "sqlite":
            require_same_sqlite(folder, owner, old.identity)
        in_redis = owner is not None and owner.kind == "redis"
        if old.is_empty() or (in_redis and move.copied(old.identity)):
            return
        # A backup of the folder, or the file that release 0.1.0 left behind, may have been written since.
        source = move.origin == old.identity or (in_redis and move.origin.endswith(" from SQLite"))
        if source and move.copied_at and old.last_written() <= move.copied_at:
            return
    if in_redis:
        raise InputError(
            f"{folder} uses Redis, but {path} holds feedback or live changes that Redis may lack, out of "
            f"erasure's reach; delete that file, or go back to it: unset EVENRANK_REDIS_URL and run {_adopt(folder)}"
        )
    raise InputError(
        f"the feedback and live changes of {folder} are in {path}; unset EVENRANK_REDIS_URL, or move them with "
        f"`evenrank migrate --data {folder}`. For a new replica, copy the folder after that move"
    )


def switch_to_redis(folder: Path, owner: Owner | None, redis_identity: str, move: Move) -> None:
    """Records the Redis store as the folder's, and deletes a SQLite file that is no longer needed."""
    path, new = folder / SQLITE_FILE, Owner("redis", redis_identity)
    if not os.access(folder, os.W_OK):  # a replica's folder may be missing or read-only
        return
    with write_lock(path) if path.exists() else nullcontext():
        require_sqlite_unneeded(folder, owner, move)  # again, as a service may have written to it since
        if owner != new:
            record_owner(folder, new)
        remove_sqlite(folder)


def remove_sqlite(folder: Path) -> None:
    for file in files_of(folder / SQLITE_FILE):
        file.unlink(missing_ok=True)


def _adopt(folder: Path) -> str:
    return f"`evenrank adopt-store --data {folder}`"


def _lost(folder: Path, cause: str, remedy: str = "restore it from a backup") -> InputError:
    return InputError(
        f"{folder} has lost its store: {cause}. Deleted and hidden items would come back, so {remedy}, "
        f"or run {_adopt(folder)} to go on without its feedback and live changes"
    )
